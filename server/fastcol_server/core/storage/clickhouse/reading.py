"""Splits a read by tier. ClickHouse adds up whole rollups; the kernel takes what is cut finer than
a window, what is not sealed yet, and cut hours that are not simply the sum of their windows."""

from collections.abc import Collection, Sequence

import numpy as np

from fastcol.metrics import BY_ID, WINDOW_S, highest_increase
from fastcol_server.core.storage.clickhouse.database import Database
from fastcol_server.core.storage.clickhouse.fetching import Fetched, blocks_of_hours
from fastcol_server.core.storage.clickhouse.pushdown import Pushdown
from fastcol_server.core.storage.clickhouse.sql import Integers, among
from fastcol_server.core.storage.clickhouse.watermarks import TIME_MAX, Watermarks
from fastcol_server.core.storage.codec._day import ChunkSource
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S, Wanted
from fastcol_server.core.storage.codec._scan import Scan
from fastcol_server.core.storage.interface import Aggregates, Spans
from fastcol_server.core.storage.spans import clip, coalesce, union
from fastcol_server.core.storage.tiers import Unsealed, by_day
from fastcol_server.core.util import deadline

CHUNKS_AT_ONCE = 4096
LONG_RANGE_S = 400 * DAY_S  # beyond which it pays to ask where there is any data
_DERIVED = 2
_NO_HOURS = np.empty(0, np.int64)


def read(
    database: Database, spans: Spans, groups: int, metrics: Sequence[int], edges: Integers
) -> Aggregates:
    spans = clip(coalesce(spans), edges[0], edges[-1])
    scan = Scan(spans, metrics, edges, groups)
    spans = clip(spans, 0, TIME_MAX)
    if len(spans) and len(metrics):
        start, end = int(spans["start"].min()), int(spans["end"].max())
        marks = Watermarks(database, within=(start, end))
        if end - start > LONG_RANGE_S:
            days = database.column("start", "hours", "GROUP BY start")
            known = np.concatenate([days, marks.periods // DAY_S * DAY_S])
            spans = clip(spans, known.min(initial=end), known.max(initial=0) + DAY_S)
        if len(spans):
            TieredRead(marks, metrics, edges, scan).add(spans)
            if len(unsound := _unsound_hours(database, spans, metrics, scan.result)):
                scan = Scan(spans, metrics, edges, groups)
                TieredRead(marks, metrics, edges, scan, unsound).add(spans)
    return scan.result


def _unsound_hours(
    database: Database, spans: Spans, metrics: Sequence[int], found: Aggregates
) -> Integers:
    """Those with an increase that no device can do, which version 0.1.0 stored."""
    most = [highest_increase(BY_ID[metric]) if metric in BY_ID else 0 for metric in metrics]
    tests = [
        f"(metric = {metric} AND high > {most[place]})"
        for place, metric in enumerate(metrics)
        if most[place] and found["high"][:, place].max() > most[place]
    ]
    if not tests:
        return _NO_HOURS
    during = f"start > {spans['start'].min() - DAY_S} AND start < {spans['end'].max()}"
    return _hours_where(database, spans, "high", f"{during} AND ({' OR '.join(tests)})")


def _hours_where(database: Database, spans: Spans, array: str, where: str) -> Integers:
    """Those in which a rollup of the spans' entities meets a condition on one of its arrays."""
    rest = f"ARRAY JOIN cell, {array} WHERE {among('entity', spans['entity'])} AND {where}"
    return database.column(f"start + cell * {HOUR_S} AS time", "hours", f"{rest} GROUP BY time")


def _cut(times: Integers, width: int) -> Integers:
    """The starts of the cells that have one of these times inside them."""
    return np.unique(times[times % width != 0] // width * width)


def _parts(spans: Spans, starts: Integers, ends: Integers) -> Spans:
    """Each span's part in each of these ranges, which are in order and apart."""
    firsts = ends.searchsorted(spans["start"], "right")
    counts = starts.searchsorted(spans["end"]) - firsts
    parts = spans.repeat(counts)
    ranges = np.arange(len(parts)) + (firsts - counts.cumsum() + counts).repeat(counts)
    parts["start"] = np.maximum(parts["start"], starts[ranges])
    parts["end"] = np.minimum(parts["end"], ends[ranges])
    return parts


def _ends(spans: Spans, starts: Integers, width: int) -> Spans:
    """The spans' parts in those of these cells that they do not fill, in order of entity."""
    heads, tails = spans.copy(), spans.copy()
    heads["end"] = np.minimum(spans["end"], spans["start"] + -spans["start"] % width)
    tails["start"] = np.maximum(heads["end"], spans["end"] - spans["end"] % width)
    ends = np.stack([heads, tails], 1).ravel()
    ends = ends[ends["start"] < ends["end"]]
    return ends[np.isin(ends["start"] // width * width, starts)]


def _runs(windows: Integers) -> tuple[Integers, Integers]:
    """Starts and ends, with neighbours in one block as one."""
    apart = np.flatnonzero((np.diff(windows) > WINDOW_S) | (windows[1:] % BLOCK_S == 0))
    return windows[np.append(0, apart + 1)], windows[np.append(apart, -1)] + WINDOW_S


class TieredRead:
    def __init__(
        self,
        marks: Watermarks,
        metrics: Sequence[int],
        edges: Integers,
        scan: Scan,
        unsound: Integers = _NO_HOURS,
    ) -> None:
        self._marks, self._metrics, self._edges = marks, metrics, edges
        self._scan, self._unsound = scan, unsound
        self._pushdown = Pushdown(marks, metrics, edges, scan.result)

    def add(self, spans: Spans, damaged: Collection[int] = ()) -> None:
        """The `damaged` tiers are read from the finer ones."""
        waiting = self._marks.cells["cell"]
        hours = np.concatenate([np.arange(*run, HOUR_S) for run in union(spans, HOUR_S)])
        if HOUR_S in damaged:
            self._merge(np.concatenate(self._add_windows(spans, hours, damaged)), False)
            return
        not_whole = _cut(self._edges, HOUR_S), waiting - waiting % HOUR_S, self._unsound
        is_open = np.isin(hours, np.concatenate(not_whole))
        self._pushdown.add(HOUR_S, spans, hours[~is_open])
        ends = _ends(spans, hours[~is_open], HOUR_S)
        end_hours, opened = ends["start"] // HOUR_S * HOUR_S, hours[is_open]
        odd = np.append(self._odd_hours(spans, np.union1d(opened, end_hours)), self._unsound)
        is_odd, ends_odd = np.isin(opened, odd), np.isin(end_hours, odd)
        whole = _parts(spans, opened[is_odd], opened[is_odd] + HOUR_S)
        self._merge(np.concatenate([whole, ends[ends_odd]]), True)
        cut = self._add_windows(spans, opened[~is_odd], damaged)
        cut += self._add_windows(ends[~ends_odd], np.unique(end_hours[~ends_odd]), damaged)
        if cut:
            self._merge(np.concatenate(cut), False)

    def _odd_hours(self, spans: Spans, hours: Integers) -> Integers:
        """Those in which some rollup was sent whole, or may have outlived its windows."""
        cells = self._marks.cells
        is_odd = hours < self._marks.horizon(WINDOW_S)
        is_odd |= np.isin(hours, cells["cell"][cells["hourly"] == 1])
        if is_odd.all():
            return hours
        days = among("start", hours[~is_odd] // DAY_S * DAY_S, DAY_S)
        where = f"{days} AND {among('metric', self._metrics)} AND origin % 4 != {_DERIVED}"
        found = _hours_where(self._marks.database, spans, "origin", where)
        return hours[is_odd | np.isin(hours, found)]

    def _add_windows(self, spans: Spans, hours: Integers, damaged: Collection[int]) -> list[Spans]:
        """The spans' time in these hours. Gives the parts that are left for the kernel."""
        if not len(hours):
            return []
        if WINDOW_S in damaged:
            blocks = (hours[:, None] + np.arange(0, HOUR_S, BLOCK_S)).ravel()
            return [_parts(spans, blocks, blocks + BLOCK_S)]  # the kernel makes their windows
        windows = (hours[:, None] + np.arange(0, HOUR_S, WINDOW_S)).ravel()
        starts, ends = np.array(union(spans, WINDOW_S)).T
        windows = windows[
            starts.searchsorted(windows, "right") > ends.searchsorted(windows, "right")
        ]
        is_open = np.isin(windows, _cut(self._edges, WINDOW_S))
        is_open |= np.isin(windows, self._marks.cells["cell"])
        self._pushdown.add(WINDOW_S, spans, windows[~is_open])
        left = [_ends(spans, windows[~is_open], WINDOW_S)]
        return [*left, _parts(spans, *_runs(windows[is_open]))] if is_open.any() else left

    def _merge(self, parts: Spans, by_hour: bool) -> None:
        """Each part lies within an hour, or else within a block of an hour that is not odd."""
        length = HOUR_S if by_hour else BLOCK_S
        parts = parts[np.lexsort((parts["entity"], parts["start"] // length))]
        most, wanted = CHUNKS_AT_ONCE * BLOCK_S // length, Wanted(self._metrics)
        for first in range(0, len(parts), most):
            deadline.check()
            some = parts[first : first + most]
            some = some[np.argsort(some["entity"], kind="stable")]
            fetched = Fetched(self._marks, self._metrics)
            pending = by_day((self._fetch_hours if by_hour else self._fetch_blocks)(fetched, some))
            days = some["start"] // DAY_S * DAY_S
            for day in np.unique(days).tolist():
                self._scan.take(some[days == day])
                done = self._scan.add_day(ChunkSource(fetched), day, wanted, pending, -by_hour)
                assert done, "the kernel had all that it needs"

    def _fetch_hours(self, fetched: Fetched, parts: Spans) -> list[Unsealed]:
        times, entities = parts["start"], parts["entity"]
        blocks, owners = blocks_of_hours(times, entities)
        days = times - times % DAY_S
        arrivals = fetched.arrivals(np.append(blocks, days + 1), np.append(owners, entities))
        fetched.load_hours(times, entities)
        cuts = _cut(np.concatenate([self._edges, times, parts["end"]]), WINDOW_S)
        needed = np.isin(blocks, np.append(cuts - cuts % BLOCK_S, self._marks.periods))
        needed |= np.isin(blocks - blocks % HOUR_S, self._unsound)
        fetched.load(1, blocks[needed], owners[needed])
        return arrivals

    def _fetch_blocks(self, fetched: Fetched, parts: Spans) -> list[Unsealed]:
        blocks, entities = parts["start"] // BLOCK_S * BLOCK_S, parts["entity"]
        # Whether a window is cut or whole, all that bears on it decides which source wins it.
        start, end = int(parts["start"].min()), int(parts["end"].max())
        within = start - start % WINDOW_S, end + -end % WINDOW_S
        arrivals = fetched.arrivals(blocks, entities, within)
        fetched.load(WINDOW_S, blocks, entities)
        fetched.load(1, blocks, entities)
        # A block that waits, even with nothing, has the kernel read its hour by the windows.
        waiting = {one[:3]: one[3] for one in arrivals}
        places = {
            (BLOCK_S, *place) for place in zip(blocks.tolist(), entities.tolist(), strict=True)
        }
        return [(*place, waiting.get(place, b"")) for place in places]
