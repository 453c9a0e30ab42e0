"""Keeps each job's summary current while its data lasts, and keeps it after."""

import time
from collections.abc import Sequence
from typing import Any

from fastcol.metrics import WINDOW_S
from fastcol_server.core.inventory.label_index import LabelIndex, natural_key
from fastcol_server.core.inventory.scoped_index import touching, united
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.views import ALL_TIME, View
from fastcol_server.core.query.xids import Counts, xids_within
from fastcol_server.core.storage.interface import Range
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.jobs.placement import index_of, place_with_rivals
from fastcol_server.features.jobs.report.findings import HostUse, find, unattributed_findings
from fastcol_server.features.jobs.report.measuring import Gpu, Measured, measure
from fastcol_server.features.jobs.report.unattributed import Unattributed, unattributed
from fastcol_server.features.jobs.report.windows import Windows
from fastcol_server.features.jobs.tables.jobs import Jobs, Listed, Summary
from fastcol_server.features.jobs.tables.rows import Figures
from fastcol_server.features.jobs.tables.writer import JobWriter

JOBS_AT_ONCE = 64
AGAIN_AFTER_S = 60
_HOURLY_FROM_S = 3_000_000  # GPU-seconds, from which 0.1.0 sought idle stretches by the hour


def follow_store(planner: Planner) -> Sequence[Range]:
    """Mark as due whatever rests on data or hosts that have changed. Gives the unsealed ranges."""
    catalog = planner.catalog
    known = catalog[Jobs].store_version
    changes = planner.store.changes(known)
    if changes.version != known:
        with catalog.transaction():
            for start, end in united(changes.changed):
                catalog[JobWriter].note_new_data(start, end)
            catalog[Jobs].store_version = changes.version
    catalog[JobWriter].hosts.mark_due(catalog.entities.label_index())
    return united(changes.open)


def catch_up(planner: Planner, seconds_max: float) -> bool:
    """Summarise the jobs that are due, for about that long. True once none is left."""
    deadline, now = time.monotonic() + seconds_max, int(planner.clock())
    unsealed, jobs = follow_store(planner), planner.catalog[Jobs]
    still_due: set[int] = set()
    while numbers := [
        n for n in jobs.due(now, JOBS_AT_ONCE + len(still_due)) if n not in still_due
    ]:
        if time.monotonic() >= deadline:
            return False
        made = summarise(planner, jobs.listed(numbers[:JOBS_AT_ONCE]), unsealed, deadline)
        still_due |= {one.number for one in made if one.due is not None}
    return True


def is_unsettled(job: Listed, unsealed: Sequence[Range]) -> bool:
    start = job.attempt.start
    return start is not None and bool(touching(unsealed, start, job.attempt.seen))


def summarise(
    planner: Planner, jobs: Sequence[Listed], unsealed: Sequence[Range], deadline: float = 1e99
) -> list[Summary]:
    catalog, now = planner.catalog, int(planner.clock())
    index = catalog.entities.label_index()
    running = {job.number: job for job in catalog[Jobs].running_by_number([j.number for j in jobs])}
    placement = place_with_rivals(catalog[Jobs], index, list(running.values()), *ALL_TIME)
    pieces = grouped((piece.job.number, piece) for piece in placement.pieces)
    summaries = []
    for job in jobs:
        due = None
        if is_unsettled(job, unsealed):
            # Each summary reads the whole job, so a long one that still runs is summed up rarely.
            length = 0 if job.attempt.end else job.attempt.seen - (job.attempt.start or now)
            due = now + max(AGAIN_AFTER_S, length // 10)
            if job.attempt.end and job.attempt.end < now - HOUR_S:
                due = now - 1  # late data is coming in, and a list must not lag an import
        hosts = placement.hosts.get(job.number, ())
        model = model_of_hosts(index, job.attempt.cluster, hosts)
        summary = Summary(job.number, job.version, due, None, model, None, 0, [], Figures(), None)
        if told := running.get(job.number):
            own = pieces[job.number]
            told_s = told.gpus * (told.seen - told.start) if told.gpus else None
            unknown = unattributed(planner, index, told, hosts, own)
            if own:
                measured = measure(catalog, View(index, planner.store), own, told_s)
                summary = _filled(planner, job, summary, measured, told_s, unknown)
            elif unknown:
                summary = _explained(planner, job, summary, unknown)
        summaries.append(summary)
        if time.monotonic() >= deadline:
            break
    with catalog.transaction():
        for summary in summaries:
            catalog[Jobs].save(summary)
    return summaries


def model_of_hosts(index: LabelIndex, cluster: str | None, hosts: Sequence[str]) -> str | None:
    rows = (row for host in hosts for row in index_of(index).gpus_in(cluster, host))
    return next((index.spans[row].labels.get("model") for row in rows), None)


def _filled(
    planner: Planner,
    job: Listed,
    empty: Summary,
    measured: Measured,
    told_s: float | None,
    unknown: Unattributed | None,
) -> Summary:
    before = planner.catalog[Jobs].details(job.number) or {}
    is_same = "gpus" in before and before["seen"] == job.attempt.seen
    if is_same and _is_finer(stored := _stored(job, before, measured), measured):
        measured = stored
    xids, counts = _xids(planner, measured.gpus)
    hosts = host_use(planner, job.number)
    coverage = measured.coverage(told_s)
    findings = [one._asdict() for one in find(measured, coverage, hosts, counts, unknown)]
    if is_same and len(before["xids"]) > len(xids):  # the events have expired
        xids, findings = before["xids"], [one for one in findings if one["kind"] != "xid"]
        findings[:0] = (one for one in before["findings"] if one["kind"] == "xid")
    details = {
        "seen": job.attempt.seen,
        "prorated": measured.prorated,
        "ceded_s": measured.ceded_s,
        "gpus": [tuple(gpu) for gpu in measured.gpus],
        **measured.windows._asdict(),
        "xids": xids,
        "bounds": unknown and unknown.bounds,
        "findings": findings,
    }
    return empty._replace(
        gpus=measured.gpus_at_once,
        model=measured.model,
        held_s=measured.held_s,
        ceded_s=measured.ceded_s,
        findings=[finding["kind"] for finding in findings],
        figures=measured.figures,
        details=details,
    )


def _stored(job: Listed, details: dict[str, Any], now: Measured) -> Measured:
    gpus = [Gpu(*gpu) for gpu in details["gpus"]]
    is_large = sum(gpu.end - gpu.start for gpu in gpus) > _HOURLY_FROM_S
    step = details.get("step", HOUR_S if is_large else max(WINDOW_S, details["prorated"]))
    slowdowns = details.get("slowdowns", now.windows.slowdowns)
    windows = Windows([*map(tuple, details["idle_stretches"])], step, slowdowns)
    ceded_s = details.get("ceded_s", 0)
    return Measured(job.figures, gpus, *now[2:4], windows, details["prorated"], ceded_s)


def _is_finer(stored: Measured, now: Measured) -> bool:
    """Whether data that the stored summary was made from has expired, and none has come."""
    known_s, read_s = stored.figures.observed_s or 0, now.figures.observed_s or 0
    if not read_s and (known_s or stored.figures.energy_j) and now.figures.energy_j is None:
        return True
    if now.prorated <= stored.prorated and now.windows.step <= stored.windows.step:
        return False
    cut_s = max(now.prorated, WINDOW_S)
    # A rollup that is cut may give either end of the job more data than it had.
    has_grown = read_s - known_s > min(known_s, 2 * cut_s * now.gpus_at_once)
    is_hourly = max(now.prorated, now.windows.step) >= HOUR_S
    is_alike = abs(now.held_s - stored.held_s) < 1 and now.windows.step >= stored.windows.step
    return not has_grown and (is_hourly or is_alike)


def _explained(planner: Planner, job: Listed, empty: Summary, unknown: Unattributed) -> Summary:
    before, seen = planner.catalog[Jobs].details(job.number) or {}, job.attempt.seen
    if not unknown.bounds and before.get("seen") == seen:  # its hosts' data may have expired
        unknown = unknown._replace(bounds=before.get("bounds"))
    found = [*unattributed_findings(unknown, seen - (job.attempt.start or seen))]
    details = {"seen": seen, "bounds": unknown.bounds, "findings": [f._asdict() for f in found]}
    return empty._replace(findings=[finding.kind for finding in found], details=details)


def host_use(planner: Planner, number: int) -> list[HostUse]:
    """Totals are the control group's, so after an agent's restart its last report has them all."""
    starts: dict[str, int] = {}
    latest: dict[str, HostUse] = {}
    for host, seen, fields in sorted(
        planner.catalog[Jobs].agent_reports(number), key=lambda s: s[1]
    ):
        start = starts[host] = min(fields["start"], starts.get(host, seen))
        seconds = fields.get("end", seen) - start
        used = fields["cpu_s"] / seconds if "cpu_s" in fields and seconds > 0 else None
        values = {**fields, "host": host, "seconds": seconds, "cpus_used": used}
        latest[host] = HostUse._make(map(values.get, HostUse._fields))
    return [latest[host] for host in sorted(latest, key=natural_key)]


def _xids(planner: Planner, gpus: Sequence[Gpu]) -> tuple[list[dict[str, Any]], Counts]:
    """An XID on a MIG instance's parent is the instance's too."""
    held = {
        key: (gpu.start, gpu.end)
        for gpu in gpus
        if gpu.uuid
        for key in (gpu.uuid, gpu.uuid.partition("/")[0])
    }
    return xids_within(planner.catalog, held)
