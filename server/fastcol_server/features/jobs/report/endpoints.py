"""The list of jobs, and the report on one."""

from collections.abc import Sequence

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.inventory.label_index import natural_key
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.features.jobs import specs
from fastcol_server.features.jobs.placement import place
from fastcol_server.features.jobs.report.findings import JUDGED_AFTER_S, KINDS, WASTE
from fastcol_server.features.jobs.report.measuring import Gpu
from fastcol_server.features.jobs.report.ranking import Hours, rank
from fastcol_server.features.jobs.report.summaries import (
    catch_up,
    follow_store,
    host_use,
    is_unsettled,
    summarise,
)
from fastcol_server.features.jobs.tables.jobs import Jobs, Listed

ATTEMPTS_LISTED = 1000
HOLDERS_LISTED = 500


def with_summaries(endpoint: Endpoint, waits: int = 1) -> Endpoint:
    """First sum up the jobs that are due; `current` says whether the time sufficed."""

    def answer(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
        current = catch_up(planner, waits * parameters.wait_s)
        return {**endpoint.answer(planner, scope, parameters), "current": current}

    return endpoint._replace(answer=answer)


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
        "reclaimable_gpu_hours": hours(figures.reclaimable_s),
        "coverage": Hours.of(job).coverage,
        "basis": figures.basis,
        "activity": 100 * (figures.active_s or 0) / observed if observed else None,
        "mem_peak_mib": figures.mem_peak_mib,
        "mem_total_mib": figures.mem_total_mib,
        "energy_kwh": _kwh(figures.energy_j),
        "findings": job.findings,
    }


def _jobs(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    period = None if parameters.range() == (None, None) else parameters.period()
    most = parameters.count("limit", 100, limits.JOBS_LISTED)
    offset = (parameters.count("page", 1, 10**6) - 1) * most
    where, sort = parameters.where(), parameters.one("sort") or "-start"
    kinds = {*where.get("finding", ())}
    for kind in sorted(kinds - {*KINDS, "waste", ""}):
        raise BadInput(f"there is no finding '{kind}', only {', '.join(KINDS)}, or waste for any")
    if "waste" in kinds:
        where = {**where, "finding": sorted(kinds - {"waste"} | {*WASTE})}
    if period:
        found, within = rank(planner, scope, where, period, sort, most + 1, offset)
    else:
        found = planner.catalog[Jobs].find(scope, where, None, sort, most + 1, offset)
        within = {job.number: Hours.of(job) for job in found}
    rows = [_row(job) | _in_range(within[job.number]) for job in found[:most]]
    return {"jobs": rows, "more": len(found) > most}


def _in_range(own: Hours) -> Json:
    names = "allocated", "active", "idle", "reclaimable"
    return {f"{name}_gpu_hours_in_range": hours(getattr(own, f"{name}_s")) for name in names}


def _holds(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    if not (host := parameters.one("host")):
        raise BadInput("name the host with 'host'")
    period = parameters.period()
    jobs, index = planner.catalog[Jobs], planner.catalog.entities.label_index()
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
        for piece in place(jobs, index, running, *period).pieces
        if (span := index.spans[piece.row]).labels["host"] == host
    ]
    return {"holds": holds, "jobs": [*map(_row, listed)], "truncated": len(found) > len(listed)}


def _job(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    jobs = planner.catalog[Jobs]
    attempts = _attempts(jobs, scope, parameters)
    job, details = current_summary(planner, _chosen(attempts, parameters))
    hosts = sorted((host for _, host, _ in jobs.hosts([job.number])), key=natural_key)
    return {
        **_row(job),
        "attempt": [other.number for other in attempts].index(job.number) + 1,
        "attempts": [
            {name: getattr(other.attempt, name) for name in ("cluster", "state", "start", "end")}
            for other in attempts
        ],
        "hosts": hosts,
        "means": {name: getattr(job.figures, name) for name in job.figures._fields[-10:]},
        "activity_bounds": None if scope.is_private else details.get("bounds"),
        "remark": None if details.get("findings") else remark(job, bool(details), bool(hosts)),
        "approximate": bool(details.get("prorated")),
        "devices": [_device(Gpu(*gpu)) for gpu in details.get("gpus", ())],
        "host_use": [host._asdict() for host in host_use(planner, job.number)],
        "idle_stretches": [{"from": a, "to": b} for a, b in details.get("idle_stretches", ())],
        "idle_step": details.get("step"),
        "xids": details.get("xids", []),
        "findings": details.get("findings", []),
    }


def remark(job: Listed, has_gpus: bool, has_hosts: bool) -> str:
    """Why a job has no findings."""
    attempt = job.attempt
    if attempt.start is None:
        return "It has not run."
    if has_gpus:
        if attempt.seen - attempt.start < JUDGED_AFTER_S:
            return "It ran for too short a time to judge its use of its GPUs."
        return "Nothing stands out in its use of its GPUs."
    if attempt.gpus == 0:
        return "Its record lists no GPU."
    why = "none of its hosts has any for its time" if has_hosts else "its record names no host"
    return f"No GPU data is tied to it: {why}."


def current_summary(planner: Planner, job: Listed) -> tuple[Listed, Json]:
    """The job with its figures brought up to date, and their details."""
    unsealed, jobs = follow_store(planner), planner.catalog[Jobs]
    [job] = jobs.listed([job.number]) or [job]  # following the store may have made it due
    if job.due is not None or is_unsettled(job, unsealed):
        summarise(planner, [job], unsealed)
        [job] = jobs.listed([job.number]) or [job]
    return job, jobs.details(job.number) or {}


def named_job(jobs: Jobs, scope: Scope, parameters: Parameters) -> Listed:
    """The attempt that the parameters of `specs.JOB` mean."""
    return _chosen(_attempts(jobs, scope, parameters), parameters)


def _attempts(jobs: Jobs, scope: Scope, parameters: Parameters) -> list[Listed]:
    """Oldest first."""
    if not (name := parameters.one("id")):
        raise BadInput("name the job with 'id'")
    cluster = parameters.one("cluster")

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


ENDPOINTS = {
    "jobs": with_summaries(Endpoint(specs.JOBS, _jobs, is_scoped=True)),
    "holds": Endpoint(specs.HOLDS, _holds, is_scoped=True),
    "job": Endpoint(specs.JOB, _job, is_scoped=True),
}
