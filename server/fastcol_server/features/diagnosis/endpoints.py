"""`GET /api/v1/why`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastcol.errors import BadInput
from fastcol.metrics import BY_NAME, Kind
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.storage.interface import Range
from fastcol_server.features.diagnosis.context import JobContext
from fastcol_server.features.diagnosis.specs import WHY
from fastcol_server.features.diagnosis.suspects import CAUSES, Case, Remark, Trace
from fastcol_server.features.diagnosis.throughput import edges_over, sampled
from fastcol_server.features.diagnosis.verdict import Verdict, judge
from fastcol_server.features.jobs.report.endpoints import current_summary, named_job, remark
from fastcol_server.features.jobs.report.ranking import Hours, read_hours
from fastcol_server.features.jobs.tables.jobs import Jobs, Listed

AROUND_S = 6 * 3600  # at least so much on each side of a range tells the job's usual throughput
POINTS = 240
# The findings that slow a job from its start, so that no slowdown shows; the surest first.
STANDING_FINDINGS = (
    *("cpu_starved", "io_starved", "unused_gpus", "imbalance", "busy_not_working"),
    *("idle_stretch", "mostly_idle", "idle"),
)


def _why(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    job = named_job(planner.catalog[Jobs], scope, parameters)
    attempt, (since, until) = job.attempt, parameters.range()
    first, last = attempt.start or attempt.seen, attempt.seen
    start, end = max(first, since or first), min(last, until or last)
    answer: Json = {"job": attempt.id, "cluster": attempt.cluster, "start": attempt.start}
    if first >= last:
        return answer | _verdict_fields(Verdict("unknown", "It has not run."), None)
    if start >= end:
        if attempt.end or start < last:
            raise BadInput(f"job {attempt.id} did not run between 'from' and 'to'")
        start = max(first, last - 60)  # reports of a running job lag a little
    reach = max(AROUND_S, 2 * (end - start))
    around = max(first, start - reach), min(last, end + reach)
    context = JobContext(planner, scope, job, *around)
    # The job's own report has the same figure, and keeps it when the readings have gone.
    if attempt.end and (start, end) == (first, last):
        coverage = Hours.of(current_summary(planner, job)[0]).coverage
    else:
        coverage = read_hours(planner, [job], (start, end))[job.number].coverage
    if not context.gpus:
        return answer | _verdict_fields(
            _without_gpus(planner, job)._replace(coverage=coverage), None
        )
    verdict = judge(context, (start, end), around, coverage or 0)
    answer |= _verdict_fields(verdict, context) | _evidence_fields(verdict, context, (start, end))
    is_steady = verdict.case and not (verdict.suspect or verdict.slowdown or verdict.evidence)
    return answer | (_standing_finding(planner, job) if is_steady else {})


def _without_gpus(planner: Planner, job: Listed) -> Verdict:
    job, details = current_summary(planner, job)
    summary = remark(job, False, bool(planner.catalog[Jobs].hosts([job.number])))
    if "gpus" in details:
        summary = "It held no known GPU in that time."
    elif details:
        summary = " ".join(details["findings"][-1][name] for name in ("summary", "evidence"))
    return Verdict("unknown", summary, missing=["No GPU readings."])


def _standing_finding(planner: Planner, job: Listed) -> Json:
    found = {one["kind"]: one for one in current_summary(planner, job)[1].get("findings", ())}
    for one in (found[kind] for kind in STANDING_FINDINGS if kind in found):
        what, sign = (text[0].lower() + text[1:] for text in (one["summary"], one["evidence"]))
        summary = f"No slowdown shows, but over the whole job {what.removesuffix('.')}: {sign}"
        return {"summary": summary, "advice": one["advice"]}
    return {}


def _verdict_fields(verdict: Verdict, context: JobContext | None) -> Json:
    suspect, slowdown = verdict.suspect, verdict.slowdown
    component = suspect and suspect.component
    straggler = None
    if context and verdict.straggler is not None:
        gpu = context.gpus[verdict.straggler]
        straggler = {"rank": gpu.rank, **{n: gpu.labels.get(n) for n in ("host", "gpu", "uuid")}}
    return {
        "layer": verdict.layer,
        "cause": suspect and suspect.cause,
        "component": component and component.name,
        "kind": component and component.kind,
        "host": component and component.host,
        "summary": verdict.summary,
        "advice": suspect and CAUSES[suspect.cause][1],
        "basis": verdict.throughput and verdict.throughput.basis,
        "slowdown": slowdown
        and {"from": slowdown.start, "to": slowdown.end, "loss": slowdown.loss},
        "straggler": straggler,
        "coverage": verdict.coverage,
        "missing": list(verdict.missing),
        "evidence": [],
        "times": [],
        "step": None,
        "from": None,
        "to": None,
    }


def _evidence_fields(verdict: Verdict, context: JobContext, asked: Range) -> Json:
    """The evidence, all on one time axis."""
    case = verdict.case
    times = [*asked, *(case.during if case else ()), *((case and case.usual) or ())]
    edges = edges_over(min(times), max(times), POINTS)
    return {
        "from": int(edges[0]),
        "to": int(edges[-1]),
        "step": int(edges[1] - edges[0]),
        "times": edges[:-1].tolist(),
        "evidence": list(_evidence(verdict, context, edges)),
    }


def _evidence(verdict: Verdict, context: JobContext, edges: Any) -> Iterator[Json]:
    if verdict.throughput and verdict.case:
        yield _series(verdict.case, "its GPUs", verdict.throughput.basis, [sampled(context)], edges)
    for one in verdict.evidence:
        if isinstance(one, Remark):
            yield {"text": one.text, "component": one.component.name, "time": one.time}
        elif verdict.case:
            shown = _series(verdict.case, _place(one), one.metric, [[one.entity], one.peers], edges)
            if np.isfinite(shown["values"]).any():
                yield shown


def _place(trace: Trace) -> str:
    name = trace.component.name
    return f"{name}, class {trace.traffic_class}" if trace.traffic_class else name


def _series(case: Case, where: str, name: str, groups: Any, edges: Any) -> Json:
    metric, context = BY_NAME[name], case.context
    unit, factor = metric.unit, 1.0
    if metric.kind == Kind.MASK or unit == "µs":
        unit, factor = "%", 100 if metric.kind == Kind.MASK else 1e-4  # of the time
    elif metric.kind == Kind.COUNTER:
        unit += "/s"

    def means(over: Any) -> Any:
        readings = context.follow(groups, [name], np.array(over))
        return np.ascontiguousarray(factor * readings.mean(name))

    def formatted(value: float) -> str:
        number = f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}"
        return f"{number}{' ' * (unit[:1] not in ('%', '/', ''))}{unit}"

    lines, during = means(edges), means(case.during)[:, 0]
    title = "Time throttled" if metric.kind == Kind.MASK else metric.title
    text = f"{title} on {where}: " + (formatted(during[0]) if np.isfinite(during[0]) else "no data")
    if case.usual and np.isfinite(usual := means(case.usual)[0, 0]):
        text += f", usually {formatted(usual)}"
    has_peers = len(groups) > 1 and np.isfinite(during[1])
    return {
        "text": text + (f"; its peers {formatted(during[1])}" if has_peers else ""),
        "component": where,
        "metric": name,
        "title": title,
        "unit": unit,
        "values": lines[0].round(4),
        "peers": lines[1].round(4) if has_peers else None,
    }


ENDPOINTS = {"why": Endpoint(WHY, _why, is_scoped=True)}
