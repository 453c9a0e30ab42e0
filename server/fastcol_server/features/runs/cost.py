"""What a run took of the hardware. It is read in the caller's scope, since a user's run may claim
any job and any GPU."""

import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fastcol.errors import Unavailable
from fastcol.runs.messages import STEP_TIME
from fastcol_server.core.folder.service import Task
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.scope import EVERYTHING, Scope
from fastcol_server.core.query.endpoints import Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.views import View
from fastcol_server.core.query.xids import xids_within
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.jobs.placement import Piece, place_with_rivals
from fastcol_server.features.jobs.report.measuring import Measured, measure
from fastcol_server.features.jobs.tables.jobs import Jobs, Running
from fastcol_server.features.runs import attempts
from fastcol_server.features.runs.attempts import RunRecord
from fastcol_server.features.runs.curves import progress
from fastcol_server.features.runs.tables.log import Attempt
from fastcol_server.features.runs.tables.runs import Runs

FIGURES = (
    *("gpus", "model", "gpu_hours", "energy_kwh", "sm_active", "gpu_util", "coverage"),
    *("mean_step_s", "mfu", "approximate", "partial"),
)
# Dense 16-bit TFLOPS on tensor cores, from NVIDIA's data sheets. The first that fits counts.
PEAK_TFLOPS = {
    "GB[23]00": 2500,
    "B[23]00": 2250,
    "H[128]00 NVL": 835,
    "H[18]00 PCIe": 756,
    "G?H200|H[18]00": 989,
    "A[18]00": 312,
    "H20": 148,
    "L40S": 362,
    "L40": 181,
    "A40": 150,
    "A30": 165,
    "A10": 125,
    "L4": 121,
    "V100-SXM2": 125,
    "V100-PCIE": 112,
    "V100S": 130,
    "T4": 65,
}
FRESH_S = 10
KEEP_EVERY_S = 300
SETTLED_S = 3600  # after its end, when the last of its telemetry has mostly arrived
_NO_JOB = Running(0, 0, 0, False, None, None, None, "", None, None, None, None)


class Allocation(NamedTuple):
    """An attempt's GPUs."""

    view: View
    pieces: list[Piece]
    gpus: float | None  # where it is known without telemetry
    uuids: list[str]  # empty where they are simply its job's
    partial: bool  # it may have had more


def period_of(attempt: Attempt) -> tuple[int, int]:
    return int(attempt.start), max(math.ceil(attempt.seen), int(attempt.start) + 1)


def allocation_of(planner: Planner, scope: Scope, attempt: Attempt, after_s: int = 0) -> Allocation:
    """Its workers' GPUs if all are known, as a job may hold several runs; else its job's."""
    (start, end), jobs = period_of(attempt), planner.catalog[Jobs]
    end += after_s
    view = planner.view(scope, start, end)
    reported = [gpus for _, _, gpus in planner.catalog[Runs].log.places(attempt.number)]
    uuids = sorted({uuid for gpus in reported for uuid in gpus})
    is_whole = len(reported) == attempt.workers and all(reported)
    running = jobs.running(scope, start, end, {"job": [attempt.job]}) if attempt.job else []
    running = [job for job in running if job.cluster == attempt.cluster] or [
        job for job in running if not (job.cluster and attempt.cluster)
    ]
    pieces = place_with_rivals(jobs, view.label_index, running, start, end).pieces
    own = [piece for piece in pieces if _parent_uuid(view.label_index, piece.row) in uuids]
    if running and not (is_whole and (own or not pieces)):
        return Allocation(view, pieces, running[-1].gpus, [], False)
    if not own and uuids:
        own = _pieces(view.label_index, uuids, start, end)
    if running and len(own) == len(pieces) > 0:
        return Allocation(view, own, None, [], False)
    return Allocation(
        view, own, None if own else len(uuids) or None, uuids, bool(uuids) and not is_whole
    )


def _parent_uuid(index: LabelIndex, row: int) -> str:
    """A MIG instance's parent."""
    return index.spans[row].labels.get("uuid", "").partition("/")[0]


def _pieces(index: LabelIndex, uuids: Sequence[str], start: int, end: int) -> list[Piece]:
    def rows_by_uuid() -> dict[str | None, list[int]]:
        return grouped((span.labels.get("uuid"), row) for row, span in enumerate(index.spans))

    by_uuid = index.remember(("rows by uuid",), rows_by_uuid)
    pieces = (
        Piece(_NO_JOB, row, max(start, span.start), min(end, span.end), 1, False)
        for uuid in uuids
        for row in by_uuid.get(uuid, ())
        for span in [index.spans[row]]
    )
    return [piece for piece in pieces if piece.start < piece.end]


def xids_of(planner: Planner, held: Allocation) -> list[Json]:
    index, ranges = held.view.label_index, dict[str, tuple[int, int]]()
    for piece in held.pieces:
        for key in (index.spans[piece.row].labels.get("uuid", ""), _parent_uuid(index, piece.row)):
            start, end = ranges.get(key, piece[2:4])
            ranges[key] = min(start, piece.start), max(end, piece.end)
    return xids_within(planner.catalog, ranges)[0]  # the pieces are within the scope already


def peak_flops(model: str | None) -> float | None:
    fitting = (n for name, n in PEAK_TFLOPS.items() if re.search(rf"\b({name})\b", model or ""))
    return next((tflops * 1e12 for tflops in fitting), None)


def _compute(planner: Planner, scope: Scope, record: RunRecord) -> Json:
    log = record.log
    timed = {one.attempt: one for one in log.series.find([record.entry.number], [STEP_TIME])}
    cost: Json = dict.fromkeys(FIGURES) | {"partial": False}
    measures: list[Measured] = []
    held_s = steps = step_s = done_flop = peak_flop = 0.0
    for attempt in record.attempts:
        held, (start, end) = allocation_of(planner, scope, attempt), period_of(attempt)
        gpus, seconds = held.gpus, (held.gpus or 0) * (end - start)
        if held.pieces:
            measures.append(one := measure(planner.catalog, held.view, held.pieces, None))
            gpus = gpus or one.gpus_at_once
            seconds = seconds or sum(gpu.held_s for gpu in one.gpus)
            cost["model"] = one.model or cost["model"]
        held_s += seconds
        cost["gpus"], cost["partial"] = gpus or cost["gpus"], cost["partial"] or held.partial
        if attempt.number not in timed:
            continue
        count, took_s = progress(log.series, timed[attempt.number])
        if count and took_s:
            steps, step_s = steps + count, step_s + took_s
            about = log.about(attempt.number)
            peak = about.get("peak_flops") or peak_flops(cost["model"])
            if about.get("flops_per_step") and peak and gpus and not held.partial:
                done_flop += count * about["flops_per_step"]
                peak_flop += took_s * gpus * peak
    figures = [one.figures for one in measures]
    observed_s = sum(one.observed_s or 0 for one in figures)
    joules = [one.energy_j for one in figures if one.energy_j is not None]
    for name in ("sm_active", "gpu_util"):
        # Where its basis is not SM activity, too little of that is known, or the sensor is stuck.
        known = [
            (mean, one.observed_s)
            for one in figures
            if (mean := getattr(one, name)) is not None and one.observed_s
            if name == "gpu_util" or one.basis == name
        ]
        cost[name] = sum(m * s for m, s in known) / sum(s for _, s in known) if known else None
    prorated = max((one.prorated for one in measures), default=0)
    return cost | {
        "gpu_hours": held_s / 3600 if held_s else None,
        "energy_kwh": sum(joules) / 3.6e6 if joules else None,
        "coverage": min(1, observed_s / held_s) if held_s else None,
        "mean_step_s": step_s / steps if steps else None,
        "mfu": 100 * done_flop / peak_flop if peak_flop else None,
        "approximate": bool(prorated),
        "prorated": prorated,
    }


def _stamp(record: RunRecord) -> list[object]:
    return [[attempt.seen, attempt.reporting] for attempt in record.attempts]


def cached_cost(planner: Planner, scope: Scope, record: RunRecord) -> tuple[Json | None, bool]:
    """Also whether it is fresh. Late telemetry gets ever rarer, and so does looking for it."""
    cached = record.log.cost(record.entry.number, scope.user or "")
    if cached is None:
        return None, False
    rest_s = cached["time"] - record.seen if cached["stamp"] == _stamp(record) else 0
    if record.state == "running":
        rest_s = max(FRESH_S, (record.seen - record.start) / 100)
    return cached, 0 <= planner.clock() - cached["time"] < rest_s


def update_cost(planner: Planner, scope: Scope, record: RunRecord) -> Json:
    log, viewer = record.log, scope.user or ""
    cost, cached = _compute(planner, scope, record), log.cost(record.entry.number, viewer)
    if cached and cached["stamp"] == _stamp(record) and cached["coverage"]:
        has_expired = cost["prorated"] >= 3600 > cached["prorated"] or not cost["coverage"]
        cost = cached if has_expired else cost
    cost |= {"stamp": _stamp(record), "time": planner.clock()}
    with suppress(Unavailable):
        log.keep_cost(record.entry.number, viewer, cost)
    return cost


def cache_costs(planner: Planner) -> None:
    """Sums up runs that have ended while their fine data lasts, also as their users see them."""
    planner.catalog[Runs].sweep()
    for record in attempts.find(planner, EVERYTHING):
        user = record.entry.user
        for scope in (EVERYTHING, Scope(user)) if user else (EVERYTHING,):
            cached, is_fresh = cached_cost(planner, scope, record)
            if cached and cached["stamp"] == _stamp(record):
                is_fresh |= cached["time"] > record.seen + SETTLED_S
            is_due = record.state != "running" and not is_fresh
            if is_due and attempts.fold_pending(planner, [record]):
                update_cost(planner, scope, record)


class Costs(Task):
    _due = 0.0

    def step(self, seconds_max: float) -> bool:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + KEEP_EVERY_S
            cache_costs(self.planner)
        return True
