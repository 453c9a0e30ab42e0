"""GPUs running and queued over time."""

from typing import Any

import numpy as np

from fastcol_server.core.query.buckets import Integers, seconds_within
from fastcol_server.core.query.readings import Floats
from fastcol_server.features.jobs.plan.workload import Workload, percentiles


def mean_gpus(starts: Floats, stops: Floats, gpus: Floats, edges: Integers) -> Floats:
    """The mean number of GPUs that the spans hold in each bucket."""
    seconds = seconds_within(starts, stops, np.zeros(len(gpus), np.int64), 1, edges, gpus)
    return _tidy(seconds[0] / np.diff(edges))


def demand(jobs: Workload, edges: Integers) -> dict[str, Any]:
    # The edges are steps of no height, so that no level lasts from one bucket into the next.
    times = np.concatenate([jobs.arrival, np.minimum(jobs.stop, jobs.end), edges])
    order = np.argsort(times, kind="stable")
    levels = np.concatenate([jobs.gpus, -jobs.gpus, np.zeros(len(edges))])[order].cumsum()
    times = times[order]
    lasting = np.flatnonzero(seconds := np.diff(times))
    times, levels, seconds = times[lasting], _tidy(levels[lasting]), seconds[lasting]
    median, p95 = percentiles(levels, seconds, (0.5, 0.95))
    running = mean_gpus(jobs.start, jobs.stop, jobs.gpus, edges)
    queued = mean_gpus(jobs.arrival, jobs.start, jobs.gpus, edges)
    return {
        "mean": float((levels * seconds).sum() / seconds.sum()),
        "median": median,
        "p95": p95,
        "peak": float(levels.max()),
        "running_mean": float(np.average(running, weights=np.diff(edges))),
        "running": running.tolist(),
        "queued": queued.tolist(),
        "means": _tidy(running + queued).tolist(),
        "peaks": np.maximum.reduceat(levels, np.searchsorted(times, edges[:-1])).tolist(),
    }


def _tidy(gpus: Floats) -> Floats:
    """Fractions that were added and taken away leave a residue."""
    return np.abs(gpus.round(6))
