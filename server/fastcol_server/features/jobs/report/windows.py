"""What a job's means hide, and its 30 s windows show: idle stretches and bursts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol.metrics import WINDOW_S
from fastcol_server.core.query.buckets import Integers, seconds_within
from fastcol_server.core.query.readings import (
    COVERAGE_MIN,
    Floats,
    Readings,
    has_activity,
    is_stuck,
    metric_ids,
)
from fastcol_server.core.storage.interface import Range, Spans, StoreReader
from fastcol_server.core.util import deadline

IDLE_PERCENT = 1.0  # a GPU whose mean activity is under this does nothing
STRETCH_MIN_S = 300
WINDOWS_READ_MAX = 100_000  # at a time
SLICES = ((1, 1), (2, 2), (3, 4))  # compute in sevenths and memory in eighths of the GPU
_METRICS = ("sm_active", "gpu_util")


class Windows(NamedTuple):
    idle_stretches: list[Range]
    step: int  # to which their ends are known
    slowdowns: list[float]  # for each of SLICES, the most by which its run time would be multiplied


NO_WINDOWS = Windows([], WINDOW_S, [])


def read_windows(store: StoreReader, spans: Spans, activities: Floats) -> Windows:
    """`activities` has the mean of each of the spans' groups.

    Of a large job, the busiest GPUs are read throughout, and the others only where those rest.
    """
    start, end = int(spans["start"].min()), int(spans["end"].max())
    edges = np.arange(start + -start % WINDOW_S, end + 1, WINDOW_S)
    if len(edges) < 2:
        return NO_WINDOWS
    ranked = np.argsort(-np.nan_to_num(activities, nan=-1), kind="stable")
    count = min(len(ranked), max(1, WINDOWS_READ_MAX // len(edges)))
    busiest = spans[np.isin(spans["group"], ranked[:count])]
    busiest["group"] = np.argsort(ranked)[busiest["group"]]
    together = spans.copy()
    together["group"] = 0
    held = seconds_within(spans["start"], spans["end"], together["group"], 1, edges)[0]

    idle, step = np.zeros(len(held), bool), WINDOW_S
    seen, longer = np.zeros(count), np.zeros((len(SLICES), count))
    for part, readings in _read(store, busiest, count, edges, 0, len(held)):
        idle[part] = _is_idle(readings, held[part], count == len(ranked))
        step = max(step, int(readings.prorated().max()))
        seconds, extra = _extra_time(readings)
        seen, longer = seen + seconds.sum(1), longer + (seconds * extra).sum(2)
    for first, last in _runs(idle) if count < len(ranked) else ():
        for part, readings in _read(store, together, 1, edges, first, last):
            idle[part] = _is_idle(readings, held[part], True)
    slowdowns = (1 + longer / seen.clip(1)).max(1).tolist() if seen.any() else []
    return Windows([(int(edges[a]), int(edges[b])) for a, b in _runs(idle)], step, slowdowns)


def _read(
    store: StoreReader, spans: Spans, groups: int, edges: Integers, first: int, last: int
) -> Iterator[tuple[slice, Readings]]:
    for a in range(first, last, WINDOWS_READ_MAX):
        deadline.check()
        b = min(last, a + WINDOWS_READ_MAX)
        read = store.read(spans, groups, metric_ids(_METRICS), edges[a : b + 1])
        yield slice(a, b), Readings(_METRICS, read)


def _runs(flags: NDArray[np.bool_]) -> list[Range]:
    runs = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [(a, b) for a, b in runs if (b - a) * WINDOW_S >= STRETCH_MIN_S]


def _is_idle(readings: Readings, held: Floats, has_all: bool) -> NDArray[np.bool_]:
    """When the GPUs together did under a trifle of one's work. Of only some: when they may have."""
    sm_s, util_s = (readings.seconds(name).sum(0) for name in _METRICS)
    sm, util = (readings.total(name).sum(0) / WINDOW_S for name in _METRICS)
    by_sm = has_activity(sm_s, util_s)
    is_covered = np.where(by_sm, sm_s, util_s) >= COVERAGE_MIN * held * has_all
    # Idle GPUs read a hair above zero, which must not add up to work in a large job.
    is_quiet = np.where(by_sm, sm, util) < IDLE_PERCENT + 0.02 * held / WINDOW_S
    idle: NDArray[np.bool_] = (held > 0) & is_covered & is_quiet & (util < 50)
    return idle


def _extra_time(readings: Readings) -> tuple[Floats, Floats]:
    """Each window's seconds, and for each slice the share by which they would grow at most."""
    util, sm = readings.mean("gpu_util"), readings.mean("sm_active")
    overall = (readings.total(n).sum(1) / readings.seconds(n).sum(1).clip(1) for n in _METRICS)
    by_sm = np.isfinite(sm) & ~is_stuck(*overall)[:, None]
    seconds = np.where(by_sm, readings.seconds("sm_active"), readings.seconds("gpu_util"))
    # Without SM activity, a kernel is taken to fill the GPU while it runs.
    mean = np.nan_to_num(np.where(by_sm, sm, util))
    low, high = (np.where(by_sm, readings.known("sm_active", end), mean) for end in ("low", "high"))
    in_kernels = np.where(util > mean, 100 * mean / np.fmax(util, 1e-9), 100 * (util > 0))
    capacities = np.array([100 * compute / 7 for compute, _ in SLICES])[:, None, None]
    by_extremes = _worst_case(mean, low, high, capacities)
    by_kernels = _worst_case(mean, np.zeros_like(mean), in_kernels, capacities)
    return seconds, np.maximum(by_extremes, by_kernels)


def _worst_case(mean: Floats, low: Floats, high: Floats, capacity: Floats) -> Floats:
    """The worst case for a load of that mean: it is always at one of its two extremes."""
    at_high = np.where(high > low, (mean - low) / np.fmax(high - low, 1e-9), 1).clip(0, 1)
    over_low, over_high = ((level / capacity - 1).clip(0) for level in (low, high))
    extra: Floats = at_high * over_high + (1 - at_high) * over_low
    return extra
