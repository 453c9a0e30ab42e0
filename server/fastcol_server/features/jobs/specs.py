"""The parameters and answers of the endpoints for jobs, usage and the capacity plan."""

from fastcol_server.core.query.specs import KIND, LABELS, usual
from fastcol_server.core.util.schema import (
    NUMBER,
    TEXT,
    WHOLE,
    EndpointSpec,
    Parameter,
    by_name,
    fields_of,
    named,
    nullable,
    one_of,
)
from fastcol_server.features.jobs.report.findings import HostUse
from fastcol_server.features.jobs.report.measuring import Gpu
from fastcol_server.features.jobs.tables.rows import Attempt

GROUPINGS = ("account", "workflow", "user", "partition")
PARTS = ("active", "idle", "unallocated", "unavailable", "unobserved")
AS_GPUS = ("available", "allocated", "active")
SHARES = (
    *(("available", "installed"), ("allocated", "installed")),
    *(("allocated", "available"), ("active", "allocated")),
)
_BASES = ("sm_active", "gpu_util")
_BASIS = one_of((*_BASES, "both")) | None

_JOB = {
    "job": str,
    **fields_of(Attempt, "id"),
    "wait_s duration_s": WHOLE,
    "allocated_gpu_hours active_gpu_hours idle_gpu_hours coverage activity": NUMBER,
    "mem_peak_mib mem_total_mib energy_kwh reclaimable_gpu_hours": NUMBER,
    "basis": _BASIS,
}
_IN_RANGE = {
    f"{line}_gpu_hours_in_range?": NUMBER for line in ("allocated", "active", "idle", "reclaimable")
}
_LISTED = named("Job", {**_JOB, **_IN_RANGE, "findings": [str]})
_DEVICE = {"from to": int, **fields_of(Gpu, "start", "end", "held_s", "observed_s", "energy_j")}
_REPORT = {
    **_JOB,
    "attempt": int,
    "attempts": [{"cluster state": TEXT, "start end": WHOLE}],
    "findings": [
        {"kind summary evidence advice": str, "severity": one_of(("problem", "advice", "note"))}
    ],
    "means": {
        "gpu_util sm_active tensor_active fp64_active dram_active": NUMBER,
        "pcie nvlink power power_limit slowed": NUMBER,
    },
    "devices": [{**_DEVICE, "kind": KIND, "gpu_hours coverage": float, "energy_kwh": NUMBER}],
    "hosts": [str],
    "host_use": [fields_of(HostUse)],
    "idle_stretches": [{"from to": int}],
    "xids": [{"time": int, "host uuid": TEXT, "xid": WHOLE}],
    "idle_step": WHOLE,
    "activity_bounds": nullable([float]),
    "remark": TEXT,
    "approximate": bool,
}

_LINES = (
    *("installed", "unavailable", "available", "unallocated", "allocated", "active", "idle"),
    *("unobserved", "unobserved_allocated", "unobserved_unallocated", "busy_unallocated"),
    *(f"{line}_by_{basis}" for basis in _BASES for line in ("active", "idle")),
)
_USAGE = {
    **{f"{line}_gpu_hours": NUMBER for line in _LINES},
    "coverage energy_kwh cost idle_cost": NUMBER,
    "basis": _BASIS,
    "uncounted_gpu_hours": NUMBER,
    "approximate": bool,
    **{f"{line}_gpus": NUMBER for line in AS_GPUS},
    **{f"{part}_of_{whole}": NUMBER for part, whole in SHARES},
    **{f"activity_by_{basis}": NUMBER for basis in _BASES},
}
_USAGE_BY_STEP = {**_USAGE, "steps?": {names: [shape] for names, shape in _USAGE.items()}}

_MONTH = {
    "ahead from to backtests": int,
    "mean": float,
    "interval": nullable([float]),
    "gpus": nullable([int]),
    "method": one_of(("trend", "last_month")),
    "trend_error last_month_error": NUMBER,
}
_PLAN = {
    "group model": TEXT,
    "installed?": WHOLE,  # of pools
    "gpu_hours": float,
    "jobs": {"total replayed never_started no_submit": int},
    "demand": {"mean median p95 peak running_mean": float, "running queued means peaks": [float]},
    "observed_wait_p95_s": NUMBER,
    "needed": nullable({"gpus nodes": int, "wait_p95_s allocated": float}),
    "reclaim": {"gpu_hours": NUMBER, "gpus saved_gpus": WHOLE, "unknown": float},
    "forecast": {"refused": TEXT, "months": [_MONTH]},
    "bound": by_name({"bound not_bound unknown": float}),
    "memory": {
        "median_gib p95_gib peak_gib": NUMBER,
        "unknown": float,
        "bins": [{"up_to_gib": NUMBER, "share": float}],
    },
    "candidates": [
        {
            "name": str,
            "ahead": int,
            "gpus nodes past_gpus": [int],
            "cost kw": nullable([float]),
            "fits too_large unknown": float,
        }
    ],
}

JOBS = EndpointSpec(
    "A page of job attempts",
    {"jobs": [_LISTED], "more current": bool},
    usual("from to tz where sort limit page"),
)
JOB = EndpointSpec(
    "How one job used its GPUs",
    _REPORT,
    usual("cluster attempt at tz", id=Parameter("The job's id or alias", required=True)),
)
HOLDS = EndpointSpec(
    "Which jobs held a host's GPUs, and when",
    {
        "holds": [
            {
                "kind": KIND,
                "gpu uuid parent cluster": TEXT,
                "job": str,
                "start from to": int,
                "share": float,
            }
        ],
        "jobs": [_LISTED],
        "truncated": bool,
    },
    usual("from to tz", host=Parameter("The host's name", required=True)),
)
USAGE = EndpointSpec(
    "Where the GPU-hours went",
    {
        "from to": int,
        "times": [int],
        "by": [str],
        "total": {**_USAGE_BY_STEP, "shares": dict.fromkeys(PARTS, NUMBER)},
        "rows": [{"labels": LABELS, "no_job": bool, **_USAGE_BY_STEP}],
        "waste": by_name([{"labels": LABELS, "idle_gpu_hours activity": float}]),
    },
    usual(
        "from to tz by where",
        step=Parameter("Whole hours, for each figure over time"),
        rate=Parameter("`PRICE` or `MODEL=PRICE` of a GPU-hour", [str]),
    ),
)
PLAN = EndpointSpec(
    "How many GPUs of what kind each group needs",
    {
        "from to step": WHOLE,
        "times": [int],
        "by": str,
        "wait_s node_gpus omitted unsized_jobs": int,
        "groups pools": [named("Plan", _PLAN)],
        "rules": by_name(str),
        "assumptions": [str],
        "current": bool,
    },
    usual(
        "from to tz where limit",
        by=Parameter("What to plan for. Default: account", one_of(GROUPINGS)),
        wait=Parameter("The longest wait of 95% of jobs. Default: 1h"),
        node_gpus=Parameter("GPUs in a node. Default: 8", int),
        ahead=Parameter("The most months ahead to size candidates for. Default: 12", int),
        candidate=Parameter("A GPU that might be bought, as a JSON object", [str]),
    ),
)
