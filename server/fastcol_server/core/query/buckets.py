"""Cuts a range of time into buckets."""

from datetime import date, datetime, tzinfo
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcol_server.core.storage.interface import SPAN, Spans

Integers = NDArray[np.int64]

DAY_S = 86_400
_ROUND_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY_S)


def automatic_step(length: int, points: int) -> int:
    least = -(-length // points)
    return next((step for step in _ROUND_STEPS if step >= least), least + -least % DAY_S)


def aligned_edges(start: int, end: int, step: int, zone: tzinfo) -> Integers:
    """Whole buckets that cover the range. Steps of days follow the zone's calendar, with weeks
    from Monday; others are multiples of the step since the epoch, which keeps them on the tiers."""
    if step % DAY_S:
        return np.arange(start - start % step, end + step, step, dtype=np.int64)
    days = step // DAY_S
    ordinal = datetime.fromtimestamp(start, zone).toordinal()
    ordinal -= (ordinal - 1) % days
    edges: list[int] = []
    while not edges or edges[-1] < end:
        day = date.fromordinal(ordinal)
        edges.append(int(datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()))
        ordinal += days
    return np.unique(edges)  # a zone may skip a whole day


def make_spans(entities: Integers, starts: ArrayLike, ends: ArrayLike, groups: ArrayLike) -> Spans:
    spans = np.empty(len(entities), SPAN)
    spans["entity"], spans["start"], spans["end"], spans["group"] = entities, starts, ends, groups
    return spans


def seconds_within(
    starts: NDArray[Any],
    ends: NDArray[Any],
    groups: Integers,
    group_count: int,
    edges: Integers,
    weights: NDArray[np.float64] | None = None,
) -> NDArray[np.float64]:
    """How many seconds the ranges of each group have in each bucket."""
    size = group_count * len(edges)
    slope, offset = np.zeros(size), np.zeros(size)
    weights = np.ones(len(starts)) if weights is None else weights
    elapsed = edges - edges[0]
    # The total up to a time is linear between the ranges' ends, so it is summed at those alone.
    for times, sign in ((starts, 1), (np.maximum(starts, ends), -1)):
        clipped = np.clip(times, edges[0], edges[-1]) - edges[0]
        places = groups * len(edges) + np.searchsorted(elapsed, clipped)
        slope += sign * np.bincount(places, weights, size)
        offset += sign * np.bincount(places, clipped * weights, size)
    shape = group_count, len(edges)
    totals: NDArray[np.float64] = slope.reshape(shape).cumsum(1) * elapsed
    totals -= offset.reshape(shape).cumsum(1)
    return np.diff(totals).round(4)  # weights leave a residue where nothing is held
