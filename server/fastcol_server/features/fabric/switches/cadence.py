"""Turns readings that come one by one into samples."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastcol.metrics import BY_NAME, COUNTER_MAX, Kind
from fastcol.wire.records import Samples
from fastcol_server.core.ingest.counters import Dips, Refresh, Spread

_COUNTERS = {name for name, metric in BY_NAME.items() if metric.kind == Kind.COUNTER}
_TRAFFIC = ("net_tx", "net_rx")  # rises steadily, and so shows how often a switch refreshes


class Reading(NamedTuple):
    kind: str
    name: str  # without the switch's
    metric: str
    value: int  # in steps of the metric's resolution


Key = tuple[str, str, str]  # a reading's kind, name and metric
Times = tuple[int, int, int]  # start, seconds and interval
Row = tuple[int, int, int | None]  # start, seconds and value


class Cadence:
    """One switch's. A reading waits for the next, since it stands for the time until then."""

    def __init__(self, switch: str) -> None:
        self._switch = switch
        self._open: dict[Key, tuple[int, int, int]] = {}  # time, interval and value
        self._counters: dict[Key, tuple[Dips, Spread[Times]]] = {}
        self._refreshes: dict[str, Refresh] = {}  # by kind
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
                self._close(key, last, gap if 0 < gap <= 2 * last[1] else None)
        self._open[key] = time, interval, value

    def give_up(self, now: float) -> None:
        """Stop waiting for readings that are overdue."""
        for key in [key for key, row in self._open.items() if row[0] + 2 * row[1] < now]:
            self._close(key, self._open.pop(key), None)

    def samples(self) -> Iterator[Samples]:
        """Of the closed rows. Metrics that were read at the same times share a record."""
        while self._closed:
            (kind, name, interval), columns = self._closed.popitem()
            tables: defaultdict[tuple[int, ...], dict[str, list[int | None]]] = defaultdict(dict)
            for metric, rows in columns.items():
                for run in _runs(rows):
                    times = run[0][0], *(row[1] for row in run)
                    tables[times][metric] = [row[2] for row in run]
            entity = f"{self._switch}/{name}"
            for (start, *spans), table in tables.items():
                yield Samples(kind, entity, start, interval, spans, [*table], [*table.values()])
        self.waiting = 0

    def _close(self, key: Key, reading: tuple[int, int, int], until_next: int | None) -> None:
        time, interval, value = reading
        times = time, until_next or interval, interval
        if key[2] not in _COUNTERS:
            self._put(key, [(times, value)])
            return
        if key not in self._counters:
            refresh = self._refreshes.setdefault(key[0], Refresh(time))
            self._counters[key] = Dips(), Spread(refresh, key[2] in _TRAFFIC)
        dips, spread = self._counters[key]
        if dips.is_rebound(time, value):
            self._put(key, [*spread.finish(), (times, None)])
        else:
            self._put(key, spread.add(time, value, interval, times))
        if until_next is None:
            self._put(key, self._counters.pop(key)[1].finish())

    def _put(self, key: Key, rows: Iterable[tuple[Times, float | None]]) -> None:
        for (start, seconds, interval), value in rows:
            row = start, seconds, None if value is None else round(value)
            self._closed[key[0], key[1], interval][key[2]].append(row)
            self.waiting += 1


def _runs(rows: list[Row]) -> Iterator[list[Row]]:
    first = 0
    for place in range(1, len(rows)):
        if rows[place][0] != rows[place - 1][0] + rows[place - 1][1]:
            yield rows[first:place]
            first = place
    yield rows[first:]
