"""The embedded store, a day at a time, as it would be with all sealed. Nothing is written."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fastcol.errors import BadInput
from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.embedded import journal
from fastcol_server.core.storage.embedded.chunks import ChunkReader, last_arrival
from fastcol_server.core.storage.embedded.cold import late
from fastcol_server.core.storage.embedded.head import Head
from fastcol_server.core.storage.embedded.inventory import file_bytes
from fastcol_server.core.storage.embedded.partitions import Environments, Partition
from fastcol_server.core.storage.tiers import (
    PARTITION_S,
    TIER_NAMES,
    Unsealed,
    by_day,
    encoded,
    merge_day,
    roll_up,
)

Chunk = tuple[int, int, bytes]  # start, entity, content


def parts_of(tier: int, day: int) -> range:
    """The pieces in which a tier's day is copied and compared, by their starts."""
    return range(day, day + DAY_S, DAY_S if tier == HOUR_S else HOUR_S)


def starts_in(tier: int, part: int) -> range:
    return range(part, part + (BLOCK_S if tier == HOUR_S else HOUR_S), BLOCK_S)


def _damaged(cause: object) -> BadInput:
    return BadInput(f"the source is damaged ({cause}): run `fastcol verify --repair` on it first")


class SourceDay:
    """One snapshot of each tier, with what was unsealed merged into it."""

    def __init__(self, chunks: ChunkReader, start: int, unsealed: Sequence[Unsealed]) -> None:
        self.start, self._chunks = start, chunks
        self._merged: dict[tuple[int, int], dict[int, bytes]] = {}  # by tier and start
        for tier in sorted(TIER_NAMES, reverse=True):  # the reverse of how a server writes them
            chunks.snapshot(tier, start)
        for (_, entity), pending in by_day(unsealed).items():
            merged = merge_day(Day(ChunkSource(chunks), entity, start), pending)[1]
            for (tier, chunk_start, _), chunk in merged.items():
                self._merged.setdefault((tier, chunk_start), {})[entity] = encoded(chunk)

    def chunks(self, tier: int, part: int) -> Iterator[Chunk]:
        for start in starts_in(tier, part):
            merged = self._merged.get((tier, start), {})
            for entity in sorted({*self._chunks.entities(tier, start), *merged}):
                if chunk := self.get(tier, start, entity):
                    yield start, entity, chunk
                elif entity not in merged:
                    self.report_damage(tier, start, entity, "its first part is missing")
            if self._chunks.damage:
                raise _damaged(self._chunks.damage[0])

    def grid(self, tier: int, chunk: Chunk) -> Grid:
        """Hours whose windows have expired are marked so: ClickHouse cannot tell otherwise."""
        start, entity, content = chunk
        try:
            grid = Grid(start, tier, content)
        except ValueError as error:
            raise _damaged(f"entity {entity} at {start}: {error}") from None
        bare = [
            hour
            for hour in (parts_of(WINDOW_S, start) if tier == HOUR_S else ())
            if not any(self.has(WINDOW_S, block, entity) for block in starts_in(WINDOW_S, hour))
        ]
        return roll_up(self, [HOUR_S], entity, start, bare).hours if bare else grid

    def has_any(self, tier: int, start: int) -> bool:
        return (tier, start) in self._merged or self._chunks.has_any(tier, start)

    def has(self, tier: int, start: int, entity: int) -> bool:
        merged = self._merged.get((tier, start), {}).get(entity)
        return self._chunks.has(tier, start, entity) if merged is None else bool(merged)

    def get(self, tier: int, start: int, entity: int) -> bytes | None:
        merged = self._merged.get((tier, start), {}).get(entity)
        return self._chunks.get(tier, start, entity) if merged is None else merged or None

    def report_damage(self, tier: int, start: int, entity: int, cause: str) -> None:
        self._chunks.report_damage(tier, start, entity, cause)
        raise _damaged(self._chunks.damage[0])


class Source:
    """Beside a running server, the journal is left out."""

    def __init__(self, folder: Path, is_live: bool) -> None:
        self.is_live = is_live
        self._environments = Environments(folder, writable=False)
        self._head, self._entities = Head(), set[int]()

        def on_damage(path: Path, offset: int) -> None:
            raise _damaged(f"journal/{path.name}, at byte {offset}")

        for path in () if is_live else journal.segments(folder / "journal"):
            for series in journal.replay(path, on_damage):
                self._head.add(series, 0, 0)
                self._entities.update(one.entity for one in series)
        self._open_days = {start - start % DAY_S for start, _ in self._head.open_ranges()}
        self._open_days.update(late.days(self._environments))

    def days(self) -> set[int]:
        found = set(self._open_days)
        found.update(partition.start for partition in self._environments.with_cold(1))
        with ChunkReader(self._environments) as chunks:
            for partition in self._environments.partitions(HOUR_S):
                days = range(partition.start, partition.end, DAY_S)
                found.update(day for day in days if chunks.has_any(HOUR_S, day))
        self._require_readable()
        self._require_whole()
        return found

    def stamp(self, tier: int, day: int) -> str | None:
        """It stays the same only while the tier's day does. None if that cannot be told."""
        if day in self._open_days:
            return None
        partition, marks = Partition.holding(tier, day), list[object]()
        with self._environments.reading(partition) as transaction, suppress(FileNotFoundError):
            status = os.stat(self._environments.folder / str(partition))
            marks += [status.st_ino, status.st_mtime_ns, transaction and transaction.id()]
        if tier == 1 and (cold := self._environments.manifest.days().get(day)):
            marks.append(cold.checksum)
        return " ".join(map(str, marks))

    def size_bytes(self, day: int) -> int:
        """Roughly, to tell progress by."""
        cold, size = self._environments.manifest.days().get(day), 0
        for tier, length in PARTITION_S.items():
            path = self._environments.folder / str(Partition.holding(tier, day))
            size += file_bytes(path) * DAY_S // length
        return size + (cold.size if cold else 0)

    def arrival(self, tier: int, day: int, now: int) -> int:
        """When the tier's day last got new data, as far as expiry is concerned."""
        if day in self._open_days:
            return now
        cold = self._environments.manifest.days().get(day)
        partitions = (Partition.holding(finer, day) for finer in TIER_NAMES if finer <= tier)
        return max(
            cold.arrival if cold else 0, *(last_arrival(self._environments, p) for p in partitions)
        )

    @contextmanager
    def day(self, start: int) -> Iterator[SourceDay]:
        unsealed = self._head.unsealed(sorted(self._entities), None, [(start, start + DAY_S)])
        for entry in late.entries(self._environments, start):
            if not (one := late.decode(*entry)):
                raise _damaged(late.name_of(start))
            unsealed.append(one)
        with ChunkReader(self._environments) as chunks:
            day = SourceDay(chunks, start, unsealed)
            self._require_readable()
            yield day

    def close(self) -> None:
        self._environments.close()

    def _require_whole(self) -> None:
        """A file of rollups that lacks chunks hides the finer data too."""
        environments = self._environments
        rollups = [*environments.partitions(WINDOW_S), *environments.partitions(HOUR_S)]
        for partition in environments.find_removed() + rollups:
            if not environments.is_whole(partition):
                raise _damaged(f"{partition} is not whole")

    def _require_readable(self) -> None:
        for name, cause in self._environments.unreadable.items():
            raise _damaged(f"{name}: {cause}")
