"""Keeps each job's summary current while its data lasts, and keeps it after."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fastcol import limits
from fastcol_server.analysis.jobs.findings import HostUse, find, xid_findings
from fastcol_server.analysis.jobs.measuring import Gpu, Measured, measure
from fastcol_server.analysis.xids import Counts, xids_within
from fastcol_server.catalog.directory import Directory, natural_key
from fastcol_server.catalog.excerpt import united
from fastcol_server.catalog.job_rows import Figures
from fastcol_server.catalog.jobs import Listed, Summary
from fastcol_server.query.placement import Piece, index_of, place_with_rivals
from fastcol_server.query.planner import Planner
from fastcol_server.store.interface import Range

JOBS_AT_ONCE = 64
AGAIN_AFTER_S = 60
HOUR_S = 3600


def follow_store(planner: Planner) -> Sequence[Range]:
    """Mark as due whatever rests on data or hosts that have changed. Gives the unsealed ranges."""
    catalog = planner.catalog
    known = catalog.jobs.store_version
    changes = planner.store.changes(known)
    if changes.version != known:
        with catalog.transaction():
            for start, end in united(changes.changed):
                catalog.job_intake.note_new_data(start, end)
            catalog.jobs.store_version = changes.version
    catalog.job_intake.hosts.mark_due(catalog.entities.directory())
    return changes.open


def catch_up(planner: Planner, seconds_max: float) -> bool:
    """Summarise the jobs that are due, for about that long. True once none is left."""
    deadline, now = time.monotonic() + seconds_max, int(planner.clock())
    unsealed = follow_store(planner)
    while numbers := planner.catalog.jobs.due(now, JOBS_AT_ONCE):
        if time.monotonic() >= deadline:
            return False
        summarise(planner, planner.catalog.jobs.listed(numbers), unsealed, deadline)
    return True


def is_unsettled(job: Listed, unsealed: Sequence[Range]) -> bool:
    start = job.attempt.start
    return start is not None and any(a < job.attempt.seen and b > start for a, b in unsealed)


def summarise(
    planner: Planner, jobs: Sequence[Listed], unsealed: Sequence[Range], deadline: float = 1e99
) -> None:
    catalog, now = planner.catalog, int(planner.clock())
    directory = catalog.entities.directory()
    running = {job.number: job for job in catalog.jobs.running_by_number([j.number for j in jobs])}
    placement = place_with_rivals(catalog.jobs, directory, list(running.values()), 0, 2**62)
    pieces: defaultdict[int, list[Piece]] = defaultdict(list)
    for piece in placement.pieces:
        pieces[piece.job.number].append(piece)
    summaries = []
    for job in jobs:
        due = None
        if is_unsettled(job, unsealed):
            # Each summary reads the whole job, so a long one that still runs is summed up rarely.
            length = 0 if job.attempt.end else job.attempt.seen - (job.attempt.start or now)
            due = now + max(AGAIN_AFTER_S, length // 10)
        model = model_of_hosts(directory, job.attempt.cluster, placement.hosts.get(job.number, ()))
        summary = Summary(job.number, job.version, due, None, model, None, [], Figures(), None)
        if own := pieces.get(job.number):
            told = own[0].job
            allocated_s = told.gpus * (told.seen - told.start) if told.gpus else None
            measured = measure(planner.store, directory, own, allocated_s)
            summary = _filled(planner, job, summary, measured, allocated_s)
        summaries.append(summary)
        if time.monotonic() >= deadline:
            break
    with catalog.transaction():
        for summary in summaries:
            catalog.jobs.save(summary)


def model_of_hosts(directory: Directory, cluster: str | None, hosts: Sequence[str]) -> str | None:
    rows = (row for host in hosts for row in index_of(directory).gpus_in(cluster, host))
    return next((directory.spans[row].labels.get("model") for row in rows), None)


def _filled(
    planner: Planner, job: Listed, empty: Summary, measured: Measured, allocated_s: float | None
) -> Summary:
    held_s = sum(gpu.held_s for gpu in measured.gpus)
    summary = empty._replace(gpus=measured.gpus_at_once, model=measured.model, held_s=held_s)
    observed_s = measured.figures.observed_s or 0
    if measured.prorated >= HOUR_S or observed_s < (job.figures.observed_s or 0):
        before = planner.catalog.jobs.details(job.number)
        if (
            before
            and before["seen"] == job.attempt.seen
            and (before["prorated"] < measured.prorated or not observed_s)
        ):
            # The data that the stored summary was made from has expired.
            return summary._replace(findings=job.findings, figures=job.figures)
    hosts, (xids, counts) = host_use(planner, job.number), _xids(planner, measured.gpus)
    findings = find(measured, observed_s / max(held_s, allocated_s or 0), hosts, counts)
    details = {
        "seen": job.attempt.seen,
        "prorated": measured.prorated,
        "gpus": [tuple(gpu) for gpu in measured.gpus],
        "idle_stretches": measured.idle_stretches,
        "xids": xids,
        "findings": [finding._asdict() for finding in findings],
    }
    kinds = [finding.kind for finding in findings]
    return summary._replace(findings=kinds, figures=measured.figures, details=details)


def host_use(planner: Planner, number: int) -> list[HostUse]:
    """Totals are the control group's, so after an agent's restart its last report has them all."""
    starts: dict[str, int] = {}
    latest: dict[str, HostUse] = {}
    for host, seen, fields in sorted(planner.catalog.jobs.sightings(number), key=lambda s: s[1]):
        start = starts[host] = min(fields["start"], starts.get(host, seen))
        seconds = fields.get("end", seen) - start
        used = fields["cpu_s"] / seconds if "cpu_s" in fields and seconds > 0 else None
        values = {**fields, "host": host, "seconds": seconds, "cpus_used": used}
        latest[host] = HostUse._make(map(values.get, HostUse._fields))
    return [latest[host] for host in sorted(latest, key=natural_key)]


def with_all_xids(planner: Planner, details: dict[str, Any]) -> dict[str, Any]:
    """A summary that 0.1.0 stored knows only the latest XIDs of a storm."""
    if len(details.get("xids", ())) < limits.EVENTS_LISTED:
        return details
    xids, counts = _xids(planner, [Gpu(*gpu) for gpu in details["gpus"]])
    if len(xids) < limits.EVENTS_LISTED:  # the events have expired
        return details
    [own] = xid_findings(counts)
    findings = [own._asdict() if one["kind"] == "xid" else one for one in details["findings"]]
    return {**details, "xids": xids, "findings": findings}


def _xids(planner: Planner, gpus: Sequence[Gpu]) -> tuple[list[dict[str, Any]], Counts]:
    """An XID on a MIG instance's parent is the instance's too."""
    held = {
        key: (gpu.start, gpu.end)
        for gpu in gpus
        if gpu.uuid
        for key in (gpu.uuid, gpu.uuid.partition("/")[0])
    }
    return xids_within(planner.catalog, held)
