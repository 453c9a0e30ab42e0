"""Reads past a damaged rollup chunk by the next finer tier, and says what that cannot give."""

from collections.abc import Iterator

import lmdb

from fastcol.metrics import WINDOW_S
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
from fastcol_server.core.storage.tiers import FINER, derive


def file_losses(
    environments: Environments, partition: Partition, now: int = 2**62
) -> tuple[Loss, ...]:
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


def replace_removed(environments: Environments) -> None:
    """Readers go from coarse to fine, so a file that is gone would hide the finer ones too."""
    for partition in environments.find_removed():
        environments.provide(partition)
        losses = file_losses(environments, partition)
        environments.findings.add(
            Finding(*partition, WHOLE_FILE, f"{partition}: {REMOVED}", losses)
        )
    environments.removed = []


class RebuildingReader(ChunkReader):
    """Gives a damaged rollup chunk as the finer tier has it, and reports `found` at its exit."""

    def __init__(
        self, environments: Environments, cold: bool = True, cold_is_optional: bool = False
    ) -> None:
        super().__init__(environments, cold, cold_is_optional)
        self._sound: dict[int, tuple[lmdb.Transaction, set[bytes]]] = {}  # by tier
        self.found: dict[tuple[int, int, int], Finding] = {}

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self.found:
            self._environments.findings.add(*self.found.values())

    def in_place_of(self, damage: Damage, start: int, entity: int) -> bytes | None:
        tier = damage.tier
        chunk = derive(self, tier, start, entity) if tier > 1 else b""
        if damage[:3] not in self.found:
            self.found[damage[:3]] = self._finding(damage, chunk)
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
            losses = file_losses(self._environments, partition)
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
