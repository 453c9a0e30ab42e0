"""Which whole periods of a query's range a cache can serve."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastcol_server.core.inventory.timeline import subtract
from fastcol_server.core.query.buckets import Integers
from fastcol_server.core.storage.interface import Range

BLOCK_S = 600


class Level(NamedTuple):
    length: int  # of a period
    cell: int  # the seconds that each of its aggregates stands for


Runs = dict[Level, list[Range]]  # of adjoining periods


def cover(
    edges: Integers, within: Range, excluded: Sequence[Range], levels: Iterable[Level]
) -> Runs:
    """Periods whose cells no edge cuts. Each level takes what the ones before it have left."""
    gaps = list(subtract(max(within[0], int(edges[0])), min(within[1], int(edges[-1])), excluded))
    runs: Runs = {}
    for level in levels:
        if found := [run for gap in gaps for run in _uncut(edges, gap, level)]:
            runs[level] = found
            gaps = [part for gap in gaps for part in subtract(*gap, found)]
    return runs


def _uncut(edges: Integers, gap: Range, level: Level) -> Iterable[Range]:
    length = level.length
    start, end = gap[0] + -gap[0] % length, gap[1] - gap[1] % length
    if start >= end:
        return ()
    inner = edges[edges.searchsorted(start) : edges.searchsorted(end)]
    cut = {*(inner[inner % level.cell != 0] // length * length).tolist()}
    return subtract(start, end, ((time, time + length) for time in cut))


def starts_of(runs: Iterable[Range], length: int) -> Integers:
    return np.concatenate([np.arange(start, end, length) for start, end in runs])


def joined(starts: Iterable[int], length: int, most: int) -> list[Range]:
    """Rising starts of periods as runs of at most so many."""
    runs: list[Range] = []
    for start in starts:
        if runs and runs[-1][1] == start and start - runs[-1][0] < most * length:
            runs[-1] = runs[-1][0], start + length
        else:
            runs.append((start, start + length))
    return runs
