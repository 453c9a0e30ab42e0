"""The journal's content in memory, sorted by chunk, until it is sealed."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from fastcol_server.store._layout import BLOCK_S, Wanted
from fastcol_server.store._pending import Pending, route
from fastcol_server.store.interface import Range, Series

# A block's last 30 s reading needs the next one, and that must have time to arrive.
GRACE_S = 75
QUIET_S = 10
PATIENCE_S = 300  # for a past block that never falls quiet
AGE_MAX_S = 1800  # for a block that a clock step has put in the future

Unsealed = tuple[int, int, int, bytes]  # length, start, entity, export


class HeadReader(Protocol):
    def unsealed(
        self, entities: Sequence[int], metrics: Sequence[int] | None, start: int, end: int
    ) -> Sequence[Unsealed]: ...

    def open_ranges(self) -> Sequence[Range]: ...


@dataclass
class _Period:
    """All entities' chunks of one block, or of one day for hourly rollups."""

    segment: int  # the oldest journal segment that it needs
    first_write: float
    last_write: float
    chunks: dict[int, Pending] = field(default_factory=dict)


class Head:
    """One thread writes; any may read."""

    def __init__(self) -> None:
        self._periods: dict[tuple[int, int], _Period] = {}
        self._lock = threading.Lock()
        self.size_bytes = 0

    def add(self, series: Iterable[Series], segment: int, now: float) -> None:
        sizes_before: dict[Pending, int] = {}

        def open_chunk(length: int, start: int, entity: int) -> Pending:
            period = self._periods.get((start, length))
            if period is None:
                period = self._periods[start, length] = _Period(segment, now, now)
            period.last_write = now
            pending = period.chunks.get(entity)
            if pending is None:
                pending = period.chunks[entity] = Pending()
            sizes_before.setdefault(pending, pending.size)
            return pending

        with self._lock:
            for one in series:
                route(one, open_chunk)
            self.size_bytes += sum(pending.size - size for pending, size in sizes_before.items())

    def unsealed(
        self, entities: Sequence[int], metrics: Sequence[int] | None, start: int, end: int
    ) -> list[Unsealed]:
        wanted = None if metrics is None else Wanted(metrics)
        with self._lock:
            return [
                (length, begin, entity, data)
                for (begin, length), period in self._periods.items()
                if begin < end and begin + length > start
                for entity in entities
                if (pending := period.chunks.get(entity)) and (data := pending.export(wanted))
            ]

    def open_ranges(self) -> list[Range]:
        with self._lock:
            return sorted((start, start + length) for start, length in self._periods)

    def oldest_segment(self) -> int | None:
        return min((period.segment for period in self._periods.values()), default=None)

    def due(self, now: float | None, most: int) -> list[Unsealed]:
        """The next chunks to seal, oldest first. With no time given, all are due."""
        found: list[Unsealed] = []
        for (start, length), period in sorted(self._periods.items()):
            if len(found) < most and (now is None or _is_due(start, length, period, now)):
                for entity in islice(sorted(period.chunks), most - len(found)):
                    found.append((length, start, entity, period.chunks[entity].export()))
        return found

    def drop(self, sealed: Iterable[Unsealed]) -> None:
        with self._lock:
            for length, start, entity, _ in sealed:
                chunks = self._periods[start, length].chunks
                self.size_bytes -= chunks.pop(entity).size
                if not chunks:
                    del self._periods[start, length]


def _is_due(start: int, length: int, period: _Period, now: float) -> bool:
    age = abs(now - period.first_write)
    if length == BLOCK_S and now < start + length + GRACE_S:
        return age >= AGE_MAX_S
    return now - period.last_write >= QUIET_S or age >= PATIENCE_S
