"""Small tables of jobs, as the catalog would give them."""

import numpy as np

from fastcol_server.features.jobs.plan.endpoint import Request, make_plans
from fastcol_server.features.jobs.plan.sizing import Target
from fastcol_server.features.jobs.plan.workload import COLUMNS

HOUR = 3600


def job(submit, start, end, gpus=1, **fields):
    """Times are in hours. A job with any figure has enough telemetry, unless `idle_s` is None."""
    hours = {"submit": submit, "start": start, "end": end, "seen": fields.pop("seen", end)}
    hours["eligible"] = fields.pop("eligible", None)
    times = {name: None if at is None else at * HOUR for name, at in hours.items()}
    judged = {"idle_s": 0} if fields.keys() - {"account", "model"} else {}
    return {"account": "a", "model": "A100", "gpus": gpus, **times, **judged, **fields}


def plans(jobs, hours, wait_s=0, node_gpus=1, **options):
    """`hours` are the buckets' edges."""
    columns = {
        name: np.array(
            [j.get(name) for j in jobs], object if name in ("account", "model") else float
        )
        for name in ("account", *COLUMNS)
    }
    request = Request("account", Target(wait_s, node_gpus), **options)
    return make_plans(columns, np.array(hours) * HOUR, request)


def plan(*args, **options):
    [only] = plans(*args, **options)["groups"]
    return only
