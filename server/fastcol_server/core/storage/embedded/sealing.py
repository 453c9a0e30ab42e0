"""Merges unsealed data into the tiers. Doing so twice, or after a crash part-way, is harmless."""

from collections.abc import Sequence

from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._layout import BLOCK_S, HOUR_S
from fastcol_server.core.storage.embedded.changelog import record_changes
from fastcol_server.core.storage.embedded.chunks import Chunks, write_chunks
from fastcol_server.core.storage.embedded.partitions import Environments, Partition
from fastcol_server.core.storage.embedded.rebuilding import RebuildingReader, replace_removed
from fastcol_server.core.storage.interface import Range
from fastcol_server.core.storage.tiers import TIER_NAMES, Unsealed, by_day, encoded, merge_day


def seal(
    environments: Environments, unsealed: list[Unsealed], changed: Sequence[Range], now: int
) -> None:
    """The caller has made local any cold chunk that `unsealed` adds to."""
    _provide_rollup_files(environments, unsealed)
    # By stage and tier, in the order in which `merge_day` needs them written.
    made = {(stage, tier): Chunks() for stage in (0, 1) for tier in TIER_NAMES}
    with RebuildingReader(environments, cold=False) as chunks:
        source = ChunkSource(chunks)
        for (midnight, entity), pending in sorted(by_day(unsealed).items()):
            for stage, merged in enumerate(merge_day(Day(source, entity, midnight), pending)):
                for (tier, start, _), chunk in merged.items():
                    if data := encoded(chunk):
                        made[stage, tier][start, entity] = data
        chunks.set_damage_aside()
    for (_, tier), some in made.items():
        write_chunks(environments, tier, some, now)
    if changed:
        record_changes(environments, changed)


def _provide_rollup_files(environments: Environments, unsealed: list[Unsealed]) -> None:
    """Before the finer ones, so that a kill between them does not look like a removal."""
    places = {(length, start) for length, start, _, _ in unsealed}
    needed = {Partition.holding(HOUR_S, start) for _, start in places}
    needed |= {Partition.holding(WINDOW_S, start) for length, start in places if length == BLOCK_S}
    for partition in sorted(needed, reverse=True):
        if not (path := environments.folder / str(partition)).exists():
            replace_removed(environments)
            if not path.exists():
                environments.provide(partition)
