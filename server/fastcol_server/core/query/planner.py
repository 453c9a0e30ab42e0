"""Every reader goes through here: labels become spans, and spans become aggregates."""

import difflib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fastcol import limits
from fastcol.errors import BadInput, Unavailable
from fastcol.metrics import BY_NAME, Metric
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.scope import EVERYTHING, Scope
from fastcol_server.core.inventory.timeline import HOUR_S, subtract
from fastcol_server.core.query.buckets import (
    Integers,
    aligned_edges,
    automatic_step,
    seconds_within,
)
from fastcol_server.core.query.damage import DamageLog, missing
from fastcol_server.core.query.fingerprints import Fingerprints, keys_of
from fastcol_server.core.query.preaggregates import COHORT_LABELS, LabelGroups, Preaggregates
from fastcol_server.core.query.request import Query
from fastcol_server.core.query.result import Result
from fastcol_server.core.query.selection import (
    JOB_LABELS,
    Selection,
    by_jobs,
    by_labels,
    read_shared,
)
from fastcol_server.core.query.views import Views
from fastcol_server.core.storage.interface import Aggregates, Range, Spans, StoreReader
from fastcol_server.core.util.times import format_duration
from fastcol_server.features.fabric.labels import QueryTarget, through_map, vantages
from fastcol_server.features.jobs.tables.jobs import Jobs

log = logging.getLogger(__name__)

CACHE_FROM_SPANS = 32  # fewer entities are read faster than a cohort is built
WIDE_FROM_ONE_IN = 3  # of all entities: a query for fewer does not pay for building all of theirs
COHORT_SPANS_MIN = 16  # on average; smaller cohorts take too much room for what they save


class Planner:
    def __init__(
        self,
        catalog: Catalog,
        store: StoreReader,
        cache: Preaggregates | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.catalog = catalog
        self.cache = cache
        self.clock = clock
        self.store = store
        self.damage = DamageLog(catalog, store, clock)
        self.view = Views(catalog, store).of

    def run(self, query: Query, scope: Scope, at: QueryTarget | None = None) -> Result:
        """`at` says where to read, for a caller whose queries must agree on that."""
        metrics = self._metrics(query.metrics, scope)
        first, *others = [at] if at else vantages(query, metrics)
        result = self._run(query, scope, metrics, first)
        for vantage in others:
            if result.metrics_found() < len(metrics):
                other = self._run(query, scope, metrics, vantage)
                result = max(result, other, key=Result.metrics_found)
        return result

    def _run(
        self, query: Query, scope: Scope, metrics: Sequence[Metric], vantage: QueryTarget
    ) -> Result:
        kind, joined = vantage.kind, vantage.needs_map(query)
        directory, store = self.view(scope, query.start, query.end)
        of_entities, of_jobs = vantage.split(query.where)
        rows = directory.select(scope, kind, of_entities)
        start, end = self._range(query, directory, rows)
        rows = directory.overlapping(rows, start, end)
        step = automatic_step(end - start, query.points) if query.step == "auto" else query.step
        if joined or of_jobs or not {*query.by}.isdisjoint(JOB_LABELS):
            edges = _reach(query, _edges(query, start, end, step, 1))
            period = int(edges[0]), int(edges[-1])
            if joined:
                chosen = through_map(self.catalog, directory, vantage, rows, query, period)
            else:
                chosen = by_jobs(self.catalog[Jobs], directory, rows, query.by, of_jobs, period)
            if of_jobs and len(chosen.rows) and (query.start is None or query.end is None):
                start = (
                    max(start, int(chosen.spans["start"].min())) if query.start is None else start
                )
                end = min(end, int(chosen.spans["end"].max())) if query.end is None else end
                step = automatic_step(end - start, query.points) if query.step == "auto" else step
        else:
            chosen = by_labels(directory, rows, query.by)
        groups, rows, spans, shares = chosen
        edges = _edges(query, start, end, step, len(groups) * len(metrics))

        ids, reach = [metric.id for metric in metrics], _reach(query, edges)
        aggregates = None
        if self.cache and scope == EVERYTHING and len(rows) >= CACHE_FROM_SPANS and shares is None:
            labels = {*query.by, *of_entities}
            try:
                aggregates = self._read_cached(self.cache, directory, labels, chosen, ids, reach)
            except Unavailable as error:
                log.warning("answering without pre-aggregates: %s", error)
        if aggregates is None:
            aggregates = read_shared(store, spans, shares, len(groups), ids, reach)

        if query.step == "auto" and (width := _finest_left(aggregates)):
            # Finer points than the data has would only repeat each rollup.
            start, end = start - start % width, end + -end % width
            query = replace(query, start=start, end=end, step=width)
            return self._run(query, scope, metrics, vantage)
        since = np.maximum(directory.start[rows], spans["start"])
        until = np.minimum(directory.expected_end[rows], spans["end"]).clip(max=int(self.clock()))
        expected = seconds_within(since, until, spans["group"], len(groups), edges, shares)
        members = np.sort(spans["group"] << 32 | spans["entity"])
        members = members[np.diff(members, prepend=-1) != 0]
        entities = np.bincount(members >> 32, minlength=len(groups))
        in_all = np.count_nonzero(np.bincount(spans["entity"]))
        figures = entities, step, edges, aggregates, expected, int(in_all)
        lost = {}
        if losses := self.damage.losses():
            lived = spans.copy()
            lived["start"], lived["end"] = since, np.minimum(until, directory.data_end[rows])
            is_short = aggregates["seconds"].min(axis=1) < expected - 1e-3
            lost = {groups[at]: own for at, own in missing(losses, lived, edges, is_short).items()}
        return Result(kind, metrics, query.by, groups, *figures, vantage.side, lost)

    def _metrics(self, names: Sequence[str], scope: Scope) -> list[Metric]:
        known = BY_NAME
        if not known.keys() >= set(names):
            known = {metric.name: metric for metric in self.catalog.metrics.all(scope)}
        for name in names:
            if name not in known:
                close = difflib.get_close_matches(name, known, 1)
                hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(BY_NAME)}"
                raise BadInput(f"there is no metric '{name}'; {hint}")
        return [known[name] for name in names]

    def _range(self, query: Query, directory: LabelIndex, rows: Integers) -> Range:
        """An end that the query leaves open is that of the data."""
        now = int(self.clock())
        first, last = now - 1, now
        if len(rows):
            first = int(directory.start[rows].min())
            last = int(np.minimum(directory.end, directory.data_end)[rows].max())
            last = min(last, now + (1 if query.step == "auto" else limits.FUTURE_S + 1))
        if query.start is None:
            end = max(last, first + 1) if query.end is None else query.end
            return min(first, end - 1), end
        return query.start, max(last, query.start + 1) if query.end is None else query.end

    def _read_cached(
        self,
        cache: Preaggregates,
        directory: LabelIndex,
        labels: set[str],
        chosen: Selection,
        metrics: Sequence[int],
        edges: Integers,
    ) -> Aggregates | None:
        groups, rows, spans, _ = chosen
        kind, fleet = directory.spans[rows[0]].kind, directory.fleet
        is_wide = kind not in FABRIC_KINDS and len(rows) * WIDE_FROM_ONE_IN >= len(fleet)
        own, choices = tuple(sorted(labels)), list[tuple[str, ...]]()
        if labels <= {*COHORT_LABELS}:
            choices = [COHORT_LABELS, own]
        elif is_wide and len(groups) * COHORT_SPANS_MIN <= len(rows):
            cohorts = _cohorts(directory, kind, own)
            choices = [own] * (len(cohorts.keys) * COHORT_SPANS_MIN <= len(cohorts.rows))
        for names in choices:
            cohorts = _cohorts(directory, kind, names)
            group_of_cohort = np.full(len(cohorts.keys), -1)
            members = cohorts.spans["group"][cohorts.rows.searchsorted(rows)]
            group_of_cohort[members] = spans["group"]
            # A move within one of the query's groups would cut a rollup that the query takes whole.
            left, joined = group_of_cohort[cohorts.moves]
            if not ((left == joined) & (left >= 0)).any():
                break
        else:
            return cache.totals.read(spans, len(groups), metrics, edges, fleet) if is_wide else None
        plan = cache.plan(edges, int(spans["start"].min()), int(spans["end"].max()))
        rest = subtract(int(edges[0]), int(edges[-1]), plan.covered)
        uncached = np.concatenate([spans[:0], *(_clipped(spans, *part) for part in rest)])
        result = self.store.read(uncached, len(groups), metrics, edges)
        cache.add_to(result, plan, cohorts, group_of_cohort, metrics, edges)
        return result


def _cohorts(directory: LabelIndex, kind: str, labels: tuple[str, ...]) -> LabelGroups:
    def make() -> LabelGroups:
        groups, rows, spans, _ = by_labels(
            directory, directory.select(EVERYTHING, kind, {}), labels
        )
        keys = keys_of(groups)
        name = " ".join([kind, *labels])
        return LabelGroups(name, rows, spans, keys, Fingerprints(spans, keys), _moves(spans))

    return directory.remember(("cohorts", kind, labels), make)


def _moves(spans: Spans) -> Integers:
    ordered = spans[np.lexsort((spans["start"], spans["entity"]))]
    before, after = ordered[:-1], ordered[1:]
    is_move = (before["entity"] == after["entity"]) & (before["group"] != after["group"])
    is_move &= (before["end"] == after["start"]) & (after["start"] % HOUR_S != 0)
    return np.stack([before["group"][is_move], after["group"][is_move]])


def _edges(query: Query, start: int, end: int, step: int | str, series: int) -> Integers:
    if isinstance(step, str):
        return np.array([start, end], np.int64)
    if (points := max(1, series) * -(-(end - start) // step)) > limits.QUERY_POINTS:
        raise BadInput(
            f"{series} series at a step of {format_duration(step)} make {points:,} points, and "
            f"the limit is {limits.QUERY_POINTS:,}: take a longer step, a shorter range or "
            "fewer groups"
        )
    edges = aligned_edges(start, end, step, query.zone)
    if query.step != "auto":  # a range that was spelt out with its step is kept to the second
        if query.start is not None:
            edges[0] = start
        if query.end is not None:
            edges[-1] = end
    return edges


def _reach(query: Query, edges: Integers) -> Integers:
    """A total's open ends are read to the hour: no data lies there, and no rollup gets cut."""
    reach = edges.copy()
    if query.step == "total" and query.start is None:
        reach[0] -= reach[0] % HOUR_S
    if query.step == "total" and query.end is None:
        reach[-1] += -reach[-1] % HOUR_S
    return reach


def _clipped(spans: Spans, start: int, end: int) -> Spans:
    spans = spans[(spans["start"] < end) & (spans["end"] > start)]
    spans["start"], spans["end"] = np.maximum(spans["start"], start), np.minimum(spans["end"], end)
    return spans


def _finest_left(aggregates: Aggregates) -> int:
    """The narrowest rollup that was cut, if every point with data rests on cut rollups."""
    prorated = aggregates["prorated"][aggregates["seconds"] > 0]
    return int(prorated.min()) if len(prorated) else 0
