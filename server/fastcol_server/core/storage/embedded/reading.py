"""Reads the tiers and the head as one."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol.metrics import WINDOW_S
from fastcol.wire._packed import pack
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S, Wanted
from fastcol_server.core.storage.codec._samples import SampleTable
from fastcol_server.core.storage.codec._scan import Scan
from fastcol_server.core.storage.embedded.changelog import changes_since
from fastcol_server.core.storage.embedded.cold import late
from fastcol_server.core.storage.embedded.cold.files import ColdAway
from fastcol_server.core.storage.embedded.head import HeadReader, Unsealed
from fastcol_server.core.storage.embedded.inventory import tier_use
from fastcol_server.core.storage.embedded.partitions import Environments
from fastcol_server.core.storage.embedded.rebuilding import Findings, RebuildingReader
from fastcol_server.core.storage.embedded.sealing import by_day
from fastcol_server.core.storage.interface import (
    Aggregates,
    Changes,
    Finding,
    Range,
    Series,
    Spans,
    TierUse,
)


class Reader:
    """The head is always read before the tiers. Data that is sealed in between is then seen
    twice, which merging makes harmless, and never missed."""

    def __init__(self, environments: Environments, head: HeadReader) -> None:
        self._environments = environments
        self._unsealed = head
        self._findings = Findings()

    def read(
        self, spans: Spans, groups: int, metrics: Sequence[int], edges: NDArray[np.int64]
    ) -> Aggregates:
        spans = _joined(spans)
        spans["start"] = np.maximum(spans["start"], edges[0])
        spans["end"] = np.minimum(spans["end"], edges[-1])
        spans = spans[spans["start"] < spans["end"]]
        scan = Scan(spans, metrics, edges, groups)
        if not len(spans):
            return scan.result
        # An hour's rollup may win or lose against all of its windows. It seldom has such a rival,
        # so the unsealed data of whole hours is fetched only when one turns up.
        entities, windows = np.unique(spans["entity"]).tolist(), _union(spans, WINDOW_S)
        unsealed = self._waiting(entities, metrics, windows)
        # Such a query needs single seconds only where it cuts a window, and can prorate those.
        is_coarse = edges[-1] - edges[0] >= DAY_S and not (edges[1:-1] % WINDOW_S).any()
        done = self._scan(scan, Wanted(metrics), unsealed, windows, is_coarse)
        if not done or scan.cut_an_hour:
            hours = _union(spans, HOUR_S)
            more = self._waiting(entities, metrics, hours)
            if not done or more != unsealed:
                scan = Scan(spans, metrics, edges, groups)
                self._scan(scan, Wanted(metrics), more, hours, is_coarse)
        return scan.result

    def _waiting(
        self, entities: Sequence[int], metrics: Sequence[int] | None, ranges: Sequence[Range]
    ) -> list[Unsealed]:
        """Read in the order in which data moves."""
        unsealed = self._unsealed.unsealed(entities, metrics, ranges)
        return [*unsealed, *late.waiting(self._environments, entities, ranges)]

    def _scan(
        self,
        scan: Scan,
        wanted: Wanted,
        unsealed: Sequence[Unsealed],
        ranges: Sequence[Range],
        is_coarse: bool,
    ) -> bool:
        pending = by_day(unsealed)
        open_days = {day for day, _ in pending}
        # Late data cannot be merged without the samples that it joins.
        is_late = bool(open_days) and not open_days.isdisjoint(self._environments.ledger.days())
        do_without = is_coarse and not is_late
        try:
            with RebuildingReader(self._environments, self._findings, True, do_without) as chunks:
                return all(
                    scan.add_day(ChunkSource(chunks), midnight, wanted, pending, whole_hours)
                    for midnight, whole_hours in self._days(ranges, open_days).items()
                )
        except ColdAway as error:
            hint = "a step and a range in whole half-minutes need only rollups"
            hint = "late data for a cold day waits to be merged" if is_late else hint
            raise ColdAway(f"{error}; {hint}") from None

    def export(self, entity: int, start: int, end: int) -> Iterator[Series]:
        hours = [(start - start % HOUR_S, end + -end % HOUR_S)]
        unsealed = by_day(self._waiting([entity], None, hours))
        for midnight in self._days(hours, {day for day, _ in unsealed}):
            with RebuildingReader(self._environments, self._findings) as chunks:
                day = Day(ChunkSource(chunks), entity, midnight)
                day.merge(unsealed.get((midnight, entity), []))
                found = list(_rollups_of(entity, day.hours, start, end))
                first = max(midnight, start - start % BLOCK_S)
                for block in range(first, min(midnight + DAY_S, end), BLOCK_S):
                    found += _rollups_of(entity, day.windows(block), start, end)
                    found += _samples_of(entity, day.samples(block), start, end)
            yield from found

    def changes(self, since: int) -> Changes:
        self._environments.close_removed()
        changing = self._unsealed.changing_ranges()
        return Changes(*changes_since(self._environments, since), changing)

    def tier_use(self) -> dict[str, TierUse]:
        return tier_use(self._environments)

    def take_findings(self) -> list[Finding]:
        return self._findings.take()

    def close(self) -> None:
        self._environments.close()

    def _days(self, ranges: Sequence[Range], unsealed: set[int]) -> dict[int, int]:
        """The days in the ranges that may have data, with a bit for each hour that is whole."""
        removed = [one for one in self._environments.removed if one.tier == HOUR_S]
        sealed = (
            range(max(partition.start, ranges[0][0] // DAY_S * DAY_S), partition.end, DAY_S)
            for partition in self._environments.partitions(HOUR_S) + removed
        )
        known = sorted(unsealed.union(*sealed))
        days: dict[int, int] = {}
        for start, end in ranges:
            for day in known[bisect_right(known, start - DAY_S) : bisect_left(known, end)]:
                first, last = max(0, -((day - start) // HOUR_S)), min(24, (end - day) // HOUR_S)
                days[day] = days.get(day, 0) | max(0, (1 << last) - (1 << first))
        return days


def _union(spans: Spans, grain: int) -> list[Range]:
    """The time that the spans cover, widened to whole multiples of `grain`."""
    order = np.argsort(spans["start"], kind="stable")
    starts = spans["start"][order] // grain * grain
    ends = np.maximum.accumulate(-(-spans["end"][order] // grain) * grain)
    apart = np.flatnonzero(starts[1:] > ends[:-1])
    firsts, lasts = starts[np.append(0, apart + 1)], ends[np.append(apart, -1)]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


def _joined(spans: Spans) -> Spans:
    """Sorted by entity, with a group's adjoining spans as one: each edge may cut a rollup."""
    spans = spans[np.lexsort((spans["start"], spans["group"], spans["entity"]))]
    earlier, later = spans[:-1], spans[1:]
    begins = np.ones(len(spans) + 1, bool)
    begins[1:-1] = (
        (earlier["entity"] != later["entity"])
        | (earlier["group"] != later["group"])
        | (earlier["end"] != later["start"])
    )
    joined = spans[begins[:-1]]
    joined["end"] = spans["end"][begins[1:]]
    return joined


def _rollups_of(entity: int, grid: Grid, start: int, end: int) -> Iterator[Series]:
    for metric, interval, source, time, rollup in grid.underived():
        if start <= time < end:
            values = pack(array("q", rollup), 1)
            yield Series(entity, source, time, interval, grid.width, 1, None, [metric], values)


def _samples_of(entity: int, table: SampleTable, start: int, end: int) -> Iterator[Series]:
    start, end = max(start, table.start), min(end, table.start + BLOCK_S)
    for metric, interval, source, samples in table.rows():
        runs: list[list[tuple[int, int, int]]] = []
        for sample in samples:
            if start <= sample[0] < end:
                if not runs or sum(runs[-1][-1][:2]) != sample[0]:
                    runs.append([])
                runs[-1].append(sample)
        for run in runs:
            times, spans, values = zip(*run, strict=True)
            column = pack(array("q", values), len(run))
            yield Series(entity, source, times[0], interval, 0, len(run), spans, [metric], column)
