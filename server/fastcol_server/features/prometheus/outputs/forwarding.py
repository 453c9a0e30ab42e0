"""Walks through the 30 s tier in order of time, and keeps its place. The store is the queue."""

import json
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from fastcol import limits
from fastcol.errors import Unavailable
from fastcol.metrics import WINDOW_S
from fastcol_server.core.db.key_values import KeyValueStore
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.timeline import EXPECTED_AFTER_SILENCE_S
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.storage.interface import Aggregates
from fastcol_server.features.prometheus.outputs import remote_write, windows
from fastcol_server.features.prometheus.outputs.forwarded import Choices, series_of
from fastcol_server.features.prometheus.outputs.windows import Device, host_of

log = logging.getLogger(__name__)

NOTE = "forward"
SAVE_EVERY_S = 1
PIECE_S = 600  # a stored block
DEVICES_AT_ONCE = 64
FRESH_S = 3300  # Prometheus takes the last hour, and the request needs time to get there
PAUSE_KEPT_S = 7 * 86_400
BACKLOG_PATIENCE_S = 600


@dataclass
class Progress:
    """All before `at` has been sent, and for hosts up to `host`, all before `until`."""

    at: int
    until: int | None = None
    host: str = ""
    # Hosts that gave nothing from a time on. If one comes back, it brings that time along.
    silent: dict[str, int] = field(default_factory=dict)
    sent: int = 0
    refused: int = 0
    failures: int = 0
    error: str | None = None  # why the last request failed, if it did
    last_refusal: str | None = None
    paused: bool = False  # the server was last started without forwarding

    @classmethod
    def load(cls, notes: KeyValueStore) -> "Progress | None":
        if (text := notes.get(NOTE)) is None:
            return None
        try:
            found = cls(**json.loads(text))
            times = [found.at, found.until or 0, *found.silent.values()]
            counts = [found.sent, found.refused, found.failures]
            if any(type(number) is not int for number in times + counts):
                raise ValueError("a time or a count is not an integer")
            if any(at % WINDOW_S for at in times) or type(found.host) is not str:
                raise ValueError("it names no place to go on from")
            return found
        except (ValueError, TypeError, AttributeError) as error:
            log.warning("the place of forwarding cannot be read (%r), and is of no use", error)
            return None

    @classmethod
    def pause(cls, notes: KeyValueStore) -> None:
        """One start without the option must not leave a gap at the receiver."""
        if (found := cls.load(notes)) and not found.paused:
            replace(found, paused=True).save(notes)

    @classmethod
    def resume(cls, notes: KeyValueStore, first: int) -> "Progress":
        """`first` is where a first start would begin."""
        found = cls.load(notes)
        if found is None or (found.paused and not 0 <= first - found.at <= PAUSE_KEPT_S):
            return cls(first)
        return replace(found, paused=False)

    def save(self, notes: KeyValueStore) -> None:
        """A full disk must not stop the forwarding, which may be what tells of it."""
        try:
            notes.set(NOTE, json.dumps(asdict(self)))
        except Unavailable as error:
            log.warning("forwarding cannot note its place: %s", error)


def status(notes: KeyValueStore) -> dict[str, Any] | None:
    if (progress := Progress.load(notes)) is None or progress.paused:
        return None
    shown = ("sent", "refused", "failures", "error", "last_refusal")
    return {
        "to": progress.at,
        "lag_s": max(0, int(time.time()) - progress.at),
        **{name: getattr(progress, name) for name in shown},
    }


class Forwarder:
    """`write` is `remote_write.Writer.write`."""

    def __init__(
        self,
        planner: Planner,
        progress: Progress,
        write: Callable[[bytes], str | None],
        choices: Choices,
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
        directory = self._planner.catalog.entities.directory()
        devices = [d for d in self._devices(directory, start, end) if host_of(d) > progress.host]
        silent = [device for device in devices if host_of(device) in progress.silent]
        back = self._having_data(directory, silent, start, end)
        if back and not self._fill_gaps(directory, back, start):
            return False

        progress.until = end
        held = self._held(directory, start, end)
        for some in windows.in_slices(devices, DEVICES_AT_ONCE):
            cells = self._send(directory, some, start, end, [start] * len(some), held)
            self._note_silence(some, cells, start)
            progress.host = host_of(some[-1])
            self._moved()
        # Time in which no entity had data is passed in one step.
        first = int(directory.start[directory.data_end >= end].min(initial=due))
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

    def _devices(self, directory: LabelIndex, start: int, end: int) -> list[Device]:
        rows = np.flatnonzero(directory.data_end > start - WINDOW_S)
        rows = directory.overlapping(rows, start - WINDOW_S, end)
        return windows.devices_of(directory, rows.tolist(), self._planner.catalog.simulated)

    def _having_data(
        self, directory: LabelIndex, devices: Sequence[Device], start: int, end: int
    ) -> set[str]:
        hosts: set[str] = set()
        for some in windows.in_slices(devices, DEVICES_AT_ONCE):
            cells = windows.read_windows(self._planner, directory, some, start, end)
            hosts.update(host_of(some[i]) for i in np.flatnonzero(_filled(cells).any(axis=1)))
        return hosts

    def _fill_gaps(self, directory: LabelIndex, hosts: Iterable[str], end: int) -> bool:
        """Receivers take a series only in order of time, so what these hosts had spooled goes
        before their new data. False while more of it is arriving."""
        silent, now = self._progress.silent, self._planner.clock()
        gaps = {host: silent[host] for host in hosts if silent[host] < end}
        start = min(gaps.values(), default=end)
        if any(a < end and b > start for a, b in self._planner.store.changes(-1).open) and gaps:
            self._waiting_since = self._waiting_since or now
            if abs(now - self._waiting_since) < BACKLOG_PATIENCE_S:
                return False
        self._waiting_since = None
        while start < end:
            until = min(end, self._end_of_piece(start))
            devices = self._devices(directory, start, until)
            devices = [device for device in devices if gaps.get(host_of(device), end) < until]
            held = self._held(directory, start, until)
            for some in windows.in_slices(devices, DEVICES_AT_ONCE):
                self._send(directory, some, start, until, [gaps[host_of(d)] for d in some], held)
                silent.update(dict.fromkeys(map(host_of, some), until))
                self._moved()
            start = until
        return True

    def _held(self, directory: LabelIndex, start: int, end: int) -> dict[int, list[windows.Held]]:
        if not self._choices.jobs:
            return {}
        return windows.holds_by_row(self._planner, directory, start - WINDOW_S, end)

    def _send(
        self,
        directory: LabelIndex,
        devices: Sequence[Device],
        start: int,
        end: int,
        since: Sequence[int],
        held: dict[int, list[windows.Held]],
    ) -> Aggregates:
        progress = self._progress
        cells = windows.read_windows(self._planner, directory, devices, start - WINDOW_S, end)
        series = series_of(devices, cells, start, since, held, self._choices)
        for body, samples in remote_write.requests(series):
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
