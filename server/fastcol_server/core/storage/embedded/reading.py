"""Reads the tiers and the head as one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._layout import DAY_S, HOUR_S, Wanted
from fastcol_server.core.storage.codec._scan import Scan
from fastcol_server.core.storage.embedded.changelog import changes_since
from fastcol_server.core.storage.embedded.cold import late
from fastcol_server.core.storage.embedded.cold.files import ColdAway
from fastcol_server.core.storage.embedded.head import HeadReader
from fastcol_server.core.storage.embedded.inventory import tier_use
from fastcol_server.core.storage.embedded.partitions import Environments
from fastcol_server.core.storage.embedded.rebuilding import RebuildingReader
from fastcol_server.core.storage.interface import (
    Aggregates,
    Changes,
    Finding,
    Range,
    Series,
    Spans,
    TierUse,
)
from fastcol_server.core.storage.spans import clip, coalesce, union
from fastcol_server.core.storage.tiers import Unsealed, by_day, export_day


class Reader:
    """The head is always read before the tiers. Data that is sealed in between is then seen
    twice, which merging makes harmless, and never missed."""

    def __init__(self, environments: Environments, head: HeadReader) -> None:
        self._environments = environments
        self._unsealed = head

    def read(
        self, spans: Spans, groups: int, metrics: Sequence[int], edges: NDArray[np.int64]
    ) -> Aggregates:
        spans = clip(coalesce(spans), edges[0], edges[-1])
        scan = Scan(spans, metrics, edges, groups)
        if not len(spans):
            return scan.result
        # An hour's rollup may win or lose against all of its windows. It seldom has such a rival,
        # so the unsealed data of whole hours is fetched only when one turns up.
        entities, windows = np.unique(spans["entity"]).tolist(), union(spans, WINDOW_S)
        unsealed = self._waiting(entities, metrics, windows)
        # Such a query needs single seconds only where it cuts a window, and can prorate those.
        is_coarse = edges[-1] - edges[0] >= DAY_S and not (edges[1:-1] % WINDOW_S).any()
        done = self._scan(scan, Wanted(metrics), unsealed, windows, is_coarse)
        if not done or scan.cut_an_hour:
            hours = union(spans, HOUR_S)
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
        is_late = bool(open_days) and not open_days.isdisjoint(self._environments.manifest.days())
        cold_is_optional = is_coarse and not is_late
        try:
            with RebuildingReader(self._environments, True, cold_is_optional) as chunks:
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
            with RebuildingReader(self._environments) as chunks:
                day = Day(ChunkSource(chunks), entity, midnight)
                found = list(export_day(day, unsealed.get((midnight, entity), []), start, end))
            yield from found

    def changes(self, since: int) -> Changes:
        self._environments.close_removed()
        changing = self._unsealed.changing_ranges()
        return Changes(*changes_since(self._environments, since), changing)

    def tier_use(self) -> dict[str, TierUse]:
        return tier_use(self._environments)

    def take_findings(self) -> list[Finding]:
        return self._environments.findings.take()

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
