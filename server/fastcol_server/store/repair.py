"""Sets damaged chunks aside, and makes rollups anew from the finer data that is left."""

from collections.abc import Callable, Iterable
from itertools import groupby, islice

from fastcol.metrics import WINDOW_S
from fastcol_server.store._day import Day, Shelf
from fastcol_server.store._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.store.census import read_chunk
from fastcol_server.store.changelog import ALL_TIME, record_changes
from fastcol_server.store.chunks import ChunkReader, delete_chunk, write_chunks
from fastcol_server.store.cold.keeper import Keeper
from fastcol_server.store.cold.mending import mend
from fastcol_server.store.partitions import TIER_NAMES, Environments, Partition
from fastcol_server.store.sealing import SetAside, set_chunks_aside

CHUNKS_AT_ONCE = 4096

_Place = tuple[int, int]  # start, entity


def repair(environments: Environments, now: int, set_aside: SetAside, cold: Keeper) -> None:
    for tier in TIER_NAMES:
        for partition in environments.partitions(tier):
            _weed(environments, partition, set_aside)
    mend(environments, cold, set_aside)
    for finer, tier, remake in ((1, WINDOW_S, _lost_windows), (WINDOW_S, HOUR_S, _hours)):
        for partition in environments.with_cold(finer):
            _remake(environments, partition, tier, remake, now)
    record_changes(environments, [ALL_TIME])


def _weed(environments: Environments, partition: Partition, set_aside: SetAside) -> None:
    if not environments.is_sound(partition):
        environments.salvage(partition)
    with ChunkReader(environments, cold=False) as chunks:
        for place in chunks.listing(partition):
            read_chunk(chunks, partition.tier, *place)
        set_chunks_aside(chunks, set_aside)
    for damage in chunks.damage:
        delete_chunk(environments, *damage[:3])


def _remake(
    environments: Environments,
    partition: Partition,
    tier: int,
    remake: Callable[[ChunkReader, Iterable[_Place]], Iterable[tuple[_Place, bytes]]],
    now: int,
) -> None:
    with ChunkReader(environments) as finer:
        for _, places in groupby(finer.listing(partition), lambda place: place[0] // DAY_S):
            by_entity = iter(sorted(places, key=lambda place: place[::-1]))
            while some := list(islice(by_entity, CHUNKS_AT_ONCE)):
                with ChunkReader(environments) as chunks:
                    made = {place: chunk for place, chunk in remake(chunks, some) if chunk}
                write_chunks(environments, tier, made, now)


def _lost_windows(chunks: ChunkReader, places: Iterable[_Place]) -> Iterable[tuple[_Place, bytes]]:
    for block, entity in places:
        if chunks.get(WINDOW_S, block, entity) is None:
            day = Day(Shelf(chunks), entity, block - block % DAY_S)
            day.merge([(BLOCK_S, block, b"")])
            yield (block, entity), day.windows(block).encode()


def _hours(chunks: ChunkReader, places: Iterable[_Place]) -> Iterable[tuple[_Place, bytes]]:
    for entity, own in groupby(places, lambda place: place[1]):
        one_an_hour = {block // HOUR_S: block for block, _ in own}.values()
        day = Day(Shelf(chunks), entity, min(one_an_hour) // DAY_S * DAY_S)
        day.merge([(BLOCK_S, block, b"") for block in one_an_hour])
        yield (day.start, entity), day.hours.encode()
