"""Scans the host for jobs whenever something changes, on a thread that nothing waits for."""

import contextlib
import logging
import os
import select
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from fastcol.agent.clock import Clock
from fastcol.agent.job_tracker import REPORT_S, JobTracker
from fastcol.sources import files
from fastcol.sources.jobs.claims import Claim
from fastcol.sources.jobs.devices import Device, Devices
from fastcol.sources.jobs.discovery import JobDiscovery
from fastcol.wire.records import Job

log = logging.getLogger(__name__)

INVENTORY_WAIT_S = 8.0  # for GPUs that do not answer at the start
GATHER_S = 0.1  # changes come in bursts
FOLLOW_UP_S = 0.25
POLL_S = 5.0
# Scans may take this share of a core, and save up this much; past that they are polls.
CPU_SHARE = 0.0003
CPU_SAVED_S = 0.2
YOUNG_READ_S = 2.0
SHUTDOWN_WAIT_S = 0.5


class JobWatcher:
    """The GPUs' threads call `expect` and `report`. With a `clock`, records are in steady time."""

    def __init__(
        self,
        discovery: JobDiscovery,
        tracker: JobTracker,
        path: str,
        send: Callable[[Sequence[Job]], None],
        clock: Clock | None = None,
    ) -> None:
        self._clock = clock
        self._discovery, self._tracker, self._path, self._send = discovery, tracker, path, send
        self._inventory: dict[int, Sequence[Device]] = {}
        self._gpu_count = 0
        self._is_listed = threading.Event()
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._stopping = threading.Event()
        self._stopped = threading.Event()
        self._readings: dict[str, tuple[float, object]] = {}
        self._logged: set[str] = set()
        tracker.restore(path)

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
            self._stopped.wait(SHUTDOWN_WAIT_S)

    def run(self) -> None:
        self._await_inventory()
        poller = select.poll()
        for descriptor in (self._wake, self._discovery.watcher.descriptor):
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
        if len(self._inventory) >= self._gpu_count or self._tracker.report_at:
            self._tracker.report_at = 0
            self.step(time.time())
        self._discovery.close()
        self._stopped.set()

    def step(self, wall: float) -> float:
        """Scan once. Returns the seconds until the next scan, if nothing changes."""
        discovery, tracker = self._discovery, self._tracker
        devices = Devices(self.devices())
        claims = discovery.scan(wall, devices, tracker.used)
        ended: Mapping[str, Claim | None] = discovery.ended(tracker.ended_files)
        now = wall
        if self._clock:
            now, ended = self._clock.now(), _steadied(self._clock, tracker, claims, ended)
        read_at = self._read_usage(claims, now, wall, is_due=now >= tracker.report_at)
        if jobs := tracker.update(int(now), devices.all, claims, ended):
            self._send(jobs)
            tracker.save(self._path)
        for problem in discovery.problems - self._logged:
            log.warning("%s", problem)
            self._logged.add(problem)
        if discovery.groups.is_waiting:
            return FOLLOW_UP_S
        wait_s = min(read_at, tracker.due_at) - now
        return max(GATHER_S, min(wait_s, POLL_S if discovery.watcher.is_blind else REPORT_S))

    def _await_inventory(self) -> None:
        """A scan of half the GPUs would end the jobs on the others."""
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
            has_events = events and self._discovery.watcher.is_stale(events, files.MODIFIED)
            signs = group.inode, group.steps, claim.pids
            read_at, signs_before = former.get(claim.key, (now, None))
            if is_due or has_events or now >= read_at or signs != signs_before:
                group.usage.read()
                pause_s = max(YOUNG_READ_S, (wall - group.since) / 4)
                read_at = now + pause_s if pause_s < REPORT_S else float("inf")
            self._readings[claim.key] = read_at, signs
        return min((read_at for read_at, _ in self._readings.values()), default=float("inf"))


def _steadied(
    clock: Clock, tracker: JobTracker, claims: Sequence[Claim], ended: Mapping[str, Claim | None]
) -> dict[str, Claim | None]:
    """Puts the claims in steady time. An end that no known clock explains is left out."""
    for claim in (*claims, *filter(None, ended.values())):
        # For a job that is already known, the scan has moved its start along with the clock.
        claim.since = claim.since and clock.steady_of(claim.since, claim.key in tracker.attempts)
        if claim.end:
            claim.end = int(clock.steady_of(claim.end, is_current=False) or 0)
    return {name: claim if claim and claim.end else None for name, claim in ended.items()}
