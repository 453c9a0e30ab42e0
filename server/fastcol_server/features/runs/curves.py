"""Reads runs' metrics: in buckets for charts, or step by step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcol_server.core.inventory.timeline import subtract
from fastcol_server.core.query.endpoints import Json
from fastcol_server.features.runs.tables import points as run_points
from fastcol_server.features.runs.tables.points import CELL, POINT, Cells, Damaged, Integers, Points
from fastcol_server.features.runs.tables.series import Block, RunSeries, Series


class Part(NamedTuple):
    """A range of steps, half-open, in which one attempt's series counts."""

    series: int
    start: int
    end: int


def current_parts(attempts: Sequence[Series], start: int = 0, end: int = 2**62) -> list[Part]:
    """A later attempt replaces the earlier ones over the steps that it has gone through again."""
    parts: list[Part] = []
    for one in reversed(attempts):
        left = max(one.first, start), min(one.last + 1, end)
        if left[0] < left[1]:
            taken = sorted(part[1:] for part in parts)
            parts += (Part(one.number, *free) for free in subtract(*left, taken))
    return sorted(parts, key=lambda part: part.start)


def step_width(start: int, end: int, points: int) -> int:
    """A power of two, so that the blocks' digests fit."""
    return 1 << (max(1, -(-(end - start) // points)) - 1).bit_length()


def by_step(store: RunSeries, parts: Sequence[Part], width: int) -> Json:
    read = [_cells_of(store, part, width) for part in parts]
    cells = np.concatenate([np.empty(0, CELL), *(cells for cells, _ in read)])
    buckets, cells = run_points.pooled(cells, cells["step"] // width)
    return _columns(buckets * width, cells, any(damaged for _, damaged in read))


def _cells_of(store: RunSeries, part: Part, width: int) -> tuple[Cells, bool]:
    def serves(block: Block, steps: int, _: float) -> bool:
        return part.start <= block.first and block.last < part.end and steps <= width

    blocks = store.blocks(part.series, part.start, part.end - 1)
    return store.cells(blocks, serves, lambda points: _within(points, part))


def _within(points: Points, part: Part) -> Points:
    first, last = points["step"].searchsorted([part.start, part.end])
    return points[first:last]


def by_time(store: RunSeries, attempts: Sequence[Series], edges: Integers, origin: float) -> Json:
    """Every attempt counts, as each did take place. `edges` are seconds from `origin`."""
    start, end, width = origin + edges[0], origin + edges[-1], int(edges[1] - edges[0])
    every = (block for one in attempts for block in store.blocks(one.number))
    blocks = [block for block in every if block.end >= start and block.start < end]
    cells, damaged = store.cells(blocks, lambda _, __, cell_s: 2 * cell_s <= width, lambda all: all)
    cells = cells[(cells["time"] >= start) & (cells["time"] < end)]
    places = edges.searchsorted(cells["time"] - origin, "right").clip(1, len(edges) - 1) - 1
    buckets, cells = run_points.pooled(cells, places)
    return _columns(edges[buckets], cells, damaged)


def _columns(x: Integers, cells: Cells, damaged: bool) -> Json:
    """For orjson, which writes what is not finite as null."""
    with np.errstate(all="ignore"):
        mean = cells["total"] / cells["steps"]
    named = {"step": "step", "time": "time", "min": "low", "max": "high"}
    named |= {name: name for name in ("steps", "not_finite")}
    return {
        "x": x,
        "mean": mean,
        **{name: np.ascontiguousarray(cells[field]) for name, field in named.items()},
        "outlier": [None if rank < 0 else rank for rank in cells["rank"].tolist()],
        "not_finite_steps": int(cells["not_finite"].sum()),
        "damaged": damaged,
    }


def progress(store: RunSeries, series: Series) -> tuple[int, float]:
    """The steps from its first point to its last, and the seconds that those took."""
    blocks = store.blocks(series.number)
    if not blocks:
        return 0, 0
    seconds = max(block.end for block in blocks) - min(block.start for block in blocks)
    return blocks[-1].last - blocks[0].first, seconds


def first_points(store: RunSeries, parts: Sequence[Part], most: int) -> tuple[Points, bool]:
    """Also whether damage has left a gap in them."""
    found, damaged = [np.empty(0, POINT)], False
    blocks = ((p, one) for p in parts for one in store.blocks(p.series, p.start, p.end - 1))
    for part, block in blocks:
        if sum(map(len, found)) >= most:
            break
        try:
            found.append(_within(store.points(block), part))
        except Damaged:
            damaged = True
    return np.concatenate(found)[:most], damaged
