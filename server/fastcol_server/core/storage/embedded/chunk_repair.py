"""Repairs what readers have found, while the server runs. It writes on the writer's thread, and
reads beside it, since finer data may lie in a cold folder that does not answer."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from fastcol.errors import FastcolError
from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.changelog import record_changes
from fastcol_server.core.storage.embedded.chunks import (
    WHOLE_FILE,
    ChunkReader,
    delete_chunk,
    delete_keys,
    last_arrival,
    write_chunks,
)
from fastcol_server.core.storage.embedded.cold.timeouts import in_background
from fastcol_server.core.storage.embedded.keys import unfit_keys
from fastcol_server.core.storage.embedded.partitions import SALVAGED_KEY, Environments, Partition
from fastcol_server.core.storage.embedded.rebuilding import (
    FINER,
    Findings,
    RebuildingReader,
    Tiers,
    derive,
    file_losses,
)
from fastcol_server.core.storage.embedded.sealing import SetAside, set_chunks_aside
from fastcol_server.core.storage.embedded.verify import read_chunk
from fastcol_server.core.storage.interface import Finding, Loss, Stage

log = logging.getLogger(__name__)

AGAIN_AFTER_S = 60
CHUNKS_AT_ONCE = 256
WAIT_S = 0.05

# It yields each piece of reading, and is sent its result.
Job = Generator[Callable[[], Any], Any, None]
Chunks = dict[tuple[int, int], bytes]


class ChunkRepairer:
    def __init__(
        self,
        environments: Environments,
        findings: Findings,
        clock: Callable[[], float],
        set_aside: SetAside,
    ) -> None:
        self._environments, self._findings = environments, findings
        self._clock, self._set_aside = clock, set_aside
        self._waiting: dict[tuple[int, int, int], Finding] = {}
        self._failed_at: dict[tuple[int, int, int], float] = {}
        self._current: tuple[Finding, Job, Future[Any]] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._current or self._waiting)

    def request(self, findings: Iterable[Finding]) -> None:
        for one in findings:
            is_running = self._current and self._current[0].place == one.place
            since_s = time.monotonic() - self._failed_at.get(one.place, -AGAIN_AFTER_S)
            if not is_running and since_s >= AGAIN_AFTER_S:
                self._waiting[one.place] = one

    def step(self) -> bool:
        """Whether more work is waiting for this thread."""
        if self._current:
            finding, job, reading = self._current
            try:
                reading.exception(WAIT_S)
            except TimeoutError:
                return False
        elif self._waiting:
            finding = self._waiting.pop(min(self._waiting))  # finer tiers first
            job, reading = self.job(finding), None
        else:
            return False
        self._current = None
        try:
            self._current = finding, job, in_background(job.send(reading and reading.result()))
        except StopIteration:
            self._failed_at.pop(finding.place, None)
        except (FastcolError, OSError) as error:
            log.error("the repair of %s must wait: %s", finding.text, error)
            self._failed_at[finding.place] = time.monotonic()
        return True

    def run(self, finding: Finding) -> None:
        """All of one repair, on this thread."""
        job, result = self.job(finding), None
        try:
            while True:
                result = job.send(result)()
        except StopIteration:
            pass

    def job(self, finding: Finding) -> Job:
        return self._mend_file(finding) if finding.entity == WHOLE_FILE else self._mend(finding)

    def _mend(self, finding: Finding) -> Job:
        tier, start, entity = finding.place
        chunk, found = yield partial(self._rebuild, *finding.place)
        with ChunkReader(self._environments, cold=False) as chunks:
            is_damaged = bool(chunks.raw(*finding.place)) and not read_chunk(chunks, *finding.place)
            set_chunks_aside(chunks, self._set_aside)
        # Where a seal has written it anew meanwhile, what that could not give stays lost.
        losses = found.losses if found else finding.losses
        if is_damaged and not (found and chunk):
            delete_chunk(self._environments, *finding.place)
        elif is_damaged:
            self._write(tier, {(start, entity): chunk})
            if tier == WINDOW_S and finding.losses and not losses:
                self._sum_hour_again(start, entity)
        record_changes(self._environments, [(start, start + (BLOCK_S, DAY_S)[tier == HOUR_S])])
        self._findings.add([finding._replace(losses=losses, stage=Stage.REPAIRED)])

    def _rebuild(self, tier: int, start: int, entity: int) -> tuple[bytes | None, Finding | None]:
        own = Findings()
        with RebuildingReader(self._environments, own) as chunks:
            chunk = chunks.get(tier, start, entity)
        found = {one.place: one for one in own.take()}
        finding = found.pop((tier, start, entity), None)
        self._findings.add(found.values())
        return chunk, finding

    def _sum_hour_again(self, block: int, entity: int) -> None:
        """A seal, which does not read cold days, may have summed it without this block."""
        with RebuildingReader(self._environments, self._findings, cold=False) as chunks:
            day = Day(ChunkSource(Tiers(chunks, WINDOW_S, HOUR_S)), entity, block - block % DAY_S)
            day.merge([(BLOCK_S, block, b"")])
        self._write(HOUR_S, {(day.start, entity): day.hours.encode()})

    def _mend_file(self, finding: Finding) -> Job:
        environments, partition = self._environments, Partition(finding.tier, finding.start)
        is_sound = yield partial(environments.is_sound, partition)
        if not is_sound or (yield partial(self._unfit_keys, partition)):
            environments.salvage(partition)  # which also puts its keys in order
            delete_keys(environments, partition, (yield partial(self._unfit_keys, partition)))
        losses: Sequence[Loss] = ()
        if not environments.is_whole(partition):
            batches = self._lacking(partition) if partition.tier > 1 else iter(())
            while (made := (yield partial(next, batches, None))) is not None:
                with ChunkReader(environments, cold=False) as chunks:  # a seal's are newer
                    new = {at: made[at] for at in made if not chunks.get(partition.tier, *at)}
                self._write(partition.tier, new)
            losses = file_losses(environments, partition, int(self._clock()))
            delete_keys(environments, partition, [SALVAGED_KEY])
            record_changes(environments, [(partition.start, partition.end)])
        self._findings.add([finding._replace(losses=losses, stage=Stage.REPAIRED)])

    def _unfit_keys(self, partition: Partition) -> list[bytes]:
        with self._environments.reading(partition) as transaction:
            return list(unfit_keys(transaction)) if transaction else []

    def _lacking(self, partition: Partition) -> Iterator[Chunks]:
        """It holds no snapshot between batches."""
        tier, finer = partition.tier, FINER[partition.tier]
        length = DAY_S if tier == HOUR_S else BLOCK_S
        for start in range(partition.start, partition.end, length):
            with ChunkReader(self._environments) as chunks:
                blocks = range(start, start + length, BLOCK_S)
                entities = set().union(*(chunks.entities(finer, block) for block in blocks))
                lacking = [one for one in sorted(entities) if not chunks.get(tier, start, one)]
            for first in range(0, len(lacking), CHUNKS_AT_ONCE):
                with RebuildingReader(self._environments, self._findings) as chunks:
                    some = lacking[first : first + CHUNKS_AT_ONCE]
                    made = {(start, one): derive(chunks, tier, start, one) for one in some}
                yield {place: chunk for place, chunk in made.items() if chunk}

    def _write(self, tier: int, chunks: Chunks) -> None:
        """Within one partition. A repair is not new data, and is not kept longer."""
        if chunks:
            arrival = last_arrival(self._environments, Partition.holding(tier, min(chunks)[0]))
            write_chunks(self._environments, tier, chunks, arrival or int(self._clock()))
