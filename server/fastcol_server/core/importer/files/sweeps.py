"""Tells GPUs apart in a log that does not name them.

nvidia-smi prints its GPUs in order, moments apart, and then sleeps: one sweep.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastcol.errors import BadInput
from fastcol_server.core.importer.files.numbers import Floats, Ints

MOST_GPUS = 32
SLOWEST_GPU_S = 0.4  # rows further apart than this are not one sweep
UNKNOWN = -1
_ASK_FOR_COUNT = (
    "the rows name no GPU (no index or uuid column), and {}. Give the number of GPUs with --gpus N"
)


class Sweep(NamedTuple):
    gpus: int
    pause_s: float | None = None  # a longer step starts a sweep; None where only counting tells


def find_sweep(times: Floats | None, values: Floats, gpus: int | None) -> Sweep:
    """From a log's first rows. Raises where both one GPU and several would fit them."""
    if gpus == 1 or len(values) == 1:
        return Sweep(gpus or 1)
    steps = np.abs(np.diff(times)) if times is not None else None
    counts = [gpus] if gpus else range(2, MOST_GPUS + 1)
    found = (_by_pauses(steps, count) for count in counts if steps is not None)
    sweep = next(filter(None, found), None)
    if gpus:
        return sweep or Sweep(gpus)
    period = _period(values)
    if times is None or steps is None:
        if period not in (None, 1):
            raise BadInput(_ASK_FOR_COUNT.format(f"their values repeat every {period} rows"))
        return Sweep(1)
    if not (times % 1).any() and (steps == 0).mean() > 0.2:
        # In whole seconds, ten GPUs look just like ten readings of one.
        if sweep and sweep.gpus == period:
            return sweep
        if period == 1 and (not sweep or len(values) >= 10 * sweep.gpus):
            return Sweep(1)
        raise BadInput(_ASK_FOR_COUNT.format("several share each second"))
    if sweep:
        return sweep
    quick, usual, slow = np.quantile(steps, (0.25, 0.5, 0.98))
    if quick > SLOWEST_GPU_S:
        return Sweep(1)
    in_bursts = quick * 5 < max(steps.mean(), 0.005) and (quick * 5 < slow or usual < 0.002)
    one_sweep = len(values) <= 16 and steps.max() < 0.05
    # A load may be periodic too, but evenly spaced rows this far apart have a sleep between them.
    taking_turns = period not in (None, 1) and usual < 0.04
    if one_sweep or taking_turns or (in_bursts and (period != 1 or quick < 0.005)):
        raise BadInput(_ASK_FOR_COUNT.format("their times do not show how many there are"))
    return Sweep(1)


def _by_pauses(steps: Floats, gpus: int) -> Sweep | None:
    pauses = len(steps) // gpus
    if not pauses:
        return None
    longest = np.sort(steps)[::-1]
    between = longest[pauses // 2]
    within = max(longest[min(pauses + pauses // 2, len(steps) - 1)], 0.001)
    if between < 2 * within or within > (SLOWEST_GPU_S if pauses > 2 else 0.05):
        return None
    pause_s = float(between + within) / 2 * 0.9
    sizes = np.diff(np.flatnonzero(np.r_[True, steps > pause_s, True]))
    if len(sizes) > 2 and sizes[-1] < gpus:
        sizes = sizes[:-1]  # the sample, or the log, may end within a sweep
    return Sweep(gpus, pause_s) if (sizes == gpus).mean() >= 0.65 else None


def _period(values: Floats) -> int | None:
    """How many rows apart readings are most alike; None if the values do not say."""
    lags = range(1, min(MOST_GPUS, len(values) // 2) + 1)
    changes = np.array([np.nan_to_num(np.abs(values[n:] - values[:-n])).mean(axis=0) for n in lags])
    if len(lags) < 2 or not changes[0].any():
        return None
    varying = changes[0] > 0
    unlike = (changes[:, varying] / changes[0, varying]).mean(axis=1)
    if unlike.min() < 0.5:
        return int(np.argmax(unlike <= max(unlike.min() * 1.5, 0.05))) + 1
    return 1 if unlike[1:].min() > 1.1 else None


def number_gpus(sweep: Sweep, times: Floats, places: Ints, final: bool) -> Ints:
    """An index for each row but those at the end whose sweep may go on in the next block.

    `places` counts the log's rows, unreadable ones too.
    """
    if sweep.pause_s is None:
        return places % sweep.gpus
    index = np.full(len(times), UNKNOWN)
    edges = np.flatnonzero(np.r_[True, np.abs(np.diff(times)) > sweep.pause_s, True]).tolist()
    place = places.tolist()
    begin = 0  # of the rows that make no whole sweep yet
    for start, end in pairwise(edges):
        if end == len(times) and not final and end - begin < 100 * sweep.gpus:
            return index[:begin]
        # A slow answer splits a sweep in two; pieces that add up to too much are not one.
        too_much = place[end - 1] - place[begin] >= sweep.gpus and (end - begin) % sweep.gpus
        if too_much or (end - start) % sweep.gpus == 0:
            begin = start
        span = place[end - 1] - place[begin] + 1
        in_step = begin == 0 or index[begin - 1] == sweep.gpus - 1
        cut_short = final and end == len(times) and span < sweep.gpus and in_step
        if (end - begin) % sweep.gpus == 0:
            index[begin:end] = np.arange(end - begin) % sweep.gpus
        elif span == sweep.gpus or cut_short:
            index[begin:end] = places[begin:end] - place[begin]
        else:
            continue
        begin = end
    return index
