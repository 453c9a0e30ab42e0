"""Surveys the host's jobs whenever something changes, on a thread that nothing waits for."""

import contextlib
import logging
import os
import select
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from fastcol.agent import saved
from fastcol.agent.clock import Clock
from fastcol.agent.job_tracker import REPORT_S, JobTracker
from fastcol.sources.jobs import files
from fastcol.sources.jobs.claims import Claim
from fastcol.sources.jobs.devices import Device, Devices
from fastcol.sources.jobs.discovery import JobDiscovery
from fastcol.wire.records import Job

log = logging.getLogger(__name__)

STATE_FILE = "jobs"
INVENTORY_WAIT_S = 8.0  # for GPUs that do not answer at the start
GATHER_S = 0.1  # changes come in bursts
FOLLOW_UP_S = 0.25
POLL_S = 5.0
# Surveys may take this share of a core, and save up this much; past that they are polls.
CPU_SHARE = 0.0003
CPU_SAVED_S = 0.2
YOUNG_READ_S = 2.0
FAREWELL_S = 0.5


def last_survey(path: str) -> int:
    """Its steady time, or 0."""
    try:
        return int(os.stat(path).st_mtime)
    except OSError:
        return 0


def restore(ledger: JobTracker, path: str) -> None:
    with contextlib.suppress(OSError):
        if not ledger.restore(files.read_or_raise(path, saved.BYTES_MAX), last_survey(path)):
            log.warning("%s is damaged, so running jobs are taken up as new", path)


class JobWatcher:
    """The GPUs' threads call `expect` and `report`. With a `clock`, records are in steady time."""

    def __init__(
        self,
        survey: JobDiscovery,
        ledger: JobTracker,
        path: str,
        send: Callable[[Sequence[Job]], None],
        clock: Clock | None = None,
    ) -> None:
        self._clock = clock
        self._survey, self._ledger, self._path, self._send = survey, ledger, path, send
        self._inventory: dict[int, Sequence[Device]] = {}
        self._gpu_count = 0
        self._is_listed = threading.Event()
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._stopping = threading.Event()
        self._stopped = threading.Event()
        self._readings: dict[str, tuple[float, object]] = {}
        self._logged: set[str] = set()
        restore(ledger, path)

    def expect(self, gpu_count: int) -> None:
        self._gpu_count = gpu_count
        for index in list(self._inventory):
            if index >= gpu_count:
                self.report(index, [])
        self._is_listed.set()

    def report(self, index: int, devices: Sequence[Device]) -> None:
        if self._inventory.get(index) != devices:
            self._inventory[index] = devices
            os.eventfd_write(self._wake, 1)

    def devices(self) -> list[Device]:
        return [device for _, some in sorted(self._inventory.copy().items()) for device in some]

    def finish(self) -> None:
        """Have the holds brought up to now, if that can be done at once."""
        self._stopping.set()
        os.eventfd_write(self._wake, 1)
        if self._is_listed.is_set():
            self._stopped.wait(FAREWELL_S)

    def run(self) -> None:
        self._await_inventory()
        poller = select.poll()
        for descriptor in (self._wake, self._survey.watcher.descriptor):
            if descriptor >= 0:
                poller.register(descriptor, select.POLLIN)
        saved_s, began, spent_s = CPU_SAVED_S, time.monotonic(), time.thread_time()
        while not self._stopping.is_set():
            wait_s = self.step(time.time())
            saved_s += (time.monotonic() - began) * CPU_SHARE - (time.thread_time() - spent_s)
            saved_s = max(-CPU_SAVED_S, min(saved_s, CPU_SAVED_S))
            began, spent_s = time.monotonic(), time.thread_time()
            if saved_s < 0:
                self._stopping.wait(POLL_S)
            if poller.poll(max(began + wait_s - time.monotonic(), 0) * 1000):
                self._stopping.wait(began + GATHER_S - time.monotonic())
                with contextlib.suppress(BlockingIOError):
                    os.eventfd_read(self._wake)
        if len(self._inventory) >= self._gpu_count or self._ledger.report_at:
            self._ledger.report_at = 0
            self.step(time.time())
        self._survey.close()
        self._stopped.set()

    def step(self, wall: float) -> float:
        """JobDiscovery once. Returns the seconds until the next survey, if nothing changes."""
        survey, ledger = self._survey, self._ledger
        devices = Devices(self.devices())
        claims = survey.take(wall, devices, ledger.used)
        ended: Mapping[str, Claim | None] = survey.ended(ledger.ended_files)
        now = wall
        if self._clock:
            now, ended = self._clock.now(), _steadied(self._clock, ledger, claims, ended)
        read_at = self._read_usage(claims, now, wall, is_due=now >= ledger.report_at)
        if jobs := ledger.update(int(now), devices.all, claims, ended):
            self._send(jobs)
            self._save()
        for problem in survey.problems - self._logged:
            log.warning("%s", problem)
            self._logged.add(problem)
        if survey.groups.is_waiting:
            return FOLLOW_UP_S
        wait_s = min(read_at, ledger.due_at) - now
        return max(GATHER_S, min(wait_s, POLL_S if survey.watcher.is_blind else REPORT_S))

    def _await_inventory(self) -> None:
        """A survey of half the GPUs would end the jobs on the others."""
        self._is_listed.wait()
        deadline = time.monotonic() + INVENTORY_WAIT_S
        while len(self._inventory) < self._gpu_count and time.monotonic() < deadline:
            if self._stopping.wait(GATHER_S):
                return

    def _read_usage(self, claims: Sequence[Claim], now: float, wall: float, is_due: bool) -> float:
        """A group goes with its job, so read it at any sign of the end, and often while young.

        Returns when the next reading is due.
        """
        former, self._readings = self._readings, {}
        for claim in claims:
            if (group := claim.group) is None:
                continue
            events = group.usage.events
            has_events = events and self._survey.watcher.is_stale(events, files.MODIFIED)
            signs = group.inode, group.steps, claim.pids
            read_at, signs_before = former.get(claim.key, (now, None))
            if is_due or has_events or now >= read_at or signs != signs_before:
                group.usage.read()
                pause_s = max(YOUNG_READ_S, (wall - group.since) / 4)
                read_at = now + pause_s if pause_s < REPORT_S else float("inf")
            self._readings[claim.key] = read_at, signs
        return min((read_at for read_at, _ in self._readings.values()), default=float("inf"))

    def _save(self) -> None:
        """Written when jobs change; in between, the file's time alone moves on."""
        ledger = self._ledger
        with contextlib.suppress(OSError):  # a full disk must not stop the records
            if ledger.has_changed:
                saved.replace(self._path, ledger.save())
            os.utime(self._path, (ledger.seen, ledger.seen))


def _steadied(
    clock: Clock, ledger: JobTracker, claims: Sequence[Claim], ended: Mapping[str, Claim | None]
) -> dict[str, Claim | None]:
    """Puts the claims in steady time. An end that no known clock explains is left out."""
    for claim in (*claims, *filter(None, ended.values())):
        # The survey moves the start of a job that it knows when the clock is set.
        claim.since = claim.since and clock.steady_of(claim.since, claim.key in ledger.attempts)
        if claim.end:
            claim.end = int(clock.steady_of(claim.end, is_current=False) or 0)
    return {name: claim if claim and claim.end else None for name, claim in ended.items()}
