"""Decides how long each row stands for, and where a log has real gaps.

Every decision looks only a few rows ahead, so a log that has grown keeps its earlier answers.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastcol import limits
from fastcol_server.core.importer.files.numbers import Floats, Ints
from fastcol_server.core.importer.files.staging import Seconds

AHEAD = 15  # steps that make the cadence at a row
LATE = 1.9  # a step of this many cadences has lost a row
RUN_ROWS = 4096


class Run(NamedTuple):
    """Rows that follow one another without a gap."""

    start: int
    interval: int
    seconds: Ints
    values: Floats


class Cadence(NamedTuple):
    fixed_s: float | None  # as --interval gives it
    whole_seconds: bool  # the log's times have no fractions
    damaged: Collection[int]  # seconds after which a line could not be read

    def runs(self, chunks: Iterable[Seconds]) -> Iterator[Run]:
        held: Seconds | None = None
        interval = nominal(self.fixed_s) if self.fixed_s else 0
        for chunk in chunks:
            if held:
                chunk = Seconds(*map(np.concatenate, zip(held, chunk, strict=True)))
            ready = len(chunk.first) - AHEAD - 1
            if ready > RUN_ROWS // 4:
                intervals, seconds = self._plan(chunk, interval)
                yield from _cut(chunk, intervals[:ready], seconds[:ready])
                interval = int(intervals[ready - 1])
                chunk = Seconds(*(part[ready:] for part in chunk))
            held = chunk
        if held:
            yield from _cut(held, *self._plan(held, interval))

    def _plan(self, rows: Seconds, interval: int) -> tuple[Ints, Ints]:
        """Each row's nominal interval, and the seconds that it covers."""
        steps = np.diff(rows.first)
        if not len(steps):
            return np.array([interval or 1]), np.array([interval or 1])
        padded = np.pad(steps, (0, AHEAD - 1), "symmetric")
        usual = np.sort(sliding_window_view(padded, AHEAD), axis=1)[:, AHEAD // 2]
        if not interval:
            interval = nominal(np.sort(steps[:AHEAD])[(min(AHEAD, len(steps)) - 1) // 2])
        intervals = np.full(len(rows.first), interval)
        at = 0
        # A change needs rows after it to bear it out. Faster rows fit in the old interval, and the
        # store keeps one interval to a window, so only a much faster cadence is worth a change.
        lasting = max(len(steps) - AHEAD // 3, 0)
        both = np.sort([steps[:lasting], usual[:lasting]], axis=0).clip(1, limits.INTERVAL_S)
        while not self.fixed_s:
            changed = (both[0, at:] >= LATE * interval) | (both[1, at:] * 4 < interval)
            changed &= usual[at:lasting] < LATE * limits.INTERVAL_S  # else they are lone readings
            if not changed.any():
                break
            at += int(np.argmax(changed))
            intervals[at:] = interval = nominal(usual[at])
            at += 1

        whole = np.diff(np.floor(rows.first)).astype(np.int64)
        own = intervals[:-1]
        on_time = rows.first[1:] - rows.last[:-1] < LATE * np.maximum(own, usual)
        if self.whole_seconds:
            # A cadence just over a second skips one now and then, though no row is lost.
            for row in np.flatnonzero((whole == 2) & ~on_time):
                second = int(rows.first[row])
                on_time[row] = second not in self.damaged and second + 1 not in self.damaged
        joined = (whole <= own) | (on_time & (whole <= 2 * own))
        return intervals, np.r_[np.where(joined, whole, own), intervals[-1]]


def nominal(cadence_s: float) -> int:
    # A row may cover two intervals at most, which leaves 1.4 s no room for jitter in 1.
    seconds = round(cadence_s) if cadence_s > 2 else math.ceil(cadence_s - 0.25)
    return min(max(int(seconds), 1), limits.INTERVAL_S)


def _cut(rows: Seconds, intervals: Ints, seconds: Ints) -> Iterator[Run]:
    starts = np.floor(rows.first[: len(seconds)]).astype(np.int64)
    breaks = (np.diff(starts) != seconds[:-1]) | (np.diff(intervals) != 0)
    for begin, end in pairwise(np.flatnonzero(np.r_[True, breaks, True]).tolist()):
        for at in range(begin, end, RUN_ROWS):
            part = slice(at, min(at + RUN_ROWS, end))
            yield Run(int(starts[at]), int(intervals[at]), seconds[part], rows.values[part])
