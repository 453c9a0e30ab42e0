"""A run's metric as arrays: how workers' values merge, and how they are packed and summed up."""

from typing import Any

import lz4.block
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

Points = NDArray[np.void]
Cells = NDArray[np.void]
Integers = NDArray[np.int64]

# One step. NaN counts as the highest value, so `low` is NaN only where all values are.
POINT = np.dtype(
    [
        *((name, "<i8") for name in ("step", "time_ms", "count", "low_rank", "high_rank")),
        *((name, "<f8") for name in ("total", "low", "high")),
    ]
)
# Some steps together. `total`, `low` and `high` are of the `steps` whose mean is finite, and
# `rank` is the outlier of the step with the widest `gap` between an outlier and the mean.
CELL = np.dtype(
    [
        ("step", "<i8"),
        *((name, "<f8") for name in ("time", "total", "low", "high")),
        *((name, "<i4") for name in ("steps", "not_finite", "rank")),
        ("gap", "<f4"),
    ]
)
_NO_RANK = 2**31 - 1
_CHECKSUM_BYTES = 8


class Damaged(Exception):
    pass


def single(steps: Any, times: Any, values: Any, ranks: Any) -> Points:
    points = np.empty(len(steps), POINT)
    points["step"], points["time_ms"], points["count"] = steps, np.round(times * 1000), 1
    points["low_rank"] = points["high_rank"] = ranks
    points["total"] = points["low"] = points["high"] = values
    return points


def merged(points: Points) -> Points:
    """One point for each step, in order. Of ranks with equal values, the lowest is kept."""
    if (np.diff(points["step"]) > 0).all():
        return points
    points = points[np.argsort(points["step"], kind="stable")]
    is_first = np.diff(points["step"], prepend=-1) != 0
    firsts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    result: Points = points[firsts]
    ways = {"time_ms": np.maximum, "count": np.add, "total": np.add}
    with np.errstate(all="ignore"):
        for name, way in (*ways.items(), ("low", np.fmin), ("high", np.maximum)):
            result[name] = way.reduceat(points[name], firsts)
    for end in ("low", "high"):
        own, extreme = points[end], result[end][group]
        ranks = np.where(
            (own == extreme) | (np.isnan(own) & np.isnan(extreme)), points[f"{end}_rank"], _NO_RANK
        )
        result[f"{end}_rank"] = np.minimum.reduceat(ranks, firsts)
    return result


def means(points: Points) -> NDArray[np.float64]:
    """Where all workers agree, that very value: a sum and a division would round it."""
    low, high = points["low"], points["high"]
    with np.errstate(all="ignore"):
        return np.where(low == high, low, points["total"] / points["count"])


def outliers(points: Points) -> tuple[Integers, NDArray[np.float64]]:
    """The rank farthest from the mean, or -1 where all agree, and how far. A tie goes to the
    highest value, and one that is not finite is farthest."""
    low, high, mean = points["low"], points["high"], means(points)
    with np.errstate(all="ignore"):
        below, above = mean - low, high - mean
        is_low = (points["count"] > 2) & (below > above * (1 + 1e-9))
        is_low |= (low == -np.inf) & np.isfinite(high)
        gaps = np.nan_to_num(np.where(is_low, below, above), nan=np.inf, posinf=np.inf)
    agree = (low == high) | np.isnan(low)
    ranks = np.where(is_low, points["low_rank"], points["high_rank"])
    return np.where(agree, -1, ranks), np.where(agree, 0, gaps)


def as_cells(points: Points) -> Cells:
    cells, mean = np.empty(len(points), CELL), means(points)
    finite = np.isfinite(mean)
    cells["step"], cells["time"] = points["step"], points["time_ms"] / 1000
    cells["steps"], cells["not_finite"] = finite, ~finite
    cells["total"] = np.where(finite, mean, 0)
    cells["low"] = np.where(finite, points["low"], np.inf)
    cells["high"] = np.where(finite, points["high"], -np.inf)
    with np.errstate(over="ignore"):
        cells["rank"], cells["gap"] = outliers(points)
    return cells


def pooled(cells: Cells, buckets: Integers) -> tuple[Integers, Cells]:
    """The buckets that have any, in order, and a cell for each."""
    if not len(cells):
        return buckets, cells
    if (np.diff(buckets) < 0).any():
        order = np.argsort(buckets, kind="stable")
        cells, buckets = cells[order], buckets[order]
    is_first = np.diff(buckets, prepend=buckets[0] - 1) != 0
    firsts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    result = np.empty(len(firsts), CELL)
    ways: dict[str, Any] = {"step": np.minimum, "low": np.minimum, "high": np.maximum}
    ways |= {"gap": np.maximum, "total": np.add, "steps": np.add, "not_finite": np.add}
    with np.errstate(all="ignore"):
        for name, way in ways.items():
            result[name] = way.reduceat(cells[name], firsts)
    weights, origin = cells["steps"] + cells["not_finite"], cells["time"][firsts]
    since = np.add.reduceat((cells["time"] - origin[group]) * weights, firsts)
    result["time"] = origin + since / (result["steps"] + result["not_finite"])
    is_widest = (cells["gap"] == result["gap"][group]) & (cells["rank"] >= 0)
    ranks = np.minimum.reduceat(np.where(is_widest, cells["rank"], _NO_RANK), firsts)
    result["rank"] = np.where(ranks == _NO_RANK, -1, ranks)
    return buckets[firsts], result


def digest(points: Points, cells: Cells, shift: int) -> tuple[float, bytes]:
    """A block in cells of 2**shift steps, and the longest one's seconds. They begin at multiples
    of their width, so they fit whole into any wider bucket."""
    firsts = np.flatnonzero(np.diff(points["step"] >> shift, prepend=-1))
    times = points["time_ms"]
    longest = (np.maximum.reduceat(times, firsts) - np.minimum.reduceat(times, firsts)).max()
    return int(longest) / 1000, sealed(pooled(cells, cells["step"] >> shift)[1].tobytes())


def pack(points: Points) -> bytes:
    """Differences make most bytes zero, and like bytes are put side by side."""
    columns = points.view("<i8").reshape(-1, 8).T.copy()
    columns[[5, 7]] ^= columns[6]
    columns[:2] = np.diff(columns[:2], prepend=0)
    planes = columns.view(np.uint8).reshape(8, -1, 8).transpose(0, 2, 1)
    return sealed(lz4.block.compress(planes.tobytes()))


def unpack(data: bytes) -> Points:
    planes = np.frombuffer(lz4.block.decompress(opened(data)), np.uint8).reshape(8, 8, -1)
    columns = planes.transpose(0, 2, 1).copy().view("<i8").reshape(8, -1)
    columns[:2] = columns[:2].cumsum(axis=1)
    columns[[5, 7]] ^= columns[6]
    return columns.T.copy().view(POINT).reshape(-1)


def sealed(data: bytes) -> bytes:
    return xxh3_64_digest(data) + data


def opened(data: bytes) -> bytes:
    if type(data) is not bytes or xxh3_64_digest(data[_CHECKSUM_BYTES:]) != data[:_CHECKSUM_BYTES]:
        raise Damaged
    return data[_CHECKSUM_BYTES:]
