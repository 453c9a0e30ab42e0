"""The combine step: what was read is set against what was expected, and what is lost."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastcol.metrics import Metric
from fastcol_server.core.query.buckets import seconds_within
from fastcol_server.core.query.damage import missing
from fastcol_server.core.query.request import Query
from fastcol_server.core.query.result import Result
from fastcol_server.core.query.selection import QueryPlan
from fastcol_server.core.storage.interface import Aggregates, Loss

ARRIVING_S = 50  # an agent that sends only rollups is so late
COMPLETE = 0.99  # of the recent coverage, so that one slow host does not hold up a large fleet


def combine(
    query: Query,
    plan: QueryPlan,
    metrics: Sequence[Metric],
    aggregates: Aggregates,
    losses: Sequence[Loss],
    now: int,
) -> Result:
    index, edges, (groups, rows, spans, shares) = plan.label_index, plan.edges, plan.selection
    since = np.maximum(index.start[rows], spans["start"])
    until = np.minimum(index.expected_end[rows], spans["end"]).clip(max=now)
    expected = seconds_within(since, until, spans["group"], len(groups), edges, shares)
    members = np.sort(spans["group"] << 32 | spans["entity"])
    members = members[np.diff(members, prepend=-1) != 0]
    entities = np.bincount(members >> 32, minlength=len(groups))
    in_all = int(np.count_nonzero(np.bincount(spans["entity"])))
    lost = {}
    if losses:
        lived = spans.copy()
        lived["start"], lived["end"] = since, np.minimum(until, index.data_end[rows])
        is_short = aggregates["seconds"].min(axis=1) < expected - 1e-3
        lost = {groups[at]: own for at, own in missing(losses, lived, edges, is_short).items()}
    figures = entities, plan.step, edges, aggregates, expected, in_all
    return Result(plan.target.kind, metrics, query.by, groups, *figures, plan.target.side, lost)


def finest_left(aggregates: Aggregates) -> int:
    """The narrowest rollup that was cut, if every point with data rests on cut rollups."""
    prorated = aggregates["prorated"][aggregates["seconds"] > 0]
    return int(prorated.min()) if len(prorated) else 0


def without_arriving(result: Result, query: Query, now: int) -> Result:
    """Empties the buckets at the end that would be the mean of whichever hosts have sent so far."""
    first = int(result.edges[:-1].searchsorted(now - ARRIVING_S))
    is_by_host = "host" in query.by or len(query.where.get("host", ())) == 1
    if query.step != "auto" or is_by_host or first == len(result.edges) - 1:
        return result
    before = max(0, first - 1)  # its coverage counts too, though it is never emptied
    seconds = result.aggregates["seconds"][:, :, before:]
    expected = np.maximum(result.expected[:, None, before:], seconds)
    coverage = seconds / np.where(expected > 0, expected, 1)
    is_short = coverage < COMPLETE * coverage.max(axis=2, keepdims=True)
    is_arriving = np.logical_and.accumulate(is_short[:, :, ::-1], axis=2)[:, :, ::-1]
    is_arriving &= (result.entities > 1)[:, None, None] & (seconds > 0)
    if not is_arriving.any():
        return result
    aggregates = result.aggregates.copy()
    aggregates[:, :, first:][is_arriving[:, :, first - before :]] = 0
    return replace(result, aggregates=aggregates)
