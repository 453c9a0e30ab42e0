"""The journal's content in memory, sorted by chunk, until it is sealed."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from fastcol_server.core.storage.codec._layout import BLOCK_S, Wanted
from fastcol_server.core.storage.codec._periods import Period, Router
from fastcol_server.core.storage.interface import Range, Series
from fastcol_server.core.storage.tiers import Unsealed

# A block's last 30 s reading needs the next one, and that must have time to arrive.
GRACE_S = 75
QUIET_S = 10
WAIT_MAX_S = 300  # for a past block that never falls quiet
AGE_MAX_S = 1800  # for a block that a clock step has put in the future
EXPORTED_AT_ONCE = 2048  # entities, between which the writer may have the lock


class HeadReader(Protocol):
    def unsealed(
        self, entities: Sequence[int], metrics: Sequence[int] | None, ranges: Sequence[Range]
    ) -> Sequence[Unsealed]:
        """At least all that bears on the ranges, which are in order and apart."""

    def changing_ranges(self) -> Sequence[Range]:
        """What has been written since the change log last had it."""


class Head:
    """One thread writes; any may read."""

    def __init__(self) -> None:
        self._periods: dict[tuple[int, int], Period] = {}
        self._lock = threading.Lock()

    @property
    def size_bytes(self) -> int:
        return sum(period.size for period in self._periods.values())

    @property
    def entities(self) -> int:
        """In the fullest period."""
        return max(map(len, self._periods.values()), default=0)

    def add(self, series: Iterable[Series], segment: int, now: float) -> None:
        with self._lock:
            Router(self._periods, segment, now).add(series)

    def unsealed(
        self, entities: Sequence[int], metrics: Sequence[int] | None, ranges: Sequence[Range]
    ) -> list[Unsealed]:
        wanted = None if metrics is None else Wanted(metrics)
        starts, ends = [start for start, _ in ranges], [end for _, end in ranges]
        found: list[Unsealed] = []
        for place in range(0, len(entities), EXPORTED_AT_ONCE):
            some = entities[place : place + EXPORTED_AT_ONCE]
            with self._lock:
                for (start, length), period in self._periods.items():
                    first, last = bisect_right(ends, start), bisect_left(starts, start + length) - 1
                    if first <= last:
                        found += period.export(some, wanted, starts[first], ends[last])
        return found

    def open_ranges(self) -> list[Range]:
        with self._lock:
            return sorted((start, start + length) for start, length in self._periods)

    def changing_ranges(self) -> list[Range]:
        with self._lock:
            return sorted(part for period in self._periods.values() for part in period.changing())

    def settle(self, now: float, record: Callable[[list[Range]], None]) -> None:
        """Hand what has fallen quiet to the change log, so that it may be cached while unsealed."""
        periods = self._periods.values()
        if quiet := [part for period in periods for part in period.changing(now, QUIET_S)]:
            record(quiet)
            for period in periods:
                period.settle(now, QUIET_S)

    def oldest_segment(self) -> int | None:
        return min((period.segment for period in self._periods.values()), default=None)

    def due(self, now: float | None, most: int) -> tuple[list[Unsealed], list[Range]]:
        """The next chunks to seal, oldest first, and what the change log lacks of their periods.

        With no time given, all are due.
        """
        found: list[Unsealed] = []
        changing: list[Range] = []
        for (start, length), period in sorted(self._periods.items()):
            if len(found) < most and (now is None or _is_due(period, now)):
                entities = period.first_entities(most - len(found))
                found += period.export(entities, None, start - length, start + 2 * length)
                changing += period.changing()
        return found, changing

    def drop(self, sealed: Iterable[Unsealed]) -> None:
        with self._lock:
            for length, start, entity, _ in sealed:
                period = self._periods[start, length]
                period.drop(entity)
                period.settle()
                if not period:
                    del self._periods[start, length]


def _is_due(period: Period, now: float) -> bool:
    age = abs(now - period.first_write)
    if period.length == BLOCK_S and now < period.start + BLOCK_S + GRACE_S:
        return age >= AGE_MAX_S
    return now - period.last_write >= QUIET_S or age >= WAIT_MAX_S
