"""The read step: a query's spans become aggregates, from the caches where that pays."""

import logging
from collections.abc import Sequence

import numpy as np

from fastcol.errors import Unavailable
from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS
from fastcol_server.core.inventory.label_index import Integers, LabelIndex
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.inventory.timeline import HOUR_S, subtract
from fastcol_server.core.query.fingerprints import Fingerprints, keys_of
from fastcol_server.core.query.preaggregates import LabelGroups, Preaggregates
from fastcol_server.core.query.readings import Floats
from fastcol_server.core.query.selection import QueryPlan, by_labels
from fastcol_server.core.storage.codec._scan import combine
from fastcol_server.core.storage.interface import AGGREGATE, Aggregates, Spans, StoreReader

log = logging.getLogger(__name__)

FLEET_LABELS = ("cluster", "model")  # one set of cached groups serves any query on these
WIDE_FROM_ONE_IN = 3  # of all entities: a query for fewer does not pay for building all of theirs
GROUP_SPANS_MIN = 16  # on average; smaller groups take too much room for what they save


def read(
    store: StoreReader, cache: Preaggregates | None, plan: QueryPlan, metrics: Sequence[int]
) -> Aggregates:
    groups, _, spans, shares = plan.selection
    if cache and shares is None:
        try:
            if (cached := _read_cached(store, cache, plan, metrics)) is not None:
                return cached
        except Unavailable as error:
            log.warning("answering without pre-aggregates: %s", error)
    return read_shared(store, spans, shares, len(groups), metrics, plan.read_edges)


def read_shared(
    store: StoreReader,
    spans: Spans,
    shares: Floats | None,
    groups: int,
    metrics: Sequence[int],
    edges: Integers,
) -> Aggregates:
    """Seconds and sums count by share, so that a shared GPU's parts add up to the one device."""
    if shares is None or (shares == 1).all():
        return store.read(spans, groups, metrics, edges)
    result = np.zeros((groups, len(metrics), len(edges) - 1), AGGREGATE)
    for share in np.unique(shares):
        some = spans[shares == share]
        used, some["group"] = np.unique(some["group"], return_inverse=True)
        part = store.read(some, len(used), metrics, edges)
        part["seconds"] *= share
        part["total"] *= share
        for column, metric in enumerate(metrics):
            first = (used[:, None] * len(metrics) + column) * result.shape[2]
            places = (first + np.arange(result.shape[2])).ravel()
            combine(result.reshape(-1), places, part[:, column].ravel(), metric)
    return result


def _read_cached(
    store: StoreReader, cache: Preaggregates, plan: QueryPlan, metrics: Sequence[int]
) -> Aggregates | None:
    """From cached groups if some fit the query's, else from cached totals if it is wide."""
    (groups, rows, spans, _), edges = plan.selection, plan.read_edges
    index, kind, own = plan.label_index, plan.target.kind, tuple(sorted(plan.labels))
    is_wide = kind not in FABRIC_KINDS and len(rows) * WIDE_FROM_ONE_IN >= len(index.fleet)
    choices: list[tuple[str, ...]] = []
    if plan.labels.issubset(FLEET_LABELS):
        choices = [FLEET_LABELS, own]
    elif is_wide and len(groups) * GROUP_SPANS_MIN <= len(rows):
        cached = _label_groups(index, kind, own)
        choices = [own] * (len(cached.keys) * GROUP_SPANS_MIN <= len(cached.rows))
    for names in choices:
        cached = _label_groups(index, kind, names)
        query_groups = np.full(len(cached.keys), -1)
        query_groups[cached.spans["group"][cached.rows.searchsorted(rows)]] = spans["group"]
        # A move within one of the query's groups would cut a rollup that the query takes whole.
        left, joined = query_groups[cached.moves]
        if ((left == joined) & (left >= 0)).any():
            continue
        periods = cache.plan(edges, int(spans["start"].min()), int(spans["end"].max()))
        rest = subtract(int(edges[0]), int(edges[-1]), periods.covered)
        uncached = np.concatenate([spans[:0], *(_clipped(spans, *part) for part in rest)])
        result = store.read(uncached, len(groups), metrics, edges)
        cache.add_to(result, periods, cached, query_groups, metrics, edges)
        return result
    return cache.totals.read(spans, len(groups), metrics, edges, index.fleet) if is_wide else None


def _label_groups(index: LabelIndex, kind: str, labels: tuple[str, ...]) -> LabelGroups:
    def make() -> LabelGroups:
        groups, rows, spans, _ = by_labels(index, index.select(EVERYTHING, kind, {}), labels)
        name, keys = " ".join([kind, *labels]), keys_of(groups)
        return LabelGroups(name, rows, spans, keys, Fingerprints(spans, keys), _moves(spans))

    return index.remember(("label groups", kind, labels), make)


def _moves(spans: Spans) -> Integers:
    ordered = spans[np.lexsort((spans["start"], spans["entity"]))]
    before, after = ordered[:-1], ordered[1:]
    is_move = (before["entity"] == after["entity"]) & (before["group"] != after["group"])
    is_move &= (before["end"] == after["start"]) & (after["start"] % HOUR_S != 0)
    return np.stack([before["group"][is_move], after["group"][is_move]])


def _clipped(spans: Spans, start: int, end: int) -> Spans:
    spans = spans[(spans["start"] < end) & (spans["end"] > start)]
    spans["start"], spans["end"] = np.maximum(spans["start"], start), np.minimum(spans["end"], end)
    return spans
