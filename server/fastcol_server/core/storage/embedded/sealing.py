"""Merges unsealed data into the tiers. Doing so twice, or after a crash part-way, is harmless."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.changelog import record_changes
from fastcol_server.core.storage.embedded.chunks import ChunkReader, write_chunks
from fastcol_server.core.storage.embedded.head import Unsealed
from fastcol_server.core.storage.embedded.partitions import TIER_NAMES, Environments, Partition
from fastcol_server.core.storage.embedded.rebuilding import (
    Findings,
    RebuildingReader,
    replace_removed,
)
from fastcol_server.core.storage.interface import Range

SetAside = Callable[[str, bytes, str], None]  # a file's name, its content, the cause
_Chunks = dict[int, dict[tuple[int, int], bytes]]  # by tier, then start and entity


def by_day(unsealed: Iterable[Unsealed]) -> dict[tuple[int, int], list[tuple[int, int, bytes]]]:
    """Grouped by day and entity, as `Day.merge` takes it."""
    days: dict[tuple[int, int], list[tuple[int, int, bytes]]] = {}
    for length, start, entity, data in unsealed:
        if data:
            days.setdefault((start - start % DAY_S, entity), []).append((length, start, data))
    return days


def set_chunks_aside(chunks: ChunkReader, set_aside: SetAside) -> None:
    for damage in chunks.damage:
        if data := chunks.raw(*damage[:3]):
            name = f"{TIER_NAMES[damage.tier]}-{damage.start}-{damage.entity}.chunk"
            set_aside(name, data, str(damage))


def _provide_rollup_files(
    environments: Environments, unsealed: list[Unsealed], findings: Findings
) -> None:
    """Before the finer ones, so that a kill between them does not look like a removal."""
    places = {(length, start) for length, start, _, data in unsealed if data}
    needed = {Partition.holding(HOUR_S, start) for _, start in places}
    needed |= {Partition.holding(WINDOW_S, start) for length, start in places if length == BLOCK_S}
    for partition in sorted(needed, reverse=True):
        if not (path := environments.folder / str(partition)).exists():
            replace_removed(environments, findings)
            if not path.exists():
                environments.provide(partition)


def seal(
    environments: Environments,
    unsealed: list[Unsealed],
    changed: Sequence[Range],
    now: int,
    set_aside: SetAside,
    findings: Findings,
) -> None:
    """The caller has made local any cold chunk that `unsealed` adds to."""
    merged: _Chunks = {tier: {} for tier in TIER_NAMES}
    frozen: _Chunks = {tier: {} for tier in TIER_NAMES}

    def on_freeze(entity: int, grid: Grid) -> None:
        frozen[grid.width][grid.start, entity] = grid.encode()

    _provide_rollup_files(environments, unsealed, findings)
    with RebuildingReader(environments, findings, cold=False) as chunks:
        shelf = ChunkSource(chunks)
        for (start, entity), pending in sorted(by_day(unsealed).items()):
            day = Day(shelf, entity, start)
            day.merge(pending, partial(on_freeze, entity))
            merged[HOUR_S][start, entity] = day.hours.encode()
            for length, block, _ in pending:
                if length == BLOCK_S:
                    merged[1][block, entity] = day.samples(block).encode()
                    merged[WINDOW_S][block, entity] = day.windows(block).encode()
        set_chunks_aside(chunks, set_aside)

    # Fine before coarse: a rollup marked as derived must never lack its finer data, unless that
    # has gone for good. Those are frozen first, or new finer data would pass for the old.
    for stage in (frozen, merged):
        for tier, places in stage.items():
            write_chunks(environments, tier, {key: new for key, new in places.items() if new}, now)
    if changed:
        record_changes(environments, changed)
