"""The list of jobs, and the report on one."""

from collections.abc import Sequence

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.analysis.jobs.findings import KINDS
from fastcol_server.analysis.jobs.measuring import Gpu
from fastcol_server.analysis.jobs.summaries import (
    catch_up,
    follow_store,
    host_use,
    is_unsettled,
    summarise,
    with_all_xids,
)
from fastcol_server.catalog.directory import natural_key
from fastcol_server.catalog.jobs import Jobs, Listed
from fastcol_server.catalog.scope import Scope
from fastcol_server.query.answers import Json, Question
from fastcol_server.query.placement import place
from fastcol_server.query.planner import Planner
from fastcol_server.query.request import Parameters
from fastcol_server.times import LAST_SECOND

ATTEMPTS_LISTED = 1000
HOLDERS_LISTED = 500


def with_summaries(question: Question, seconds_max: float) -> Question:
    """First sum up the jobs that are due; `current` says whether the time sufficed."""

    def answer(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
        current = catch_up(planner, seconds_max)
        return {**question.answer(planner, scope, parameters), "current": current}

    return question._replace(answer=answer)


def hours(seconds: float | None) -> float | None:
    return None if seconds is None else seconds / 3600


def _kwh(joules: float | None) -> float | None:
    return None if joules is None else joules / 3.6e6


def _row(job: Listed) -> Json:
    attempt, figures = job.attempt, job.figures
    queued, observed = attempt.eligible or attempt.submit, figures.observed_s
    fields = attempt._asdict()
    return {
        "job": fields.pop("id"),
        **fields,
        "wait_s": max(0, attempt.start - queued) if attempt.start and queued else None,
        "duration_s": attempt.seen - attempt.start if attempt.start else None,
        "allocated_gpu_hours": hours(job.allocated_s),
        "active_gpu_hours": hours(figures.active_s),
        "idle_gpu_hours": hours(figures.idle_s),
        "coverage": min(1, (observed or 0) / job.allocated_s) if job.allocated_s else None,
        "basis": figures.basis,
        "activity": 100 * (figures.active_s or 0) / observed if observed else None,
        "mem_peak_mib": figures.mem_peak_mib,
        "mem_total_mib": figures.mem_total_mib,
        "energy_kwh": _kwh(figures.energy_j),
        "findings": job.findings,
    }


def _jobs(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    start, end = parameters.range()
    period = None if start is None and end is None else (start or 0, end or LAST_SECOND)
    most = parameters.count("limit", 100, limits.JOBS_LISTED)
    offset = (parameters.count("page", 1, 10**6) - 1) * most
    where, sort = parameters.where(), parameters.one("sort") or "-start"
    for kind in sorted({*where.get("finding", ())} - {*KINDS, ""}):
        raise BadInput(f"there is no finding '{kind}', only {', '.join(KINDS)}")
    found = planner.catalog.jobs.find(scope, where, period, sort, most + 1, offset)
    return {"jobs": [*map(_row, found[:most])], "more": len(found) > most}


def _holds(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    if not (host := parameters.one("host")):
        raise BadInput("name the host with 'host'")
    start, end = parameters.range()
    period = start or 0, end or LAST_SECOND
    jobs, directory = planner.catalog.jobs, planner.catalog.entities.directory()
    found = jobs.find(scope, {"host": [host]}, period, "-start", HOLDERS_LISTED + 1)
    listed = found[:HOLDERS_LISTED]
    running = jobs.running_by_number([job.number for job in listed])
    holds = [
        {
            **{name: span.labels.get(name) for name in ("gpu", "uuid", "parent")},
            **{name: getattr(piece.job, name) for name in ("job", "cluster", "start")},
            "kind": span.kind,
            "from": piece.start,
            "to": piece.end,
            "share": piece.share,
        }
        for piece in place(jobs, directory, running, *period).pieces
        if (span := directory.spans[piece.row]).labels["host"] == host
    ]
    return {"holds": holds, "jobs": [*map(_row, listed)], "truncated": len(found) > len(listed)}


def _job(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    if not (name := parameters.one("id")):
        raise BadInput("name the job with 'id'")
    jobs = planner.catalog.jobs
    attempts = _attempts(jobs, scope, name, parameters.one("cluster"))
    job, details = summed_up(planner, _chosen(attempts, parameters))
    figures = job.figures._asdict()
    return {
        **_row(job),
        "attempt": [other.number for other in attempts].index(job.number) + 1,
        "attempts": [
            {name: getattr(other.attempt, name) for name in ("cluster", "state", "start", "end")}
            for other in attempts
        ],
        "hosts": sorted((host for _, host, _ in jobs.hosts([job.number])), key=natural_key),
        "means": {name: figures[name] for name in job.figures._fields[-10:]},
        "reclaimable_gpu_hours": hours(job.figures.reclaimable_s),
        "approximate": bool(details.get("prorated")),
        "devices": [_device(Gpu(*gpu)) for gpu in details.get("gpus", ())],
        "host_use": [host._asdict() for host in host_use(planner, job.number)],
        "idle_stretches": [{"from": a, "to": b} for a, b in details.get("idle_stretches", ())],
        "xids": details.get("xids", []),
        "findings": details.get("findings", []),
    }


def summed_up(planner: Planner, job: Listed) -> tuple[Listed, Json]:
    """The job with its figures brought up to date, and their details."""
    unsealed, jobs = follow_store(planner), planner.catalog.jobs
    [job] = jobs.listed([job.number]) or [job]  # following the store may have made it due
    if job.due is not None or is_unsettled(job, unsealed):
        summarise(planner, [job], unsealed)
        [job] = jobs.listed([job.number]) or [job]
    return job, with_all_xids(planner, jobs.details(job.number) or {})


def named_job(jobs: Jobs, scope: Scope, parameters: Parameters) -> Listed:
    """The attempt that the parameters of `JOB` mean."""
    if not (name := parameters.one("id")):
        raise BadInput("name the job with 'id'")
    return _chosen(_attempts(jobs, scope, name, parameters.one("cluster")), parameters)


def _attempts(jobs: Jobs, scope: Scope, name: str, cluster: str | None) -> list[Listed]:
    """Oldest first."""

    def find(field: str, most: int) -> list[Listed]:
        where = {field: [name], **({"cluster": [cluster]} if cluster else {})}
        return jobs.find(scope, where, None, "-start", most)

    found = {job.number: job for field in ("id", "alias") for job in find(field, ATTEMPTS_LISTED)}
    if found:
        return sorted(found.values(), key=_order)
    if part := find("job", 1):
        raise BadInput(
            f"job {name} has parts, such as {part[0].attempt.id}; name one, or list them with "
            f"'fastcol jobs --where job={name}'"
        )
    raise BadInput(f"no job has the id '{name}'" + (f" on cluster '{cluster}'" if cluster else ""))


def _order(job: Listed) -> tuple[int, int]:
    return job.attempt.start or job.attempt.submit or job.attempt.seen, job.number


def _chosen(attempts: Sequence[Listed], parameters: Parameters) -> Listed:
    """The latest by default; `at` stays right when an earlier attempt is imported later."""
    if moment := parameters.time("at"):
        begun = [job for job in attempts if (job.attempt.start or job.attempt.seen) <= moment]
        return (begun or attempts[:1])[-1]
    return attempts[parameters.count("attempt", len(attempts), len(attempts)) - 1]


def _device(gpu: Gpu) -> Json:
    fields = gpu._asdict()
    held, observed = fields.pop("held_s"), fields.pop("observed_s")
    return {
        "from": fields.pop("start"),
        "to": fields.pop("end"),
        "gpu_hours": hours(held),
        "coverage": observed / held,
        "energy_kwh": _kwh(fields.pop("energy_j")),
        **fields,
    }


JOBS = Question(("from", "to", "tz", "where", "sort", "limit", "page"), _jobs)
HOLDS = Question(("host", "from", "to", "tz"), _holds)
JOB = Question(("id", "cluster", "attempt", "at", "tz"), _job)
