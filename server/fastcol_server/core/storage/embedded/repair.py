"""Sets damaged data aside, and makes rollups anew from the finer data that is left."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from fastcol.errors import FastcolError, Unavailable
from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.background import Job, JobRunner, TimeoutRunner
from fastcol_server.core.storage.embedded.changelog import record_changes
from fastcol_server.core.storage.embedded.chunks import (
    WHOLE_FILE,
    ChunkReader,
    Chunks,
    delete_chunk,
    last_arrival,
    write_chunks,
)
from fastcol_server.core.storage.embedded.cold import late
from fastcol_server.core.storage.embedded.cold.files import DayFile
from fastcol_server.core.storage.embedded.cold.tiering import TieringManager
from fastcol_server.core.storage.embedded.keys import unfit_keys
from fastcol_server.core.storage.embedded.partitions import SALVAGED_KEY, Environments, Partition
from fastcol_server.core.storage.embedded.rebuilding import RebuildingReader, file_losses
from fastcol_server.core.storage.embedded.verify import checked_chunks, read_chunk
from fastcol_server.core.storage.interface import ALL_TIME, ANY_ENTITY, Finding, Loss, Stage
from fastcol_server.core.storage.tiers import CHUNK_S, FINER, TIER_NAMES, derive, roll_up

log = logging.getLogger(__name__)

AGAIN_AFTER_S = 60
CHUNKS_AT_ONCE = 256
COLD_CHUNKS_AT_ONCE = 4096
WAIT_S = 0.05


class ChunkRepairer:
    """In a running server it writes on the writer's thread, and reads in the background, since
    finer data may lie in a cold folder that does not answer."""

    def __init__(self, environments: Environments, clock: Callable[[], float]) -> None:
        self._environments, self._clock = environments, clock
        self._waiting: dict[tuple[int, int, int], Finding] = {}  # and the one under repair
        self._failed_at: dict[tuple[int, int, int], float] = {}
        self._runner = JobRunner()

    def request(self, findings: Iterable[Finding]) -> None:
        for one in findings:
            if time.monotonic() - self._failed_at.get(one.place, -AGAIN_AFTER_S) >= AGAIN_AFTER_S:
                self._waiting[one.place] = one

    def step(self) -> bool:
        """Whether more work is waiting for this thread."""
        if self._runner.job:
            return self._runner.advance(WAIT_S)
        if self._waiting:
            finest = self._waiting[min(self._waiting)]
            self._runner.start(self._attempt(finest))
        return bool(self._waiting)

    def repair_all(self, cold: TieringManager, known: Sequence[Loss]) -> None:
        """Check and repair everything, on this thread."""
        environments = self._environments
        for tier in TIER_NAMES:
            for partition in environments.partitions(tier):
                for finding in _find_damage(environments, partition):
                    _run(self._repair(finding))
            if tier == 1:
                _repair_cold_days(environments, cold)
        found = environments.findings.take()
        environments.findings.add(*found)
        losses = [*known, *(loss for one in found for loss in one.losses)]
        # A chunk whose key is damaged shows no sign in its own place, so all are made again.
        for partition in environments.with_cold(1):
            _run(self._fill(WINDOW_S, partition))
        for partition in environments.partitions(WINDOW_S):
            for midnight in range(partition.start, partition.end, DAY_S):
                self._sum_hours_again(midnight, losses)
        record_changes(environments, [ALL_TIME])

    def _attempt(self, finding: Finding) -> Job:
        try:
            yield from self._repair(finding)
            self._failed_at.pop(finding.place, None)
        except (FastcolError, OSError) as error:
            log.error("the repair of %s must wait: %s", finding.text, error)
            self._failed_at[finding.place] = time.monotonic()
        finally:
            del self._waiting[finding.place]

    def _repair(self, finding: Finding) -> Job:
        is_file = finding.entity == WHOLE_FILE
        return self._repair_file(finding) if is_file else self._repair_chunk(finding)

    def _repair_chunk(self, finding: Finding) -> Job:
        environments, (tier, start, entity) = self._environments, finding.place
        chunk, found = yield partial(self._rebuild, finding.place)
        with ChunkReader(environments, cold=False) as chunks:
            is_damaged = bool(chunks.raw(*finding.place)) and not read_chunk(chunks, *finding.place)
            chunks.set_damage_aside()
        # Where a seal has written it anew meanwhile, what that could not give stays lost.
        losses = found.losses if found else finding.losses
        if is_damaged and not (found and chunk):
            delete_chunk(environments, *finding.place)
        elif is_damaged:
            self._write(tier, {(start, entity): chunk})
            if tier == WINDOW_S and finding.losses and not losses:
                # A seal, which does not read cold days, may have summed its hour without it.
                with RebuildingReader(environments, cold=False) as chunks:
                    day = roll_up(
                        chunks, (WINDOW_S, HOUR_S), entity, start - start % DAY_S, [start]
                    )
                self._write(HOUR_S, {(day.start, entity): day.hours.encode()})
        record_changes(environments, [(start, start + CHUNK_S[tier])])
        environments.findings.add(finding._replace(losses=losses, stage=Stage.REPAIRED))

    def _rebuild(self, place: tuple[int, int, int]) -> tuple[bytes | None, Finding | None]:
        with RebuildingReader(self._environments) as chunks:
            return chunks.get(*place), chunks.found.pop(place, None)

    def _repair_file(self, finding: Finding) -> Job:
        environments, partition = self._environments, Partition(finding.tier, finding.start)
        is_sound = yield partial(environments.is_sound, partition)
        if not is_sound or (yield partial(self._unfit_keys, partition)):
            environments.salvage(partition)  # which also puts its keys in order
            environments.delete(partition, (yield partial(self._unfit_keys, partition)))
        losses: Sequence[Loss] = ()
        if not environments.is_whole(partition):
            if partition.tier > 1:
                yield from self._fill(partition.tier, partition)
            losses = file_losses(environments, partition, int(self._clock()))
            environments.delete(partition, [SALVAGED_KEY])
            record_changes(environments, [(partition.start, partition.end)])
        environments.findings.add(finding._replace(losses=losses, stage=Stage.REPAIRED))

    def _unfit_keys(self, partition: Partition) -> list[bytes]:
        with self._environments.reading(partition) as transaction:
            return list(unfit_keys(transaction)) if transaction else []

    def _fill(self, tier: int, during: Partition) -> Job:
        """Make the chunks that a tier lacks in a partition's time."""
        batches = self._derive_lacking(tier, during)
        while (made := (yield partial(next, batches, None))) is not None:
            with ChunkReader(self._environments, cold=False) as chunks:  # a seal's are newer
                new = {place: made[place] for place in made if not chunks.get(tier, *place)}
            self._write(tier, new)

    def _derive_lacking(self, tier: int, during: Partition) -> Iterator[Chunks]:
        """It holds no snapshot between batches."""
        for start in range(during.start, during.end, CHUNK_S[tier]):
            with ChunkReader(self._environments) as chunks:
                entities = _with_finer_data(chunks, tier, start)
                lacking = iter([one for one in entities if not chunks.get(tier, start, one)])
            while some := list(islice(lacking, CHUNKS_AT_ONCE)):
                with RebuildingReader(self._environments) as chunks:
                    made = {(start, one): derive(chunks, tier, start, one) for one in some}
                yield made

    def _sum_hours_again(self, midnight: int, losses: Sequence[Loss]) -> None:
        with ChunkReader(self._environments) as chunks:
            entities = iter(_with_finer_data(chunks, HOUR_S, midnight))
        while some := list(islice(entities, CHUNKS_AT_ONCE)):
            with ChunkReader(self._environments) as chunks:
                made = {(midnight, one): _summed(chunks, midnight, one, losses) for one in some}
            self._write(HOUR_S, made)

    def _write(self, tier: int, chunks: Chunks) -> None:
        """Within one partition. A repair is not new data, and is not kept longer."""
        if chunks := {place: chunk for place, chunk in chunks.items() if chunk}:
            arrival = last_arrival(self._environments, Partition.holding(tier, min(chunks)[0]))
            write_chunks(self._environments, tier, chunks, arrival or int(self._clock()))


def _run(job: Job) -> None:
    result = None
    with suppress(StopIteration):
        while True:
            work = job.send(result)
            result = work() if work else None


def _find_damage(environments: Environments, partition: Partition) -> Iterator[Finding]:
    """The caller repairs the file before its chunks are read."""
    if not (environments.is_sound(partition) and environments.is_whole(partition)):
        yield Finding(*partition, WHOLE_FILE, f"{partition} is damaged")
    with ChunkReader(environments, cold=False) as chunks:
        for place in chunks.listing(partition):
            read_chunk(chunks, partition.tier, *place)
    yield from (Finding(*damage[:3], str(damage)) for damage in chunks.damage)


def _with_finer_data(chunks: ChunkReader, tier: int, start: int) -> list[int]:
    blocks = range(start, start + CHUNK_S[tier], BLOCK_S)
    return sorted(set().union(*(chunks.entities(FINER[tier], block) for block in blocks)))


def _summed(chunks: ChunkReader, midnight: int, entity: int, losses: Sequence[Loss]) -> bytes:
    """The entity's chunk of hours, in which each hour that has windows is summed again."""
    blocks = range(midnight, midnight + DAY_S, BLOCK_S)
    hours = {block - block % HOUR_S for block in blocks if chunks.has(WINDOW_S, block, entity)}
    for owner, start, end in losses if chunks.has(HOUR_S, midnight, entity) else ():
        if owner in (entity, ANY_ENTITY):  # the hour's rollup has what its windows have lost
            hours.difference_update(range(start - start % HOUR_S, end, HOUR_S))
    return roll_up(chunks, (WINDOW_S, HOUR_S), entity, midnight, hours).hours.encode()


def _repair_cold_days(environments: Environments, cold: TieringManager) -> None:
    """A damaged day becomes local again, and a server then moves it anew."""
    for name in map(late.name_of, late.days(environments)):
        if not environments.is_sound(name):
            environments.salvage(name)
    if (manifest := environments.manifest.read()) is None:
        return
    timeouts = TimeoutRunner()
    for start, day in sorted(manifest.days.items()):
        path, problems = environments.folder / manifest.place / day.name, list[str]()
        try:
            if not timeouts.call(path.parent.is_dir):
                raise OSError(f"{path.parent} is not there; is it mounted?")
            is_there = timeouts.call(path.exists)
        except OSError as error:
            raise Unavailable(f"the repair needs the cold folder: {error}") from None
        if is_there:
            for _ in checked_chunks(DayFile(path, start, None, timeouts), problems):
                pass
            if not problems and timeouts.call(path.stat).st_size == day.size:
                continue
            sound = checked_chunks(DayFile(path, start, None, timeouts), [])
            while some := list(islice(sound, COLD_CHUNKS_AT_ONCE)):
                with ChunkReader(environments, cold=False) as local:
                    new = {place: chunk for place, chunk in some if not local.has(1, *place)}
                write_chunks(environments, 1, new, day.arrival)
        # The file stays where it is, as the copy of what was damaged.
        cold.list_day(start, None, keep_file=True)
        cause = f"{path} is damaged, and no longer used" if is_there else f"{path} is missing"
        report = "\n".join([cause, *problems, ""])
        environments.set_aside(f"cold-{path.stem}.txt", report.encode(), cause)
