"""Walks through the 30 s tier in order of time, and keeps its place. The store is the queue."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fastcol import limits
from fastcol.metrics import WINDOW_S
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.timeline import EXPECTED_AFTER_SILENCE_S
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.storage.interface import Aggregates
from fastcol_server.features.prometheus.outputs import windows
from fastcol_server.features.prometheus.outputs.progress import Progress, SeriesOptions
from fastcol_server.features.prometheus.outputs.series import requests, series_of
from fastcol_server.features.prometheus.outputs.windows import Device, host_of

log = logging.getLogger(__name__)

SAVE_EVERY_S = 1
PIECE_S = 600  # a stored block
DEVICES_AT_ONCE = 64
FRESH_S = 3300  # Prometheus takes the last hour, and the request needs time to get there
BACKLOG_WAIT_S = 600


class Forwarder:
    """`write` is `remote_write.Writer.write`."""

    def __init__(
        self,
        planner: Planner,
        progress: Progress,
        write: Callable[[bytes], str | None],
        choices: SeriesOptions,
        delay_s: int,
    ) -> None:
        self._planner, self._progress = planner, progress
        self._write, self._choices, self._delay_s = write, choices, delay_s
        self._waiting_since: float | None = None
        self._save_at, self._is_saved = 0.0, True

    def step(self) -> bool:
        """Sends one piece of time if one is due, and says whether it did."""
        try:
            return self._step()
        finally:
            if not self._is_saved:
                self._save()

    def _moved(self) -> None:
        """Each save is a commit, for which ingest may have to wait."""
        self._is_saved = False
        if time.monotonic() >= self._save_at:
            self._save()

    def _save(self) -> None:
        self._progress.save(self._planner.catalog.notes)
        self._save_at, self._is_saved = time.monotonic() + SAVE_EVERY_S, True

    def _step(self) -> bool:
        progress, now = self._progress, int(self._planner.clock())
        due = (now - self._delay_s) // WINDOW_S * WINDOW_S
        if progress.at > now + limits.FUTURE_S:
            log.warning("forwarding was ahead of the clock, and goes on from now")
            progress.at, progress.until, progress.host = due, None, ""
        start = progress.at
        end = progress.until or min(due, self._end_of_piece(start))
        if end <= start:
            return False
        index = self._planner.catalog.entities.label_index()
        devices = [d for d in self._devices(index, start, end) if host_of(d) > progress.host]
        silent = [device for device in devices if host_of(device) in progress.silent]
        back = self._having_data(index, silent, start, end)
        if back and not self._fill_gaps(index, back, start):
            return False

        progress.until = end
        held = self._held(index, start, end)
        for some in windows.in_slices(devices, DEVICES_AT_ONCE):
            cells = self._send(index, some, start, end, [start] * len(some), held)
            self._note_silence(some, cells, start)
            progress.host = host_of(some[-1])
            self._moved()
        # Time in which no entity had data is passed in one step.
        first = int(index.start[index.data_end >= end].min(initial=due))
        progress.at, progress.until, progress.host = max(end, first - first % WINDOW_S), None, ""
        oldest = end - EXPECTED_AFTER_SILENCE_S
        progress.silent = {host: at for host, at in progress.silent.items() if at > oldest}
        self._moved()
        return True

    def _end_of_piece(self, start: int) -> int:
        """Prometheus refuses a whole request for one old sample, so fresh ones go by themselves."""
        end = start - start % PIECE_S + PIECE_S
        fresh = (int(self._planner.clock()) - FRESH_S) // WINDOW_S * WINDOW_S
        return fresh if start < fresh < end else end

    def _devices(self, index: LabelIndex, start: int, end: int) -> list[Device]:
        rows = np.flatnonzero(index.data_end > start - WINDOW_S)
        rows = index.overlapping(rows, start - WINDOW_S, end)
        return windows.devices_of(index, rows.tolist(), self._planner.catalog.simulated)

    def _having_data(
        self, index: LabelIndex, devices: Sequence[Device], start: int, end: int
    ) -> set[str]:
        hosts: set[str] = set()
        for some in windows.in_slices(devices, DEVICES_AT_ONCE):
            cells = windows.read_windows(self._planner, index, some, start, end)
            hosts.update(host_of(some[i]) for i in np.flatnonzero(_filled(cells).any(axis=1)))
        return hosts

    def _fill_gaps(self, index: LabelIndex, hosts: Iterable[str], end: int) -> bool:
        """Receivers take a series only in order of time, so what these hosts had spooled goes
        before their new data. False while more of it is arriving."""
        silent, now = self._progress.silent, self._planner.clock()
        gaps = {host: silent[host] for host in hosts if silent[host] < end}
        start = min(gaps.values(), default=end)
        if any(a < end and b > start for a, b in self._planner.store.changes(-1).open) and gaps:
            self._waiting_since = self._waiting_since or now
            if abs(now - self._waiting_since) < BACKLOG_WAIT_S:
                return False
        self._waiting_since = None
        while start < end:
            until = min(end, self._end_of_piece(start))
            devices = self._devices(index, start, until)
            devices = [device for device in devices if gaps.get(host_of(device), end) < until]
            held = self._held(index, start, until)
            for some in windows.in_slices(devices, DEVICES_AT_ONCE):
                self._send(index, some, start, until, [gaps[host_of(d)] for d in some], held)
                silent.update(dict.fromkeys(map(host_of, some), until))
                self._moved()
            start = until
        return True

    def _held(self, index: LabelIndex, start: int, end: int) -> dict[int, list[windows.Held]]:
        if not self._choices.jobs:
            return {}
        return windows.holds_by_row(self._planner, index, start - WINDOW_S, end)

    def _send(
        self,
        index: LabelIndex,
        devices: Sequence[Device],
        start: int,
        end: int,
        since: Sequence[int],
        held: dict[int, list[windows.Held]],
    ) -> Aggregates:
        progress = self._progress
        cells = windows.read_windows(self._planner, index, devices, start - WINDOW_S, end)
        series = series_of(devices, cells, start, since, held, self._choices)
        for body, samples in requests(series):
            if refusal := self._write(body):
                progress.refused += samples
                progress.last_refusal = refusal
            else:
                progress.sent += samples
            progress.error = refusal
        return cells

    def _note_silence(self, devices: Sequence[Device], cells: Aggregates, start: int) -> None:
        ends = start + WINDOW_S * np.arange(cells.shape[2])
        last: dict[str, int] = {}
        for device, end in zip(devices, (_filled(cells) * ends).max(axis=1).tolist(), strict=True):
            last[host_of(device)] = max(end, last.get(host_of(device), 0))
        for host, end in last.items():
            if end == ends[-1]:
                self._progress.silent.pop(host, None)
            elif end:
                self._progress.silent[host] = end


def _filled(cells: Aggregates) -> Any:
    """By device and window."""
    return (~np.isnan(windows.typical(cells))).any(axis=1)
