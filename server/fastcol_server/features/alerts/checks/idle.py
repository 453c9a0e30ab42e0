"""Jobs that hold GPUs and leave them idle."""

from collections.abc import Iterator

import numpy as np

from fastcol_server.core.query.live import edges_back, read_each
from fastcol_server.core.query.readings import (
    COVERAGE_MIN,
    Readings,
    has_activity,
    is_stuck,
    metric_ids,
)
from fastcol_server.core.util.wording import format_length
from fastcol_server.features.alerts.config import fits
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.impact import job_of
from fastcol_server.features.alerts.rules import Rule
from fastcol_server.features.alerts.subjects import Finding, Firing, Subject
from fastcol_server.features.jobs.report.windows import IDLE_PERCENT
from fastcol_server.features.jobs.tables.jobs import Jobs

NAMES = ("sm_active", "gpu_util")
GLANCE_S = 60


def check_idle(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    live = context.live.by_entity
    held = {
        number: [live[entity] for entity in sorted(entities)]
        for number, entities in context.held_throughout(rule.over_s).items()
        if entities <= live.keys()
    }
    spans = list({span.entity: span for own in held.values() for span in own}.values())
    # Most GPUs are busy, and a glance at the last minute spares reading their whole window.
    for seconds in GLANCE_S, rule.over_s:
        read = read_each(context.store, spans, metric_ids(NAMES), edges_back(context.now, seconds))
        readings = Readings(NAMES, read[:, :, 0])
        (sm, util), covered = map(readings.mean, NAMES), list(map(readings.seconds, NAMES))
        by_sm = has_activity(*covered) & ~is_stuck(sm, util)
        activity, observed_s = np.where(by_sm, sm, util), np.where(by_sm, *covered)
        if seconds == rule.over_s:
            break
        busy = activity * observed_s >= IDLE_PERCENT * rule.over_s
        spans = [span for span, is_busy in zip(spans, busy, strict=True) if not is_busy]
    is_idle = (activity < IDLE_PERCENT) & (observed_s >= COVERAGE_MIN * rule.over_s)
    bases = {spans[at].entity: NAMES[not by_sm[at]] for at in np.flatnonzero(is_idle)}

    for job in context.catalog[Jobs].running_by_number(list(held)):
        own = held[job.number]
        idle = [
            span
            for span in own
            if span.entity in bases
            and not context.silencer.reason(span.labels["host"], span.labels)
        ]
        names = "job", "cluster", "user", "account", "partition", "workflow"
        labels = {name: value for name in names if (value := getattr(job, name))}
        if not idle or 100 * len(idle) < (rule.above or 0) * len(own):
            continue
        if fits(rule.where, {**idle[0].labels, **labels}):
            basis = " or ".join(sorted({bases[span.entity] for span in idle}))
            yield Firing(
                Subject(f"job {job.number}", "job", f"job {job.job}", labels),
                f"mean {basis} was under {IDLE_PERCENT:g}% on {len(idle)} of its {len(own)} GPUs "
                f"for {format_length(rule.over_s)}",
                context.now - rule.over_s,
                jobs=[job_of(job)],
            )
