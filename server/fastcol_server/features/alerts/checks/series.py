"""Rules on one metric: against a threshold, its own past, or its peers."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fastcol.metrics import Kind, Metric
from fastcol_server.core.query.readings import COVERAGE_MIN, Floats
from fastcol_server.core.util.grouping import grouped
from fastcol_server.core.util.wording import format_length
from fastcol_server.features.alerts.baselines import usual_range
from fastcol_server.features.alerts.context import EvalContext, means_of
from fastcol_server.features.alerts.rules import Bound, Rule
from fastcol_server.features.alerts.subjects import Finding, Firing, of_span

Mask = NDArray[np.bool_]

MEAN_COVERAGE = 0.5  # of a short window, whose last seconds are still on their way
PEERS_MIN = 4
DEVIATIONS = 6  # median absolute ones: about four standard deviations


def check_threshold(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    metric, over_s = context.metric(rule.metric), context.window_s(rule)
    for kind in rule.kinds:
        cells = context.unresolved_cells(rule, kind)
        if rule.figure == "mean":
            values = means_of(cells, metric, MEAN_COVERAGE * over_s)
        else:
            column = cells[{"min": "low", "max": "high", "increase": "total"}[rule.figure]]
            values = np.where(cells["seconds"] > 0, column / metric.scale, np.nan)
        if rule.bits:
            values = values * (cells["high"].astype(np.int64) & rule.bits != 0)
        yield from context.unknown(rule, kind, values)
        beyond = _beyond(values, rule)
        for at in context.chosen(rule, kind, _allowed(rule, context, kind, beyond)):
            if rule.figure == "increase":
                told = f"{metric.name} rose by {_amount(values[at], metric, False)}"
            else:
                told = f"{rule.figure} {metric.name} was {_amount(values[at], metric)}"
            yield Firing(
                of_span(context.live.of_kind[kind][at]), f"{told} over {format_length(over_s)}"
            )


def check_baseline(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    for kind in rule.kinds:
        values = context.means(kind, rule.over_s, rule.metric, COVERAGE_MIN)
        low, high = usual_range(rule, context, kind, ~np.isnan(values))
        usual = f"its usual at this {rule.given}" if rule.given else "its usual"
        departs = _allowed(rule, context, kind, _departs(rule, values, low, high))
        yield from context.unknown(rule, kind, values)
        yield from _departures(rule, context, kind, departs, values, values.clip(low, high), usual)


def check_peers(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    for kind in rule.kinds:
        values = context.means(kind, rule.over_s, rule.metric, COVERAGE_MIN)
        medians, departs = np.full(len(values), np.nan), np.zeros(len(values), bool)
        for group in _peers(rule, context, kind, _allowed(rule, context, kind, ~np.isnan(values))):
            own = values[group]
            medians[group] = median = np.median(own)
            distances = np.abs(own - median)
            departs[group] = distances > DEVIATIONS * np.median(distances)
        departs &= _departs(rule, values, medians, medians)
        yield from context.unknown(rule, kind, values)
        yield from _departures(rule, context, kind, departs, values, medians, "its peers' median")


def _peers(rule: Rule, context: EvalContext, kind: str, usable: Mask) -> list[list[int]]:
    spans, by_job = context.live.of_kind[kind], "job" in rule.peer_labels
    held = context.held_throughout(rule.over_s) if by_job else {}
    jobs = {entity: job for job, own in held.items() for entity in own}
    groups = grouped(
        ((jobs.get(spans[at].entity), *map(spans[at].labels.get, rule.peer_labels)), at)
        for at in context.chosen(rule, kind, usable)
        if not by_job or spans[at].entity in jobs
    )
    return [group for group in groups.values() if len(group) >= PEERS_MIN]


def _beyond(values: Floats, bound: Bound) -> Mask:
    above, below = (np.nan if limit is None else limit for limit in (bound.above, bound.below))
    return (values > above) | (values < below)


def _departs(rule: Rule, values: Floats, low: Floats, high: Floats) -> Mask:
    above, below = (np.nan if limit is None else limit for limit in (rule.above, rule.below))
    up, down = (np.abs(high) / 100, np.abs(low) / 100) if rule.relative else (1, 1)
    return np.asarray((values > high + above * up) | (values < low - below * down))


def _allowed(rule: Rule, context: EvalContext, kind: str, mask: Mask) -> Mask:
    if rule.only_if is None or not mask.any():
        return mask
    others = context.means(kind, rule.over_s, rule.only_if.metric, MEAN_COVERAGE)
    return mask & _beyond(others, rule.only_if)


def _departures(
    rule: Rule,
    context: EvalContext,
    kind: str,
    mask: Mask,
    values: Floats,
    norms: Floats,
    norm: str,
) -> Iterator[Firing]:
    metric, length = context.metric(rule.metric), format_length(rule.over_s)
    for at in context.chosen(rule, kind, mask):
        yield Firing(
            of_span(context.live.of_kind[kind][at]),
            f"mean {metric.name} was {_amount(values[at], metric)} over {length}; "
            f"{norm} is {_amount(norms[at], metric)}",
        )


def _amount(value: float, metric: Metric, as_rate: bool = True) -> str:
    if metric.kind == Kind.MASK:
        return f"{value:.0%} of the time"
    if as_rate and metric.unit == "µs":
        return f"{value / 1e6:.0%} of the time"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    rate = "a second" if as_rate and metric.kind == Kind.COUNTER else ""
    return " ".join(filter(None, [number, metric.unit, rate]))
