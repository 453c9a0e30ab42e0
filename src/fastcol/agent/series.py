"""Turns one entity's timed rows into Samples and Rollups records."""

from array import array
from collections.abc import Sequence

from fastcol._ringbuf import to_columns
from fastcol._rollup import rollup_columns
from fastcol.metrics import MISSING, WINDOW_S, Kind, Metric
from fastcol.sources.sink import Subject
from fastcol.wire._packed import pack
from fastcol.wire.records import Rollups, Samples

# How long after its end a window waits for rows: longer than a slow reading may take.
GRACE_S = 12


class Series:
    def __init__(self, subject: Subject, metrics: Sequence[Metric], interval: int) -> None:
        self._subject, self._metrics, self._interval = subject, metrics, interval
        self._width = 1 + len(metrics)
        # A counter's window is complete only with the reading at its end.
        self._lookahead = interval * any(metric.kind == Kind.COUNTER for metric in metrics)
        self._open = array("q")  # the rows of windows not yet rolled up, in order of time
        self._closed: list[Rollups] = []
        self._resumed = array("q")  # the last row before a restart
        self._which = 0
        self._present: list[Metric] = []
        self._ids: list[int] = []

    @property
    def is_empty(self) -> bool:
        return not self._open and not self._closed

    @property
    def open_rows(self) -> bytes:
        return self._open.tobytes()

    def resume(self, open_rows: bytes) -> None:
        """Go on with an earlier agent's windows. The server keeps the rollup that covers more."""
        self._open = array("q", open_rows)
        self._resumed = self._open[-self._width :]

    def awaits(self, now: float) -> bool:
        """Whether a reading may still come that goes on from before a restart."""
        return bool(self._resumed) and 0 <= now - self._resumed[0] < 2 * self._interval + GRACE_S

    def add(self, rows: "array[int]", with_samples: bool) -> list[Samples]:
        """Take rows of (time, values...). Returns a record for each run without a gap."""
        width, interval = self._width, self._interval
        records = self._across_restart(rows) if self._resumed else []
        begin = 0
        for end in range(width, len(rows) + 1, width):
            if end < len(rows) and rows[end] == rows[end - width] + interval:
                continue
            run, count, begin = rows[begin:end], (end - begin) // width, end
            if self._open and run[0] <= self._open[-width]:
                self._roll(force=True)  # the clock has stepped back
            self._open += run
            if with_samples and (columns := self._columns(run, run[0], count)):
                values = pack(columns, count)
                records.append(Samples(*self._subject, run[0], interval, count, self._ids, values))
        return records

    def rollups(self, now: float, final: bool = False) -> list[Rollups]:
        """Every window that is complete or overdue; with `final`, the open one so far."""
        self._roll(now)
        if final:
            still_open = self._open[:]
            self._roll(force=True)
            self._open = still_open
        closed, self._closed = self._closed, []
        return closed

    def _across_restart(self, rows: "array[int]") -> list[Samples]:
        """If one reading fell into the restart, the counters' last one stands for twice as long."""
        before, self._resumed, interval = self._resumed, array("q"), self._interval
        if rows[0] != before[0] + 2 * interval:
            return []
        ids, values = [], array("q")
        for at, metric in enumerate(self._metrics, 1):
            if metric.kind == Kind.COUNTER and MISSING not in (before[at], rows[at]):
                ids.append(metric.id)
                values.extend((before[at], rows[at]))
        if not ids:
            return []
        spans = [2 * interval, interval]
        return [Samples(*self._subject, before[0], interval, spans, ids, pack(values, 2))]

    def _roll(self, now: float = 0, force: bool = False) -> None:
        rows, width, interval = self._open, self._width, self._interval
        while rows:
            start = rows[0] - rows[0] % WINDOW_S
            end = start + WINDOW_S
            complete = rows[-width] + interval >= end + self._lookahead
            if not (complete or force or now >= end + GRACE_S):
                return
            if columns := self._columns(rows, start, WINDOW_S // interval):
                self._closed.append(self._rollup(columns, start))
            taken = 0
            while taken < len(rows) and rows[taken] < end:
                taken += width
            del rows[:taken]

    def _rollup(self, columns: "array[int]", start: int) -> Rollups:
        interval, metrics, ids = self._interval, self._present, self._ids
        if self._lookahead:
            # Add the reading at the window's end, but no column that has only that one.
            count = WINDOW_S // interval + 1
            longer = self._columns(self._open, start, count)
            columns = array("q")
            for at, metric in enumerate(self._present):
                if metric.id in ids:
                    columns += longer[at * count : (at + 1) * count]
        rolled = rollup_columns(columns, metrics, start, interval, start, WINDOW_S, 1)
        return Rollups(*self._subject, start, interval, WINDOW_S, 1, ids, pack(rolled, 1))

    def _columns(self, rows: "array[int]", start: int, count: int) -> "array[int]":
        """The columns that hold a value; `_present` and `_ids` then name them."""
        which, columns = to_columns(rows, self._width, start, self._interval, count)
        if which != self._which:
            self._which = which
            self._present = [metric for at, metric in enumerate(self._metrics) if which >> at & 1]
            self._ids = [metric.id for metric in self._present]
        return columns
