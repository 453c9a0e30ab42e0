"""Keeps NVML loaded while it may be: waits for a driver, and obeys detach and attach."""

import logging
import os
import threading
import time

from fastcol.agent.state import Report, StateFolder
from fastcol.backoff import Backoff
from fastcol.errors import Unavailable
from fastcol.sources.nvml import Library, leftovers
from fastcol.sources.sink import Sink
from fastcol.sources.watch import HEALTHY, LOST, Inventory, Session
from fastcol.wire.records import Scalar

log = logging.getLogger(__name__)

RETRY_FIRST_S = 1.0
RETRY_MAX_S = 30.0
REVIEW_S = 60.0
POLL_S = 0.05
UNLOAD_S = 4.0  # longer than the sampling and XID threads take to stop
_EVENTS = {"sampling": "attached", "waiting": "driver_missing", "detached": "detached"}


class Driver:
    """`run` has a thread of its own, since starting and stopping NVML can hang too."""

    def __init__(self, library: str, folder: StateFolder, sink: Sink, inventory: Inventory) -> None:
        self._inventory = inventory
        self._library, self._folder, self._sink = library, folder, sink
        self._wake = threading.Event()
        self._report = Report("starting")
        self._session: Session | None = None
        self._lock: int | None = None
        self._faults: dict[int, str] = {}
        self._former_rejected = 0
        self._retries = Backoff(RETRY_FIRST_S, RETRY_MAX_S)
        self._asked_at: float | None = None
        self._loaded_at = 0.0
        self._is_stuck = False

    def wake(self) -> None:
        self._asked_at = (self._asked_at or time.monotonic()) if self._folder.is_detached else None
        self._wake.set()

    @property
    def needs_restart(self) -> bool:
        """Whether only a new process image can be rid of the driver."""
        asked_at = self._asked_at
        is_late = asked_at is not None and time.monotonic() - asked_at > UNLOAD_S
        return self._is_stuck or (is_late and self._lock is not None and self._folder.is_detached)

    def check(self) -> dict[str, Scalar]:
        """Look for hung GPUs, and return the heartbeat's fields."""
        status: dict[str, Scalar] = {"state": self._report.state}
        rejected = self._former_rejected
        if session := self._session:
            for watch in session.watches:
                watch.check()
            status["gpus"] = sum(watch.condition == HEALTHY for watch in session.watches)
            rejected += session.rejected
        if self._faults:
            status["gpus_failing"] = len(self._faults)
        if rejected:
            status["rejected_readings"] = rejected
        return status

    def run(self) -> None:
        while not self._is_stuck:
            self._wake.clear()
            session = self._session
            # With every GPU gone there is nothing to lose, and a new start may find them.
            all_lost = session and all(watch.condition == LOST for watch in session.watches)
            all_lost = all_lost and time.monotonic() - self._loaded_at >= REVIEW_S
            if all_lost or self._folder.is_detached:
                self._unload()
            if self._session is None and not self._is_stuck:
                self._announce(self._load())
            if self._session:
                self._session.start()
            self._folder.write_report(self._report)
            self._wake.wait(next(self._retries) if self._report.state == "waiting" else REVIEW_S)

    def _load(self) -> Report:
        if self._lock is None:
            self._lock = self._folder.lock_devices()
            if self._lock is None:
                return Report("detached")
        try:
            library = Library(self._library)
        except Unavailable as error:
            kept = leftovers(self._library)
            # A library that stayed loaded hides the file that has replaced it.
            self._is_stuck = any(path.endswith("(deleted)") for path in kept)
            if not kept:
                self._unlock()
            return Report("waiting", str(error))
        self._retries.reset()
        self._loaded_at = time.monotonic()
        self._session = Session(library, self._sink, self._faults, self._inventory)
        return Report("sampling", f"{library.gpu_count} GPUs, driver {library.driver}")

    def _unload(self) -> None:
        if session := self._session:
            session.stop()
            deadline = time.monotonic() + UNLOAD_S
            while session.is_running:
                if time.monotonic() > deadline and not self._folder.is_detached:
                    log.warning("a call hangs in NVML, so the loaded library stays in use")
                    return
                time.sleep(POLL_S)
            session.close()
            self._session = None
            self._former_rejected += session.rejected
        if not (kept := leftovers(self._library)):
            self._unlock()
        elif self._folder.is_detached:
            log.info("NVML has not let go of %s", ", ".join(sorted(kept)))
            self._is_stuck = True

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _announce(self, report: Report) -> None:
        if report == self._report:
            return
        self._report = report
        level = logging.WARNING if report.state == "waiting" else logging.INFO
        log.log(level, "%s: %s", report.state, report.detail or "'fastcol attach' resumes")
        fields = {"detail": report.detail} if report.detail else {}
        self._sink.event(self._sink.host, _EVENTS[report.state], **fields)
