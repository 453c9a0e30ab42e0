"""`GET /api/v1/plan`."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastcol.errors import BadInput
from fastcol_server.core.inventory.label_index import Where
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.buckets import Integers, aligned_edges, automatic_step
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.util.times import LAST_SECOND, parse_duration
from fastcol_server.features.jobs.plan import bounds
from fastcol_server.features.jobs.plan.candidates import (
    NODE_GPUS_MAX,
    Candidate,
    check_together,
    compare,
    for_model,
)
from fastcol_server.features.jobs.plan.demand import demand
from fastcol_server.features.jobs.plan.forecast import MONTHS_AHEAD, forecast
from fastcol_server.features.jobs.plan.sizing import Pool, Sizer, Target, wait_p95
from fastcol_server.features.jobs.plan.workload import (
    COLUMNS,
    Columns,
    Workload,
    encode,
    load,
    split,
)
from fastcol_server.features.jobs.report.endpoints import with_summaries
from fastcol_server.features.jobs.specs import GROUPINGS, PLAN
from fastcol_server.features.jobs.tables.jobs import Jobs

FILTERS = (*GROUPINGS, "model", "cluster")
DEFAULT_WAIT, DEFAULT_NODE_GPUS, DEFAULT_LIMIT = "1h", 8, 50
LIMIT_MAX = 1000
POINTS = 200
THREADS = 4  # the replay and numpy's sorts let go of the interpreter

_QUEUEING = (
    "Jobs are replayed at their real times, first come, first served, with no backfill or "
    "preemption, packed into as few nodes as possible. Every node is always up.",
    "People would submit the same jobs to a pool of another size.",
    "Reclaiming shortens each job by the share of its GPU-hours that could be taken back. "
    "Jobs with too little telemetry stay as they are.",
    "A forecast's interval is meant to hold 80% of the time. Its GPUs are those needed now, scaled "
    "by the forecast load over that of the busiest month. It reaches further with more history: "
    "three months ahead with 26 weeks, and a year with 98.",
)
_CANDIDATES = (
    "Candidates are sized and priced for the furthest forecast, from the low end of its interval "
    "to the high end; for the past load only where there is no forecast.",
    "A candidate's low end: whole jobs gain its speed-up, and a job that is too large for it is "
    "spread over more GPUs with no loss.",
    "A candidate's high end: only time with a kernel running gains, a job with too little "
    "telemetry gains nothing, and a job that is spread runs no faster for it.",
    "Jobs whose memory is unknown are taken to fit. Cost and kW are for the GPUs alone, at the "
    "price and power in the table.",
)


class Request(NamedTuple):
    by: str
    target: Target
    limit: int = DEFAULT_LIMIT
    candidates: Sequence[Candidate] = ()
    ahead: int = MONTHS_AHEAD[-1]


def _answer(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    request, where, zone = _request(parameters), parameters.where(), parameters.zone()
    for name in where.keys() - FILTERS:
        raise BadInput(f"a plan cannot filter by '{name}'; it can by {', '.join(FILTERS)}")
    # Before the first job and after the last, demand is not known to be zero.
    (start, end), (first, last) = parameters.range(), planner.catalog[Jobs].extent(scope) or (0, 0)
    start, end = max(start or 0, first), min(LAST_SECOND if end is None else end, last)
    answer: Json = {"from": None, "to": None, "step": None, "times": []}
    plans: Json = {"groups": [], "pools": [], "omitted": 0, "unsized_jobs": 0}
    if start < end:
        step = automatic_step(end - start, POINTS)
        edges = aligned_edges(start, end, step, zone)
        answer = {"from": start, "to": end, "step": step, "times": edges[:-1].tolist()}
        columns = planner.catalog[Jobs].columns(scope, start, end, (request.by, *COLUMNS), where)
        plans = make_plans(columns, edges.clip(start, end), request)
        installed = _installed(planner, scope, where, end)
        for pool in plans["pools"]:
            pool["installed"] = installed.get(pool["model"])
    models = [pool["model"] for pool in plans["pools"]]
    unused = [
        f"'{one.name}' is left out for the baseline '{one.baseline}', which names no model here."
        for one in request.candidates
        if models and not any(map(one.replaces, models))
    ]
    assumptions = [*_QUEUEING, *(_CANDIDATES if request.candidates else ()), *unused]
    if scope.is_private:
        assumptions.insert(0, "Only the jobs that you may see are counted: a team may need more.")
    asked = {"by": request.by, **request.target._asdict()}
    return {**answer, **asked, **plans, "rules": bounds.RULES, "assumptions": assumptions}


def _installed(planner: Planner, scope: Scope, where: Where, end: int) -> Counter[str | None]:
    """By model, the GPUs that are expected at `end`. A private user knows only those they held."""
    if scope.is_private:
        return Counter()
    index = planner.catalog.entities.label_index()
    rows = index.select(scope, "gpu", {k: v for k, v in where.items() if k == "cluster"})
    rows = rows[(index.start[rows] < end) & (index.expected_end[rows] >= end)]
    labels = (index.spans[row].labels for row in rows.tolist())
    return Counter(one["model"] for one in labels if "model" in one)


def _request(parameters: Parameters) -> Request:
    by = parameters.choice("by", GROUPINGS) or GROUPINGS[0]
    wait_s = parse_duration(parameters.one("wait") or DEFAULT_WAIT)
    if wait_s > 365 * 86_400:
        raise BadInput(f"'wait' must be a year at most, not '{parameters.one('wait')}'")
    target = Target(wait_s, parameters.count("node_gpus", DEFAULT_NODE_GPUS, NODE_GPUS_MAX))
    candidates = [Candidate.parse(text) for text in parameters.all("candidate") if text]
    check_together(candidates)
    limit, furthest = parameters.count("limit", DEFAULT_LIMIT, LIMIT_MAX), MONTHS_AHEAD[-1]
    return Request(by, target, limit, candidates, parameters.count("ahead", furthest, furthest))


def make_plans(columns: Columns, edges: Integers, request: Request) -> Json:
    """`edges` are the buckets of the demand series, and span the range."""
    loaded = load(columns, int(edges[0]), int(edges[-1]))
    model_codes, models = encode(columns["model"])
    group_codes, groups = encode(columns[request.by])
    pools = dict(split(loaded, model_codes))
    parts = split(loaded, group_codes * len(models) + model_codes)
    shown = [(*divmod(code, len(models)), rows) for code, rows in islice(parts, request.limit)]

    def plan(model: int, rows: Integers) -> Json:
        candidates = for_model(request.candidates, models[model])
        found = _plan(loaded.jobs.take(rows), edges, request._replace(candidates=candidates))
        return {"model": models[model], **found}

    with ThreadPoolExecutor(THREADS) as threads:
        shared = {model: threads.submit(plan, model, rows) for model, rows in pools.items()}
        own = []
        for group, model, rows in shown:
            is_all = len(rows) == len(pools[model])
            own.append((group, shared[model] if is_all else threads.submit(plan, model, rows)))
    return {
        "groups": [{"group": groups[group], **made.result()} for group, made in own],
        "pools": [{"group": None, **made.result()} for made in shared.values()],
        "omitted": sum(1 for _ in parts),
        "unsized_jobs": loaded.unsized,
    }


def _plan(jobs: Workload, edges: Integers, request: Request) -> Json:
    target = request.target
    sizer, replayed = Sizer(jobs, target), int(jobs.ran.sum())
    needed = sizer.pool() if replayed else None
    waits = jobs.waited_s[~np.isnan(jobs.waited_s)]
    months, growths = forecast(jobs, needed.gpus if needed else None, target.node_gpus)
    growth = max((one for one in growths if one.ahead <= request.ahead), default=None)
    return {
        "gpu_hours": float(jobs.gpu_hours.sum()),
        "jobs": {
            "total": len(jobs.ran),
            "replayed": replayed,
            "never_started": len(jobs.ran) - replayed,
            "no_submit": replayed - len(waits),
        },
        "demand": demand(jobs, edges),
        "observed_wait_p95_s": wait_p95(waits) if len(waits) else None,
        "needed": needed._asdict() if needed else None,
        "reclaim": _reclaim(jobs, sizer, needed),
        "forecast": months,
        "bound": bounds.bound(jobs),
        "memory": bounds.memory(jobs),
        "candidates": [
            compare(one, jobs, sizer, needed, growth) for one in request.candidates if needed
        ],
    }


def _reclaim(jobs: Workload, sizer: Sizer, needed: Pool | None) -> Json:
    unknown = np.isnan(jobs.figures["reclaimable"])
    if needed is None or unknown.all():
        return {"gpu_hours": None, "gpus": None, "saved_gpus": None, "unknown": 1.0}
    idle = np.nan_to_num(jobs.figures["reclaimable"])
    gpus = min(needed.gpus, sizer.pool(1 - idle).gpus) if idle.any() else needed.gpus
    return {
        "gpu_hours": float((idle * jobs.gpu_hours).sum()),
        "gpus": gpus,
        "saved_gpus": needed.gpus - gpus,
        "unknown": jobs.share(unknown),
    }


ENDPOINTS = {"plan": with_summaries(Endpoint(PLAN, _answer, is_scoped=True), waits=10)}
