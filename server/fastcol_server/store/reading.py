"""Reads the tiers and the head as one."""

from array import array
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol_server.store._day import Day
from fastcol_server.store._grid import Grid
from fastcol_server.store._layout import BLOCK_S, DAY_S, HOUR_S, Wanted
from fastcol_server.store._samples import SampleTable
from fastcol_server.store._scan import Scan
from fastcol_server.store.changelog import changes_since
from fastcol_server.store.chunks import ChunkReader
from fastcol_server.store.head import HeadReader
from fastcol_server.store.interface import Aggregates, Changes, Series, Spans
from fastcol_server.store.inventory import TierUse, tier_use
from fastcol_server.store.partitions import Environments
from fastcol_server.store.sealing import by_day


class Reader:
    """The head is always read before the tiers. Data that is sealed in between is then seen
    twice, which merging makes harmless, and never missed."""

    def __init__(self, environments: Environments, head: HeadReader) -> None:
        self._environments = environments
        self._unsealed = head

    def read(
        self, spans: Spans, groups: int, metrics: Sequence[int], edges: NDArray[np.int64]
    ) -> Aggregates:
        spans = _joined(spans)
        spans["start"] = np.maximum(spans["start"], edges[0])
        spans["end"] = np.minimum(spans["end"], edges[-1])
        spans = spans[spans["start"] < spans["end"]]
        scan, wanted = Scan(spans, metrics, edges, groups), Wanted(metrics)
        if not len(spans):
            return scan.result
        start, end = int(spans["start"].min()), int(spans["end"].max())
        entities = np.unique(spans["entity"]).tolist()
        # Whole hours, since an hour's rollup may win or lose against all of its windows.
        unsealed = by_day(
            self._unsealed.unsealed(entities, metrics, start - start % HOUR_S, end + -end % HOUR_S)
        )
        with ChunkReader(self._environments) as chunks:
            for midnight in self._days(start, end, {day for day, _ in unsealed}):
                for entity, first, last in _runs(spans, midnight):
                    day = Day(chunks, entity, midnight, wanted)
                    if pending := unsealed.get((midnight, entity)):
                        day.merge(pending)
                    scan.add(day, first, last)
        return scan.result

    def export(self, entity: int, start: int, end: int) -> Iterator[Series]:
        unsealed = by_day(self._unsealed.unsealed([entity], None, start, end))
        for midnight in self._days(start, end, {day for day, _ in unsealed}):
            with ChunkReader(self._environments) as chunks:
                day = Day(chunks, entity, midnight)
                day.merge(unsealed.get((midnight, entity), []))
                found = list(_rollups_of(entity, day.hours, start, end))
                first = max(midnight, start - start % BLOCK_S)
                for block in range(first, min(midnight + DAY_S, end), BLOCK_S):
                    found += _rollups_of(entity, day.windows(block), start, end)
                    found += _samples_of(entity, day.samples(block), start, end)
            yield from found

    def changes(self, since: int) -> Changes:
        self._environments.close_removed()
        open_ranges = self._unsealed.open_ranges()
        return Changes(*changes_since(self._environments, since), open_ranges)

    def tier_use(self) -> dict[str, TierUse]:
        return tier_use(self._environments)

    def close(self) -> None:
        self._environments.close()

    def _days(self, start: int, end: int, unsealed: set[int]) -> list[int]:
        sealed = {
            day
            for partition in self._environments.partitions(HOUR_S)
            for day in range(partition.start, partition.end, DAY_S)
        }
        return sorted(day for day in sealed | unsealed if start - DAY_S < day < end)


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


def _runs(spans: Spans, midnight: int) -> Iterator[tuple[int, int, int]]:
    """Each entity with a span on that day, and the slice of `spans` that holds those."""
    places = np.flatnonzero((spans["start"] < midnight + DAY_S) & (spans["end"] > midnight))
    entities, first, counts = np.unique(
        spans["entity"][places], return_index=True, return_counts=True
    )
    ends = places[first + counts - 1] + 1
    return zip(entities.tolist(), places[first].tolist(), ends.tolist(), strict=True)


def _rollups_of(entity: int, grid: Grid, start: int, end: int) -> Iterator[Series]:
    for metric, interval, source, time, rollup in grid.underived():
        if start <= time < end:
            values = array("q", rollup)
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
            column = array("q", values)
            yield Series(entity, source, times[0], interval, 0, len(run), spans, [metric], column)
