"""Finds when a job ran slower than it usually did."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastcol.metrics import WINDOW_S
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import Integers
from fastcol_server.core.query.readings import COVERAGE_MIN, Floats, Readings, is_stuck
from fastcol_server.core.storage.interface import Range
from fastcol_server.features.diagnosis.context import JobContext

BASES = ("nccl_ops", "sm_active", "power", "gpu_util")  # the nearest to progress comes first
GPUS_SAMPLED = 32  # all ranks of a synchronous job slow together
BUCKETS_MAX = 2880
LOSS_MIN = 0.07
ERRATIC_STEPS = 6  # are taken as one, where the throughput jumps from each to the next
BURSTY = 0.3  # the most that a loss by the median may exceed the one by the mean
SLOW_FOR_S = 150  # what is shorter is taken for a checkpoint
STRETCH_S = 1800  # how much of a slow stretch, and of the time beside it, is compared
MARGIN_S = 60  # a cause may show a little before its effect
PAUSE_MAX_S = 900
IDLE_PERCENT = 5


class Slowdown(NamedTuple):
    start: int
    end: int
    loss: float  # the share of its usual throughput
    usual: Range | None  # a good stretch beside it
    excuse: str | None  # where healthy jobs do the same


class Throughput(NamedTuple):
    basis: str
    step: int
    working: Range | None  # without the idle time at its start; None if it was idle throughout
    slowdowns: list[Slowdown]


def edges_over(start: int, end: int, buckets: int, grain: int = WINDOW_S) -> Integers:
    """Whole rollups, which are the cheapest to read."""
    step = -((start - end) // (buckets * grain)) * grain
    step += -step % HOUR_S if step > HOUR_S / 2 else 0
    return np.arange(start - start % step, end + step, step)


def sampled(context: JobContext) -> list[int]:
    places = np.linspace(0, len(context.gpus) - 1, min(GPUS_SAMPLED, len(context.gpus)))
    return [context.entities[round(place)] for place in places]


def find_throughput(context: JobContext, start: int, end: int) -> Throughput | None:
    """None where no metric covers enough."""
    groups = [[entity] for entity in sampled(context)]
    edges = edges_over(start, end, BUCKETS_MAX)
    readings = context.follow(groups, BASES, edges)
    if (readings.prorated() == HOUR_S).any():
        edges = edges_over(start, end, BUCKETS_MAX, HOUR_S)
        readings = context.follow(groups, BASES, edges)
    with np.errstate(divide="ignore", invalid="ignore"):
        return _throughput(context, readings, edges.clip(start, end), int(edges[1] - edges[0]))


def quantile(values: Floats, share: float) -> Any:
    """Along the last axis, of what is known; the lower of two, and NaN where nothing is."""
    known = np.isfinite(values)
    ordered = np.sort(np.where(known, values, np.nan))
    places = (share * (known.sum(-1, keepdims=True) - 1)).astype(np.int64).clip(0)
    if not ordered.shape[-1]:
        return np.full(ordered.shape[:-1], np.nan)
    return np.take_along_axis(ordered, places, -1)[..., 0]


def _throughput(
    context: JobContext, readings: Readings, edges: Integers, step: int
) -> Throughput | None:
    means = {name: readings.mean(name) for name in BASES}
    means["sm_active"][is_stuck(means["sm_active"], means["gpu_util"])] = np.nan
    if not (basis := _basis(means, step)):
        return None
    activity = np.fmax(means["gpu_util"], means["sm_active"])
    used = ~(np.fmax.reduce(activity, 1) < IDLE_PERCENT)
    values, is_idle = means[basis][used], np.fmax.reduce(activity, 0) < IDLE_PERCENT
    if not len(working := np.flatnonzero(~is_idle & np.isfinite(values).any(0))):
        return Throughput(basis, step, None, [])
    values, edges = values[:, working[0] :], edges[working[0] :]
    relative = values / (np.nansum(values, 1) / np.isfinite(values).sum(1))[:, None]
    throughput = np.where(np.isfinite(relative).mean(0) >= 0.5, quantile(relative.T, 0.5), np.nan)
    if (
        step * ERRATIC_STEPS < HOUR_S
        and len(throughput) >= 15 * ERRATIC_STEPS
        and _is_erratic(throughput)
    ):
        firsts, step = np.arange(0, len(throughput), ERRATIC_STEPS), step * ERRATIC_STEPS
        throughput = np.array([_mean(part) for part in np.split(throughput, firsts[1:])])
        edges = np.append(edges[firsts], edges[-1])
    return Throughput(
        basis, step, (int(edges[0]), int(edges[-1])), _slowdowns(context, throughput, edges, step)
    )


def _is_erratic(throughput: Floats) -> bool:
    """`throughput` has a mean of about 1."""
    return bool(quantile(np.abs(np.diff(throughput)), 0.5) > 0.15)


def _basis(means: Mapping[str, Floats], step: int) -> str | None:
    """The first that has no hole to hide a slowdown in: a job that hangs logs no collectives."""
    counts = {name: np.isfinite(values).sum(0) for name, values in means.items()}
    most = np.max(list(counts.values()), axis=0)

    def is_whole(name: str) -> bool:
        lacking = np.cumsum(2 * counts[name] < most)[int((counts[name] > 0).argmax()) :]
        hole = -(-SLOW_FOR_S // step)
        return not (lacking[hole:] - lacking[:-hole] == hole).any()

    usable = [name for name in BASES if counts[name].sum() >= max(1, COVERAGE_MIN * most.sum())]
    moving = [name for name in usable if (means[name] > 0).any()] or usable
    return next(filter(is_whole, moving), moving[0] if moving else None)


def _slowdowns(
    context: JobContext, throughput: Floats, edges: Integers, step: int
) -> list[Slowdown]:
    # A checkpoint must not fill most of the steps, however long they are; an hour hides it.
    steps = SLOW_FOR_S // WINDOW_S if step < HOUR_S else 1
    reach = min(steps - 1, len(throughput) - 1)
    # Of two middles the higher is taken, so that a gap in the data makes no pause longer.
    smooth = -quantile(
        sliding_window_view(np.pad(-throughput, reach, "reflect"), 2 * reach + 1), 0.5
    )
    # A job that has been slow for nearly all its time may still have begun well.
    best = np.fmax(-quantile(-smooth, 0.1), quantile(smooth[: 600 // step + 1], 0.25))
    usual = quantile(smooth[smooth >= best * (1 - LOSS_MIN)], 0.5)
    jitter = np.nan_to_num(quantile(np.abs(np.diff(throughput)), 0.5) / usual)
    slow = smooth < usual * (1 - max(LOSS_MIN, 2 * jitter))
    stretches = np.flatnonzero(np.diff(slow, prepend=False, append=False)).reshape(-1, 2).tolist()
    runs, known, overall = [], np.isfinite(throughput), _mean(throughput[~slow])
    for a, b in (_trimmed(throughput / usual, a, b, reach) for a, b in stretches):
        loss, seen_s = 1 - quantile(throughput[a:b], 0.5) / usual, np.diff(edges)[a:b] @ known[a:b]
        # Work that comes in bursts has a low median where its mean is as ever.
        is_bursty = loss - (1 - _mean(throughput[a:b]) / overall) > BURSTY
        if seen_s >= steps * step and loss >= LOSS_MIN and not is_bursty:
            runs.append((int(edges[a]), int(edges[b]), float(loss)))
    pauses = [run for run in runs if run[2] >= 0.5 and run[1] - run[0] <= PAUSE_MAX_S]
    apart = np.diff([run[0] for run in pauses])
    if len(apart) < 2 or np.median(np.abs(apart / np.median(apart) - 1)) > 0.15:
        pauses = []
    bounds = [int(edges[0]), *(time for run in runs for time in run[:2]), int(edges[-1])]
    attempt, found = context.job.attempt, []
    for number, (start, end, loss) in enumerate(runs):
        excuse, is_brief = None, end - start <= max(PAUSE_MAX_S, step)
        if (start, end, loss) in pauses:
            excuse = f"it paused {len(pauses)} times at even intervals, as for checkpoints"
        elif start == edges[0] and is_brief:
            excuse = "it was slower while it started"
        elif end == attempt.end and attempt.state == "COMPLETED" and is_brief:
            excuse = "it was slower while it finished"
        beside = _beside(bounds[2 * number], start, end, bounds[2 * number + 3], step)
        found.append(Slowdown(start, end, loss, beside, excuse))
    return found


def _mean(values: Floats) -> Any:
    return np.nansum(values) / np.isfinite(values).sum()


def _trimmed(throughput: Floats, first: int, last: int, reach: int) -> tuple[int, int]:
    """Smoothing joins a checkpoint to a slowdown that is near it."""
    good = np.flatnonzero(throughput[first:last] > (3 + quantile(throughput[first:last], 0.5)) / 4)
    inward = min(2 * reach, (last - first) // 3)
    early, late = good[good < inward], good[good >= last - first - inward]
    return first + int(early.max(initial=-1)) + 1, first + int(late.min(initial=last - first))


def _beside(since: int, start: int, end: int, until: int, step: int) -> Range | None:
    length = max(STRETCH_S, 2 * step)
    before = max(since, start - MARGIN_S - length), start - MARGIN_S
    after = end + MARGIN_S, min(until, end + MARGIN_S + length)
    return next((one for one in (before, after) if one[1] - one[0] >= MARGIN_S), None)
