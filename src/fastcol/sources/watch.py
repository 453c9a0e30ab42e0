"""A thread for each GPU, and the events that tell of its health."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from fastcol import threads
from fastcol.metrics import WINDOW_S
from fastcol.sources.gpu import Gpu
from fastcol.sources.jobs.devices import Device
from fastcol.sources.nvml import DENIALS, Library, NvmlError, code_of, explain
from fastcol.sources.sink import Sink
from fastcol.sources.xids import FINAL_CODES, XidWatcher
from fastcol.wire.records import Scalar

log = logging.getLogger(__name__)

HUNG_AFTER_S = 5
REOPEN_S = 5
REOPEN_DENIED_S = 60
HEALTHY = "gpu_back"
LOST = "gpu_lost"
HUNG = "gpu_hung"
DENIED = "gpu_denied"


class Inventory(Protocol):
    """Is told what jobs can hold, and which processes run there."""

    def expect(self, gpu_count: int) -> None: ...
    def report(self, index: int, devices: Sequence[Device]) -> None: ...


class GpuWatch:
    def __init__(self, session: "Session", index: int) -> None:
        self._library, self._sink, self._xids = session.library, session.sink, session.xids
        self._faults, self._inventory, self._index = session.faults, session.inventory, index
        self._stopping = threading.Event()
        self._lock = threading.RLock()
        self._calling_since: float | None = None
        self._suspect = False
        self._xid_code: int | None = None
        self.gpu: Gpu | None = None
        self.condition: str | None = None

    @property
    def rejected(self) -> int:
        return self.gpu.sampler.rejected if self.gpu else 0

    def stop(self) -> None:
        self._stopping.set()
        if self.gpu:
            self.gpu.sampler.stop()

    def check(self) -> None:
        """Called from outside, because a hung thread cannot report itself."""
        with self._lock:
            since = self._calling_since
            busy_s = self.gpu.sampler.busy_s if self.gpu else 0
            if busy_s > HUNG_AFTER_S or (since and time.monotonic() - since > HUNG_AFTER_S):
                self._report(HUNG, reason=f"a driver call has taken over {HUNG_AFTER_S} s")

    def run(self) -> None:
        gpu = self._open()
        if gpu is None:
            return
        is_read = False
        while not self._stopping.is_set():
            # A reading clears a fault and lists the processes, so look again after the first.
            is_settled = is_read and (self.condition == HEALTHY or gpu.sampler.lost)
            gpu.sampler.run(WINDOW_S if is_settled else 1)
            if self._stopping.is_set():
                break
            instances = gpu.instances
            self._review(gpu)
            if is_read := gpu.instances is instances:  # a new layout has had no reading
                self._inventory.report(self._index, gpu.devices())
        # Allocations last through a detach, but who runs on the GPU is no longer known.
        self._inventory.report(self._index, [each._replace(pids=None) for each in gpu.devices()])
        gpu.close()

    def _open(self) -> Gpu | None:
        while self.gpu is None and not self._stopping.is_set():
            try:
                with self._calling():
                    self.gpu = Gpu(self._library, self._index, self._sink)
            except NvmlError as error:
                self._report_fault(code_of(error))
                self._inventory.report(self._index, [])
                self._stopping.wait(REOPEN_DENIED_S if self.condition == DENIED else REOPEN_S)
        if self.gpu:
            with self._calling(), contextlib.suppress(NvmlError):
                self._watch_xids(self.gpu)
                self.gpu.follow_mig()
            if self._index not in self._faults:
                self._report(HEALTHY)
        return self.gpu

    def _review(self, gpu: Gpu) -> None:
        if gpu.sampler.lost:
            self._report_fault(gpu.sampler.lost)
            return
        self._report(HEALTHY)
        if gpu.sampler.suspect != self._suspect:
            self._suspect = gpu.sampler.suspect
            name = "source_suspect" if self._suspect else "source_sound"
            self._sink.event(gpu.subject, name, metric="sm_active")
        with self._calling(), contextlib.suppress(NvmlError):
            self._watch_xids(gpu)
            if gpu.follow_mig():
                self._sink.event(gpu.subject, "mig_changed", instances=len(gpu.instances))

    def _watch_xids(self, gpu: Gpu) -> None:
        if (former := self._xid_code) in FINAL_CODES:
            return
        self._xid_code = code = self._xids.register(gpu)
        if code and code != former:
            log.warning("GPU %d gives no XID events: %s", self._index, explain(code))
        elif former and not code:
            log.info("GPU %d gives XID events now", self._index)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        self._calling_since = time.monotonic()
        try:
            yield
        finally:
            self._calling_since = None

    def _report_fault(self, code: int) -> None:
        self._report(DENIED if code in DENIALS else LOST, code=code, reason=explain(code))

    def _report(self, condition: str, **fields: Scalar) -> None:
        with self._lock:
            self.condition = condition
            if condition == self._faults.get(self._index, HEALTHY):
                return
            if condition == HEALTHY:
                del self._faults[self._index]
                log.info("GPU %d answers again", self._index)
            else:
                self._faults[self._index] = condition
                log.warning("GPU %d: %s: %s", self._index, condition, fields["reason"])
            subject = self.gpu.subject if self.gpu else self._sink.host
            self._sink.event(subject, condition, gpu=self._index, **fields)


class Session:
    """The threads that use one loading of the library.

    `faults` outlives the session: by GPU index, it holds each fault that is not yet over.
    """

    def __init__(
        self, library: Library, sink: Sink, faults: dict[int, str], inventory: Inventory
    ) -> None:
        self.library, self.sink, self.faults, self.inventory = library, sink, faults, inventory
        inventory.expect(library.gpu_count)
        self.xids = XidWatcher(sink)
        self._xid_thread: threading.Thread | None = None
        self._threads: dict[int, threading.Thread] = {}
        self._watches: dict[int, GpuWatch] = {}
        self._former_rejected = 0

    @property
    def watches(self) -> list[GpuWatch]:
        return list(self._watches.values())

    @property
    def rejected(self) -> int:
        return self._former_rejected + sum(watch.rejected for watch in self.watches)

    def start(self) -> None:
        """Start each thread that is not running. After `stop`, a hung one still is."""
        self.xids.resume()
        if not (self._xid_thread and self._xid_thread.is_alive()):
            self._xid_thread = threads.start(self.xids.run)
        for index in range(self.library.gpu_count):
            if index in self._threads:
                if self._threads[index].is_alive():
                    continue
                self._former_rejected += self._watches[index].rejected
            watch = self._watches[index] = GpuWatch(self, index)
            self._threads[index] = threads.start(watch.run)

    def stop(self) -> None:
        self.xids.stop()
        for watch in self.watches:
            watch.stop()

    @property
    def is_running(self) -> bool:
        started = (self._xid_thread, *self._threads.values())
        return any(thread and thread.is_alive() for thread in started)

    def close(self) -> None:
        """Only once no thread is running."""
        with contextlib.suppress(NvmlError):
            self.xids.close()
        self.library.close()
