"""The three tiers, and what both stores do with their chunks: merge, derive and export them."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Protocol

from fastcol.errors import FastcolError
from fastcol.metrics import WINDOW_S
from fastcol.wire._packed import pack
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.codec._samples import SampleTable
from fastcol_server.core.storage.interface import Series

# A tier is known by its resolution in seconds. Finer partitions lie within coarser ones.
TIER_NAMES = {1: "1s", 30: "30s", 3600: "1h"}
PARTITION_S = {1: DAY_S, 30: 8 * DAY_S, 3600: 64 * DAY_S}
CHUNK_S = {1: BLOCK_S, 30: BLOCK_S, 3600: DAY_S}
FINER = {30: 1, 3600: 30}
OLDEST_CHUNKS_READ = 64  # enough, since entities are numbered in the order in which they came

Unsealed = tuple[int, int, int, bytes]  # length, start, entity, export
Pending = list[tuple[int, int, bytes]]  # the same without the entity, of one entity's day
Merged = bytes | Grid  # rollups may stay decoded, since ClickHouse stores them as rows
TierChunks = dict[tuple[int, int, int], Merged]  # by tier, start and entity


class StoredChunks(Protocol):
    def has_any(self, tier: int, start: int) -> bool: ...
    def has(self, tier: int, start: int, entity: int) -> bool: ...
    def get(self, tier: int, start: int, entity: int) -> bytes | None: ...
    def report_damage(self, tier: int, start: int, entity: int, cause: str) -> None: ...


def date_of(time: int) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%F}"


def unknown_format(what: object, found: int, known: int) -> FastcolError:
    return FastcolError(
        f"{what} has format {found}, and this release reads format {known}: upgrade fastcol"
    )


def decode(tier: int, start: int, chunk: bytes | None) -> SampleTable | Grid:
    return SampleTable(start, chunk) if tier == 1 else Grid(start, tier, chunk)


def encoded(chunk: Merged) -> bytes:
    """Empty if it has no data."""
    return chunk if isinstance(chunk, bytes) else chunk.encode()


def first_time(tier: int, oldest: Iterable[tuple[int, bytes | None]]) -> int | None:
    """Of the data in a tier's oldest chunks, which come with their starts and in that order."""
    found: list[int] = []
    for start, chunk in islice(oldest, OLDEST_CHUNKS_READ):
        if found and min(found) <= start:
            break
        with suppress(ValueError):  # damage is for the readers to report
            _, count, first, _ = decode(tier, start, chunk).summary()
            found.append(first if count else start + CHUNK_S[tier])
    return min(found, default=None)


def by_day(unsealed: Iterable[Unsealed]) -> dict[tuple[int, int], Pending]:
    """Grouped by day and entity."""
    days: dict[tuple[int, int], Pending] = {}
    for length, start, entity, data in unsealed:
        days.setdefault((start - start % DAY_S, entity), []).append((length, start, data))
    return days


def merge_day(day: Day, pending: Pending) -> tuple[TierChunks, TierChunks]:
    """The chunks that a seal writes, in two stages.

    Each stage must be written from fine to coarse: a rollup marked as derived must never lack its
    finer data, unless that has gone for good. The first stage marks those as frozen, or new finer
    data would pass for the old.
    """
    frozen: TierChunks = {}

    def on_freeze(grid: Grid) -> None:
        frozen[grid.width, grid.start, day.entity] = grid.encode()  # before the merge changes it

    day.merge(pending, on_freeze)
    merged: TierChunks = {}
    for block in {start for length, start, _ in pending if length == BLOCK_S}:
        merged[1, block, day.entity] = day.samples(block).encode()
        merged[WINDOW_S, block, day.entity] = day.windows(block)
    merged[HOUR_S, day.start, day.entity] = day.hours
    return frozen, merged


class _SomeTiers:
    """As if the other tiers were empty, to a `ChunkSource`: it asks `has_any` before `get`."""

    def __init__(self, chunks: StoredChunks, tiers: Iterable[int]) -> None:
        self._chunks, self._tiers = chunks, set(tiers)
        self.has, self.get, self.report_damage = chunks.has, chunks.get, chunks.report_damage

    def has_any(self, tier: int, start: int) -> bool:
        return tier in self._tiers and self._chunks.has_any(tier, start)


def roll_up(
    chunks: StoredChunks, tiers: Iterable[int], entity: int, midnight: int, blocks: Iterable[int]
) -> Day:
    """The day as these tiers have it, with the blocks' windows and hours rolled up again."""
    day = Day(ChunkSource(_SomeTiers(chunks, tiers)), entity, midnight)
    day.merge([(BLOCK_S, block, b"") for block in blocks])
    return day


def derive(chunks: StoredChunks, tier: int, start: int, entity: int) -> bytes:
    """A chunk of rollups, made from the next finer tier alone. Empty where that has nothing."""
    blocks = range(start, start + CHUNK_S[tier], HOUR_S)  # one of each hour is enough
    day = roll_up(chunks, [FINER[tier]], entity, start - start % DAY_S, blocks)
    return (day.hours if tier == HOUR_S else day.windows(start)).encode()


def export_day(day: Day, pending: Pending, start: int, end: int) -> Iterator[Series]:
    day.merge(pending)
    yield from _rollups_of(day.entity, day.hours, start, end)
    first = max(day.start, start - start % BLOCK_S)
    for block in range(first, min(day.start + DAY_S, end), BLOCK_S):
        yield from _rollups_of(day.entity, day.windows(block), start, end)
        yield from _samples_of(day.entity, day.samples(block), start, end)


def _rollups_of(entity: int, grid: Grid, start: int, end: int) -> Iterator[Series]:
    for metric, interval, source, time, rollup in grid.underived():
        if start <= time < end:
            values = pack(array("q", rollup), 1)
            yield Series(entity, source, time, interval, grid.width, 1, None, [metric], values)


def _samples_of(entity: int, table: SampleTable, start: int, end: int) -> Iterator[Series]:
    start, end = max(start, table.start), min(end, table.start + BLOCK_S)
    for metric, interval, source, samples in table.rows():
        runs: list[list[tuple[int, int, int]]] = []
        for sample in samples:
            if start <= sample[0] < end:
                if not runs or sum(runs[-1][-1][:2]) != sample[0]:
                    runs.append([])
                runs[-1].append(sample)
        for run in runs:
            times, spans, values = zip(*run, strict=True)
            column = pack(array("q", values), len(run))
            yield Series(entity, source, times[0], interval, 0, len(run), spans, [metric], column)
