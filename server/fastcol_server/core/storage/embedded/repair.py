"""Sets damaged chunks aside, and makes rollups anew from the finer data that is left."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby, islice

from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.changelog import ALL_TIME, record_changes
from fastcol_server.core.storage.embedded.chunk_repair import ChunkRepairer
from fastcol_server.core.storage.embedded.chunks import WHOLE_FILE, ChunkReader, write_chunks
from fastcol_server.core.storage.embedded.cold.repair import mend
from fastcol_server.core.storage.embedded.cold.tiering import TieringManager
from fastcol_server.core.storage.embedded.partitions import TIER_NAMES, Environments, Partition
from fastcol_server.core.storage.embedded.rebuilding import Findings, derive
from fastcol_server.core.storage.embedded.sealing import SetAside
from fastcol_server.core.storage.embedded.verify import read_chunk
from fastcol_server.core.storage.interface import ANY_ENTITY, Finding, Loss

CHUNKS_AT_ONCE = 4096

_Place = tuple[int, int]  # start, entity


def repair(
    environments: Environments,
    now: int,
    set_aside: SetAside,
    cold: TieringManager,
    known: Sequence[Loss],
) -> list[Finding]:
    findings = Findings()
    mender = ChunkRepairer(environments, findings, lambda: now, set_aside)
    for tier in TIER_NAMES:
        for partition in environments.partitions(tier):
            _weed(environments, partition, mender)
        if tier == 1:
            mend(environments, cold, set_aside)
    found = findings.take()
    # A chunk whose key is damaged shows no sign in its own place, so all are made again.
    hours = partial(_hours, [*known, *(loss for one in found for loss in one.losses)])
    for finer, tier, remake in ((1, WINDOW_S, _lost_windows), (WINDOW_S, HOUR_S, hours)):
        for partition in environments.with_cold(finer):
            _remake(environments, partition, tier, remake, now)
    record_changes(environments, [ALL_TIME])
    return found


def _weed(environments: Environments, partition: Partition, mender: ChunkRepairer) -> None:
    if not (environments.is_sound(partition) and environments.is_whole(partition)):
        mender.run(Finding(*partition, WHOLE_FILE, f"{partition} is damaged"))
    with ChunkReader(environments, cold=False) as chunks:
        for place in chunks.listing(partition):
            read_chunk(chunks, partition.tier, *place)
    for damage in chunks.damage:
        mender.run(Finding(*damage[:3], str(damage)))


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
            yield (block, entity), derive(chunks, WINDOW_S, block, entity)


def _hours(
    losses: Sequence[Loss], chunks: ChunkReader, places: Iterable[_Place]
) -> Iterable[tuple[_Place, bytes]]:
    for entity, own in groupby(places, lambda place: place[1]):
        one_an_hour = {block // HOUR_S: block for block, _ in own}
        midnight = min(one_an_hour.values()) // DAY_S * DAY_S
        for owner, start, end in losses if chunks.has(HOUR_S, midnight, entity) else ():
            if owner in (entity, ANY_ENTITY):  # the hour's rollup has what its windows have lost
                for hour in range(start // HOUR_S, -(-end // HOUR_S)):
                    one_an_hour.pop(hour, None)
        day = Day(ChunkSource(chunks), entity, midnight)
        day.merge([(BLOCK_S, block, b"") for block in one_an_hour.values()])
        yield (midnight, entity), day.hours.encode()
