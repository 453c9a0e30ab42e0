"""Turns readings that come one by one into samples."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fastcol.metrics import BY_NAME, COUNTER_MAX, Kind
from fastcol.wire.records import Samples

_COUNTERS = {name for name, metric in BY_NAME.items() if metric.kind == Kind.COUNTER}


class Reading(NamedTuple):
    kind: str
    name: str  # without the switch's
    metric: str
    value: int  # in steps of the metric's resolution


Row = tuple[int, int, int]  # start, seconds and value


class Cadence:
    """One switch's. A reading waits for the next, since it stands for the time until then."""

    def __init__(self, switch: str) -> None:
        self._switch = switch
        self._open: dict[tuple[str, str, str], Row] = {}
        self._closed: defaultdict[tuple[str, str, int], defaultdict[str, list[Row]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self.waiting = 0  # closed rows

    def __len__(self) -> int:
        return len(self._open)

    def add(self, reading: Reading, time: int, interval: int) -> None:
        key, value = reading[:3], reading.value
        if reading.metric in _COUNTERS:
            value %= COUNTER_MAX
        if last := self._open.get(key):
            gap = time - last[0]
            if gap == 0:
                value = max(value, last[2])
            elif 2 * abs(gap) < interval:
                return  # the same counter under a second path
            else:
                self._close(key, last, gap if 0 < gap <= 2 * last[1] else last[1])
        self._open[key] = time, interval, value

    def give_up(self, now: float) -> None:
        """Stop waiting for readings that are overdue."""
        for key in [key for key, row in self._open.items() if row[0] + 2 * row[1] < now]:
            row = self._open.pop(key)
            self._close(key, row, row[1])

    def samples(self) -> Iterator[Samples]:
        """Of the closed rows. Metrics that were read at the same times share a record."""
        while self._closed:
            (kind, name, interval), columns = self._closed.popitem()
            tables: defaultdict[tuple[int, ...], dict[str, list[int]]] = defaultdict(dict)
            for metric, rows in columns.items():
                for run in _runs(rows):
                    times = run[0][0], *(row[1] for row in run)
                    tables[times][metric] = [row[2] for row in run]
            entity = f"{self._switch}/{name}"
            for (start, *spans), table in tables.items():
                yield Samples(kind, entity, start, interval, spans, [*table], [*table.values()])
        self.waiting = 0

    def _close(self, key: tuple[str, str, str], row: Row, seconds: int) -> None:
        self._closed[key[0], key[1], row[1]][key[2]].append((row[0], seconds, row[2]))
        self.waiting += 1


def _runs(rows: list[Row]) -> Iterator[list[Row]]:
    first = 0
    for place in range(1, len(rows)):
        if rows[place][0] != rows[place - 1][0] + rows[place - 1][1]:
            yield rows[first:place]
            first = place
    yield rows[first:]
