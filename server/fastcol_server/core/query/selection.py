"""The select step: which entities' time a query covers, in which groups and buckets."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import Metric
from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS
from fastcol_server.core.inventory.label_index import Group, Integers, LabelIndex, natural_key
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import aligned_edges, automatic_step, make_spans
from fastcol_server.core.query.joins import JoinedSpan, JoinRequest, LabelJoin, QueryTarget
from fastcol_server.core.query.readings import Floats
from fastcol_server.core.query.request import Query
from fastcol_server.core.storage.interface import SPAN, Range, Spans
from fastcol_server.core.util.times import format_duration

_BY_CLASS = ("pause_", "ecn_")  # a whole port's counters of these leave out PFC, or do not exist


class Selection(NamedTuple):
    groups: list[Group]
    rows: Integers  # each span's row in the index
    spans: Spans
    shares: Floats | None = None  # None where each span counts whole


class QueryPlan(NamedTuple):
    label_index: LabelIndex
    target: QueryTarget
    labels: set[str]  # those that it groups by, and the entities' own that it filters by
    selection: Selection
    range: Range  # before it is rounded to buckets
    step: int | str
    edges: Integers
    read_edges: Integers


def targets(
    query: Query, metrics: Sequence[Metric], joins: Sequence[LabelJoin]
) -> list[QueryTarget]:
    """Where the metrics may be, the likeliest first."""
    named, all_queues = {*query.by, *query.where}, QueryTarget("queue")
    if query.kind == "queue" and all(named.isdisjoint(one.labels(all_queues)) for one in joins):
        found = [all_queues]
    elif query.kind in FABRIC_KINDS or (not query.kind and any(map(_is_of_fabric, metrics))):
        sides = ("nic", "port") if named.isdisjoint(("switch", "port")) else ("port", "nic")
        queues_first = any(metric.name.startswith(_BY_CLASS) for metric in metrics)
        found = [
            QueryTarget(kind, side)
            for side in sides
            for kind in (("queue", side) if queues_first else (side, "queue"))
            if (kind == query.kind if query.kind else kind == "queue" or "class" not in named)
        ]
    else:
        of_host = any(metric.entities == ("host",) for metric in metrics)
        found = [QueryTarget(query.kind or ("host" if of_host else "gpu"))]
    for metric in metrics:
        if not (fitting := [one for one in found if one.kind in metric.entities]):
            problem = f"'{metric.name}' is not a metric of a {found[0].kind}"
            raise BadInput(f"{problem}, and one query covers one kind")
        found = fitting
    return found


def _is_of_fabric(metric: Metric) -> bool:
    return {*metric.entities} <= {*FABRIC_KINDS}


def select(
    query: Query,
    scope: Scope,
    target: QueryTarget,
    index: LabelIndex,
    joins: Sequence[LabelJoin],
    now: int,
) -> QueryPlan:
    named = {*query.by, *query.where}
    joined = {name for one in joins for name in one.labels(target) if name in named}
    own = {name: values for name, values in query.where.items() if name not in joined}
    if target.kind == "queue" and target.side:
        own["port" if target.side == "nic" else "nic"] = [""]
    rows = index.select(scope, target.kind, own)
    start, end = _range(query, index, rows, now)
    rows = index.overlapping(rows, start, end)
    if joined:
        edges = _widened(query, _buckets(query, start, end, 1)[1])
        index.group(rows[:0], [name for name in query.by if name not in joined])  # checks the names
        where = {name: values for name, values in query.where.items() if name in joined}
        request = JoinRequest(index, target, rows, query.by, where, (int(edges[0]), int(edges[-1])))
        join = next(one for one in joins if joined.issubset(one.labels(target)))
        chosen = _by_join(index, join.join(request))
        if where and len(chosen.rows):  # an open end is then that of the job, say
            start = max(start, int(chosen.spans["start"].min())) if query.start is None else start
            end = min(end, int(chosen.spans["end"].max())) if query.end is None else end
    else:
        chosen = by_labels(index, rows, query.by)
    step, edges = _buckets(query, start, end, len(chosen.groups) * len(query.metrics))
    labels, read_edges = {*query.by, *own}, _widened(query, edges)
    return QueryPlan(index, target, labels, chosen, (start, end), step, edges, read_edges)


def label_spans(index: LabelIndex, rows: Integers, groups: Integers) -> Spans:
    starts, ends = index.reach[rows].T
    return make_spans(index.entity[rows], starts, ends, groups)


def by_labels(index: LabelIndex, rows: Integers, by: Sequence[str]) -> Selection:
    groups, of_rows = index.group(rows, by)
    return Selection(groups, rows, label_spans(index, rows, of_rows))


def _by_join(index: LabelIndex, joined: Iterable[JoinedSpan]) -> Selection:
    found = list(joined)
    groups = sorted({one[0] for one in found}, key=lambda group: [*map(natural_key, group)])
    numbers = {group: number for number, group in enumerate(groups)}
    spans = [(index.spans[row].entity, a, b, numbers[group]) for group, row, a, b, _ in found]
    rows = np.array([one[1] for one in found], np.int64)
    return Selection(groups, rows, np.array(spans, SPAN), np.array([one[4] for one in found]))


def _range(query: Query, index: LabelIndex, rows: Integers, now: int) -> Range:
    """An end that the query leaves open is that of the data."""
    if query.start is not None and query.end is not None:
        return query.start, query.end
    first, last = now - 1, now
    if len(rows):
        first = int(index.start[rows].min())
        last = int(np.minimum(index.end, index.data_end)[rows].max())
        last = min(last, now + (1 if query.step == "auto" else limits.FUTURE_S + 1))
    if query.start is None:
        end = max(last, first + 1) if query.end is None else query.end
        return min(first, end - 1), end
    return query.start, max(last, query.start + 1)


def _buckets(query: Query, start: int, end: int, series: int) -> tuple[int | str, Integers]:
    """The step and the edges."""
    step = automatic_step(end - start, query.points) if query.step == "auto" else query.step
    if isinstance(step, str):
        return step, np.array([start, end], np.int64)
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
    return step, edges


def _widened(query: Query, edges: Integers) -> Integers:
    """A total's open ends are read to the hour: no data lies there, and no rollup gets cut."""
    wider = edges.copy()
    if query.step == "total" and query.start is None:
        wider[0] -= wider[0] % HOUR_S
    if query.step == "total" and query.end is None:
        wider[-1] += -wider[-1] % HOUR_S
    return wider
