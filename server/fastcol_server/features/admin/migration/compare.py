"""Compares a day in the two stores: each chunk's key, each 1 s chunk's bytes, and the answers
that readers get from each tier."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.codec._day import ChunkSource
from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S, Wanted
from fastcol_server.core.storage.codec._scan import Scan
from fastcol_server.core.storage.interface import SPAN, Aggregates, StoreReader
from fastcol_server.features.admin.migration.source import Chunk, SourceDay
from fastcol_server.features.admin.migration.target import Target

CELLS_AT_ONCE = 500_000
# Neither divides a chunk's length, so that a rollup in the wrong place is likely to show.
WINDOWS_STEP_S = 11 * WINDOW_S
SECONDS_STEP_S = 7
ROUNDING = 1e-12  # floats are added in another order


class Difference(NamedTuple):
    tier: int
    time: int
    entity: int
    metric: int | None
    what: str


class Digest:
    """Of a part's chunks in the source. `stored` is what the target can give as well."""

    def __init__(self, tier: int, chunks: Iterable[Chunk] = ()) -> None:
        self.count = 0
        self._tier, self._content, self._stored = tier, xxh3_128(), xxh3_128()
        for chunk in chunks:
            self.add(chunk)

    def add(self, chunk: Chunk) -> None:
        key, hashed = b"%d %d " % chunk[:2], _hash(self._tier, chunk[2])
        self.count += 1
        self._stored.update(key + hashed)
        self._content.update(key + (hashed or chunk[2]))

    @property
    def content(self) -> str:
        return self._content.hexdigest()

    def matches(self, hashes: Mapping[tuple[int, int], bytes]) -> bool:
        stored = xxh3_128(b"".join(b"%d %d " % key + hashes[key] for key in sorted(hashes)))
        return stored.digest() == self._stored.digest()


def _hash(tier: int, chunk: bytes) -> bytes:
    """MD5, since every ClickHouse has it."""
    return hashlib.md5(chunk, usedforsecurity=False).digest() if tier == 1 else b""


def compare(
    day: SourceDay, target: Target, parts: Mapping[int, Mapping[int, Digest]]
) -> Iterator[Difference]:
    """`parts` are by tier and start."""
    for tier, digests in parts.items():
        filled = target.filled_parts(tier, day.start) if digests else set()
        for part, digest in digests.items():
            if not digest.matches(stored := target.hashes(tier, part) if part in filled else {}):
                yield from _chunks(day, tier, part, stored)
    series = target.series(day.start)
    for chunk in day.chunks(HOUR_S, day.start):
        stored_metrics = Grid(day.start, HOUR_S, chunk[2]).summary()[0]
        series.update((chunk[1], metric) for metric in stored_metrics)
    # Entities of a kind have much the same metrics, and each read costs a round of statements.
    kinds: dict[int, tuple[list[int], set[int]]] = {}
    for entity, pairs in groupby(sorted(series), itemgetter(0)):
        metrics = [metric for _, metric in pairs]
        entities, all_metrics = kinds.setdefault(metrics[0], ([], set()))
        entities.append(entity)
        all_metrics.update(metrics)
    for tier, digests in sorted(parts.items(), reverse=True):
        if used := sorted(part for part, digest in digests.items() if digest.count):
            edges = _edges(day, tier, used)
            for entities, all_metrics in kinds.values():
                yield from _answers(day, target.store, tier, entities, sorted(all_metrics), edges)


def _chunks(
    day: SourceDay, tier: int, part: int, stored: dict[tuple[int, int], bytes]
) -> Iterator[Difference]:
    for start, entity, chunk in day.chunks(tier, part):
        if (found := stored.pop((start, entity), None)) != _hash(tier, chunk):
            what = "is missing in ClickHouse" if found is None else "has other bytes in ClickHouse"
            yield Difference(tier, start, entity, None, f"its chunk {what}")
    for start, entity in stored:
        yield Difference(tier, start, entity, None, "ClickHouse has a chunk, and the source none")


def _edges(day: SourceDay, tier: int, parts: Sequence[int]) -> NDArray[np.int64]:
    if tier == HOUR_S:
        return np.arange(day.start, day.start + DAY_S + 1, HOUR_S)
    if tier == WINDOW_S:
        end = parts[-1] + HOUR_S
        return np.append(np.arange(parts[0], end, WINDOWS_STEP_S), end)
    # The bytes of all are compared. One block shows that readers reach them.
    block = next(day.chunks(1, parts[len(parts) // 2]))[0]
    return np.append(np.arange(block, block + BLOCK_S, SECONDS_STEP_S), block + BLOCK_S)


def _answers(
    day: SourceDay,
    reader: StoreReader,
    tier: int,
    entities: Sequence[int],
    metrics: Sequence[int],
    edges: NDArray[np.int64],
) -> Iterator[Difference]:
    most = max(1, CELLS_AT_ONCE // (len(metrics) * len(edges)))
    for first in range(0, len(entities), most):
        some = entities[first : first + most]
        spans = np.array([(one, edges[0], edges[-1], n) for n, one in enumerate(some)], SPAN)
        scan = Scan(spans, metrics, edges, len(some))
        scan.add_day(ChunkSource(day), day.start, Wanted(metrics), {}, -1)
        ours, theirs = scan.result, reader.read(spans, len(some), metrics, edges)
        for field, differs in _unequal(ours, theirs):
            for group, place in np.argwhere(differs.any(axis=2)).tolist():
                at = group, place, int(differs[group, place].argmax())
                what = (
                    f"{field} is {ours[field][at]:.17g}, and in ClickHouse {theirs[field][at]:.17g}"
                )
                yield Difference(tier, int(edges[at[2]]), some[group], metrics[place], what)


def _unequal(ours: Aggregates, theirs: Aggregates) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Each cell is named for the first field in which it differs."""
    left = np.ones(ours.shape, bool)
    for field in ours.dtype.names or ():
        one, other = ours[field], theirs[field]
        differs = left & (one != other)
        if field in ("seconds", "total") and differs.any():
            with np.errstate(all="ignore"):
                size = np.maximum(abs(ours["low"]), abs(ours["high"])) * ours["seconds"]
                allowed = ROUNDING * np.maximum(abs(one), size if field == "total" else 0)
                differs &= ~((abs(one - other) <= allowed) | (np.isnan(one) & np.isnan(other)))
        left &= ~differs
        yield field, differs
