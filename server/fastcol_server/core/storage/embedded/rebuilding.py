"""Makes a damaged rollup chunk anew from the next finer tier, and says what that cannot give."""

import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import lmdb

from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.chunks import (
    WHOLE_FILE,
    ChunkReader,
    Damage,
    sealed_value,
)
from fastcol_server.core.storage.embedded.keys import fits, unfit_beside
from fastcol_server.core.storage.embedded.paging import KEY
from fastcol_server.core.storage.embedded.partitions import REMOVED, Environments, Partition
from fastcol_server.core.storage.interface import ANY_ENTITY, Finding, Loss, Stage

if TYPE_CHECKING:
    from fastcol_server.core.storage.codec._day import _Chunks

FINER = {HOUR_S: WINDOW_S, WINDOW_S: 1}


class Findings:
    """What any thread has found, until it is taken."""

    def __init__(self) -> None:
        self._found: dict[tuple[int, int, int], Finding] = {}
        self._lock = threading.Lock()

    def add(self, findings: Iterable[Finding]) -> None:
        with self._lock:
            self._found.update((one.place, one) for one in findings)

    def take(self) -> list[Finding]:
        with self._lock:
            found, self._found = self._found, {}
        return list(found.values())


class Tiers:
    """Some tiers of a reader, as if the others were empty."""

    def __init__(self, chunks: "_Chunks", *tiers: int) -> None:
        self._chunks, self._tiers = chunks, tiers
        self.report_damage = chunks.report_damage

    def has_any(self, tier: int, start: int) -> bool:
        return tier in self._tiers and self._chunks.has_any(tier, start)

    def has(self, tier: int, start: int, entity: int) -> bool:
        return tier in self._tiers and self._chunks.has(tier, start, entity)

    def get(self, tier: int, start: int, entity: int) -> bytes | None:
        return self._chunks.get(tier, start, entity)


def derive(chunks: "_Chunks", tier: int, start: int, entity: int) -> bytes:
    """Empty where the finer tier has nothing."""
    day = Day(ChunkSource(Tiers(chunks, FINER[tier])), entity, start - start % DAY_S)
    if tier == WINDOW_S:
        day.merge([(BLOCK_S, start, b"")])
        return day.windows(start).encode()
    day.merge([(BLOCK_S, hour, b"") for hour in range(start, start + DAY_S, HOUR_S)])
    return day.hours.encode()


def file_losses(environments: Environments, partition: Partition, now: int) -> tuple[Loss, ...]:
    """Which chunks a damaged file had is not known, so these are its days with no finer data."""
    if partition.tier == 1:
        return ()
    finer = FINER[partition.tier]
    left = set(environments.with_cold(finer))
    return tuple(
        Loss(ANY_ENTITY, day, min(day + DAY_S, now))
        for day in range(partition.start, min(partition.end, now), DAY_S)
        if (holding := Partition.holding(finer, day)) not in left
        or not environments.is_whole(holding)
    )


def replace_removed(environments: Environments, findings: Findings) -> None:
    """Readers go from coarse to fine, so a file that is gone would hide the finer ones too."""
    for partition in environments.find_removed():
        environments.provide(partition)
        losses = file_losses(environments, partition, partition.end)
        findings.add([Finding(*partition, WHOLE_FILE, f"{partition}: {REMOVED}", losses)])
    environments.removed = []


class RebuildingReader(ChunkReader):
    """Gives a damaged rollup chunk as the finer tier has it, and tells `findings` at its exit."""

    def __init__(
        self,
        environments: Environments,
        findings: Findings,
        cold: bool = True,
        do_without: bool = False,
    ) -> None:
        super().__init__(environments, cold, do_without)
        self._findings = findings
        self._sound: dict[int, tuple[lmdb.Transaction, set[bytes]]] = {}  # by tier
        self._found: dict[tuple[int, int, int], Finding] = {}

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self._found:
            self._findings.add(self._found.values())

    def in_place_of(self, damage: Damage, start: int, entity: int) -> bytes | None:
        tier = damage.tier
        chunk = derive(self, tier, start, entity) if tier > 1 else b""
        if damage[:3] not in self._found:
            self._found[damage[:3]] = self._finding(damage, chunk)
        return chunk or None

    def may_hide(self, tier: int, transaction: lmdb.Transaction, key: bytes) -> bool:
        return bool(self._unfit_beside(tier, transaction, key))

    def hidden(
        self, tier: int, transaction: lmdb.Transaction | None, start: int, entity: int
    ) -> Damage | None:
        key = KEY.pack(start // BLOCK_S, entity, 0)
        unfit = self._unfit_beside(tier, transaction, key) if transaction else []
        if unfit and (any(fits(key, one) for one in unfit) or derive(self, tier, start, entity)):
            damage = Damage(*Partition.holding(tier, start), WHOLE_FILE, "a key is damaged")
            self.report_damage(*damage)
            return damage
        return None

    def _unfit_beside(self, tier: int, transaction: lmdb.Transaction, key: bytes) -> list[bytes]:
        if tier == 1:  # where seconds are absent, the answer is marked as approximate
            return []
        if tier not in self._sound or self._sound[tier][0] is not transaction:
            self._sound[tier] = transaction, set()
        return unfit_beside(transaction, key, self._sound[tier][1])

    def _finding(self, damage: Damage, chunk: bytes) -> Finding:
        tier, start, entity, cause = damage
        if entity == WHOLE_FILE:
            partition = Partition(tier, start)
            losses = file_losses(self._environments, partition, partition.end)
            return Finding(tier, start, entity, str(damage), losses)
        if tier == 1 and self._cold and not self.has(1, start, entity):
            text = f"{self._cold.path}: {cause}; its rollups answer in its place"
            return Finding(1, self._cold.start, WHOLE_FILE, text, (), Stage.LEFT)
        return Finding(tier, start, entity, str(damage), tuple(self._losses(damage, chunk)))

    def _losses(self, damage: Damage, chunk: bytes) -> Iterator[Loss]:
        """Rollups that were sent as such have no finer data. A chunk had none of those if what is
        left of it still matches: its checksum, or else all that the checksum covers."""
        tier, start, entity, _ = damage
        stored, made = self.raw(tier, start, entity), sealed_value(start, entity, chunk)
        if tier == 1 or stored[:4] == made[:4] or stored[4:] == made[4:]:
            return
        if tier == WINDOW_S:
            yield Loss(entity, start, start + BLOCK_S)
            return
        for hour in range(start, start + DAY_S, HOUR_S):
            blocks = range(hour, hour + HOUR_S, BLOCK_S)
            if not all(self.has(WINDOW_S, block, entity) for block in blocks):
                yield Loss(entity, hour, hour + HOUR_S)
