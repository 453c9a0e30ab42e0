"""The entities and series that a scope sees: for a private one, its jobs' hardware as they ran."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.label_index import Integers, LabelIndex
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.scoped_index import ScopedIndex, touching, united
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.joins import LabelJoin, VisibleSpan
from fastcol_server.core.storage.interface import (
    SPAN,
    Aggregates,
    Changes,
    Finding,
    Range,
    Spans,
    StoreReader,
    TierUse,
)
from fastcol_server.core.util.grouping import grouped

ALL_TIME = 0, 2**62
COSTLY_S = 0.1  # a view of all time that took this long to make is used again
REUSED_S = 15
REUSED_VIEWS = 16


class View(NamedTuple):
    label_index: LabelIndex
    store: StoreReader


class Views:
    def __init__(self, catalog: Catalog, store: StoreReader, joins: Sequence[LabelJoin]) -> None:
        self._catalog, self._store, self._joins = catalog, store, joins
        self._recent: dict[Scope, tuple[float, View]] = {}

    def of(self, scope: Scope, start: int | None = None, end: int | None = None) -> View:
        """A private view has the jobs that ran in or near the range, and may lack others."""
        if not scope.is_private:
            return View(self._catalog.entities.label_index(), self._store)
        if start is not None and end is not None:
            margin = HOUR_S + 2 * (end - start)  # a query's range may widen to whole buckets
            return self._private(scope, (start - margin, end + margin))
        began = time.monotonic()
        fresh = {key: kept for key, kept in list(self._recent.items()) if kept[0] > began}
        if scope in fresh:
            return fresh[scope][1]
        view = self._private(scope, ALL_TIME)
        if time.monotonic() - began >= COSTLY_S and len(fresh) < REUSED_VIEWS:
            fresh[scope] = time.monotonic() + REUSED_S, view
        self._recent = fresh
        return view

    def _private(self, scope: Scope, period: Range) -> View:
        whole, spans = self._catalog.entities.label_index(), list[VisibleSpan]()
        for join in self._joins:
            spans = [*spans, *join.visible(whole, scope, period, spans)]
        by_row = grouped((one.row, one[1:3]) for one in spans)
        by_entity = grouped((whole.spans[one.row].entity, one[1:3]) for one in spans)
        return View(
            ScopedIndex(whole, scope, {row: united(held) for row, held in by_row.items()}),
            _ScopedStore(self._store, {entity: united(held) for entity, held in by_entity.items()}),
        )


class _ScopedStore:
    """Reads nothing outside each entity's ranges, whatever it is asked for."""

    def __init__(self, store: StoreReader, held: Mapping[int, Sequence[Range]]) -> None:
        self._store, self._held = store, held

    def read(
        self, spans: Spans, groups: int, metrics: Sequence[int], edges: Integers
    ) -> Aggregates:
        asked: list[tuple[int, ...]] = []
        bounds: list[tuple[int, ...]] = []
        for entity, start, end, group in spans.tolist():
            ranges = self._held.get(entity, ())
            for i in touching(ranges, max(start, int(edges[0])), min(end, int(edges[-1]))):
                asked.append((entity, start, end, group))
                bounds.append((entity, *ranges[i], len(bounds)))
        inside, allowed = np.array(asked, SPAN), np.array(bounds, SPAN)
        if len(allowed):
            start, end = self._uncut(allowed, metrics, edges)
            inside["start"] = np.maximum(inside["start"], start)
            inside["end"] = np.minimum(inside["end"], end)
        return self._store.read(inside[inside["start"] < inside["end"]], groups, metrics, edges)

    def _uncut(
        self, allowed: Spans, metrics: Sequence[int], edges: Integers
    ) -> tuple[Integers, Integers]:
        """Move each end inward past a rollup that it cuts, which holds a neighbour's readings."""
        start, end = allowed["start"], allowed["end"]
        # The first and the last second of each range tell which rollup, if any, has to serve there.
        probes = np.concatenate([allowed, allowed])
        probes["start"], probes["group"] = np.concatenate([start, end - 1]), np.arange(len(probes))
        probes["end"] = probes["start"] + 1
        near = np.array([edges[0] - HOUR_S, edges[-1] + HOUR_S])
        read = self._store.read(probes, len(probes), metrics, near)
        first, last = read["prorated"].max(axis=(1, 2)).clip(1).reshape(2, -1)
        return start + -start % first, end - end % last

    def changes(self, since: int) -> Changes:
        return self._store.changes(since)

    def tier_use(self) -> dict[str, TierUse]:
        return self._store.tier_use()

    def take_findings(self) -> list[Finding]:
        return self._store.take_findings()

    def close(self) -> None:
        """The store is not this view's to close."""
