"""Chunks: their checksums, and where each is found."""

import heapq
import logging
import struct
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from typing import Any, NamedTuple, Self

import lmdb
from xxhash import xxh3_64_intdigest

from fastcol_server.core.storage.codec._layout import BLOCK_S
from fastcol_server.core.storage.embedded.cold.files import ColdAway, DayFile
from fastcol_server.core.storage.embedded.paging import KEY, LAST, MORE, PartWriter, keys_like
from fastcol_server.core.storage.embedded.partitions import Environments, Partition, remapping
from fastcol_server.core.storage.embedded.probe import DAMAGE_ERRORS
from fastcol_server.core.storage.tiers import PARTITION_S, TIER_NAMES, unknown_format

log = logging.getLogger(__name__)

VERSION = 1
HEADER = struct.Struct(">IB")  # checksum of all that follows, version
ARRIVAL_KEY = b"\0"  # when the partition last got new data
READ_ERRORS = (*DAMAGE_ERRORS, lmdb.BadTxnError)
WHOLE_FILE = 0  # in place of an entity

Chunks = dict[tuple[int, int], bytes]  # of one tier, by start and entity


class Damage(NamedTuple):
    tier: int
    start: int
    entity: int
    cause: str

    def __str__(self) -> str:
        partition = Partition.holding(self.tier, self.start)
        if self.entity == WHOLE_FILE:
            return f"{partition}: {self.cause}"
        return f"{partition}: the chunk of entity {self.entity} at {self.start}: {self.cause}"


def checksum_of(data: bytes, seed: int = 0) -> int:
    return xxh3_64_intdigest(data, seed) & 0xFFFFFFFF


def sealed_value(start: int, entity: int, chunk: bytes) -> bytes:
    """With its checksum and format."""
    rest = bytes([VERSION]) + chunk
    return checksum_of(rest + LAST, start // BLOCK_S << 32 | entity).to_bytes(4) + rest


class ChunkReader:
    """Reads through one snapshot of each partition. A damaged chunk reads as absent,
    unless a subclass has something `in_place_of` it.

    A day may be both local and cold, and its local chunks then win. A cold one that cannot be
    reached raises `ColdAway`, unless `cold_is_optional` is set.
    """

    def __init__(
        self, environments: Environments, cold: bool = True, cold_is_optional: bool = False
    ) -> None:
        self.damage: list[Damage] = []
        self._reported: set[Damage] = set()
        self._lacking: dict[int, Damage] = {}  # by tier, where its snapshot may lack chunks
        self._reads_cold, self._cold_is_optional = cold, cold_is_optional
        self._cold: DayFile | None = None  # goes with the snapshot of the 1 s tier
        self._environments = environments
        self._snapshots: dict[int, tuple[int, lmdb.Transaction | None, ExitStack]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._snapshots:
            self._snapshots.popitem()[1][2].close()

    def snapshot(self, tier: int, time: int) -> lmdb.Transaction | None:
        """Callers go through time in order, so one partition of each tier is kept."""
        held = self._snapshots.get(tier)
        if held is None or not 0 <= time - held[0] < PARTITION_S[tier]:
            if held:
                self._snapshots.pop(tier)[2].close()
            partition, stack = Partition.holding(tier, time), ExitStack()
            transaction = stack.enter_context(self._environments.reading(partition))
            held = self._snapshots[tier] = partition.start, transaction, stack
            self._lacking.pop(tier, None)
            if cause := self._environments.lack_in(partition, transaction):
                self._lacking[tier] = Damage(*partition, WHOLE_FILE, cause)
            if tier == 1 and self._reads_cold:  # last: a day is listed as cold before it leaves
                self._cold = self._environments.cold_file(partition.start)
                if self._cold:
                    stack.callback(self._cold.close)
        return held[1]

    def has_any(self, tier: int, start: int) -> bool:
        """Whether any entity may have a chunk there."""
        transaction, key = self.snapshot(tier, start), KEY.pack(start // BLOCK_S, 0, 0)
        if (tier == 1 and self._cold) or tier in self._lacking:
            return True
        if transaction is None:
            return False
        try:
            cursor = transaction.cursor()
            is_there = cursor.set_range(key) and cursor.key()[:4] == key[:4]
            return is_there or self.may_hide(tier, transaction, key)
        except READ_ERRORS:
            return True

    def has(self, tier: int, start: int, entity: int) -> bool:
        """Locally, whether sound or not."""
        transaction = self.snapshot(tier, start)
        try:
            return bool(transaction and transaction.get(KEY.pack(start // BLOCK_S, entity, 0)))
        except READ_ERRORS:
            return self.get(tier, start, entity) is not None  # which reports it

    def get(self, tier: int, start: int, entity: int) -> bytes | None:
        transaction = self.snapshot(tier, start)
        block = start // BLOCK_S
        try:
            value: Any = transaction.get(KEY.pack(block, entity, 0)) if transaction else None
            if value is None and (value := self._cold_value(tier, start, entity)) is None:
                lack = self._lacking.get(tier) or self.hidden(tier, transaction, start, entity)
                return self.in_place_of(lack, start, entity) if lack else None
            parts = []
            while transaction and value[-1:] == MORE:
                parts.append(value[:-1])
                value = transaction.get(KEY.pack(block, entity, len(parts)), LAST)
            if parts:
                value = b"".join([*parts, value])
            checksum, version = HEADER.unpack_from(value)
            if checksum != checksum_of(value[4:], block << 32 | entity):
                raise ValueError("its checksum is wrong")
        except (*READ_ERRORS, struct.error, ValueError) as error:
            damage = Damage(tier, start, entity, str(error))
            if isinstance(error, lmdb.Error):  # the snapshot answers no more after one
                self._snapshots.pop(tier)[2].close()
                damage = Damage(*Partition.holding(tier, start), WHOLE_FILE, str(error))
            self.report_damage(*damage)
            return self.in_place_of(damage, start, entity)
        if version != VERSION:
            raise unknown_format(f"a chunk of the {TIER_NAMES[tier]} tier", version, VERSION)
        return bytes(value[HEADER.size : -1])

    def in_place_of(self, damage: Damage, start: int, entity: int) -> bytes | None:
        return None

    def may_hide(self, tier: int, transaction: lmdb.Transaction, key: bytes) -> bool:
        """Whether a key may only seem absent."""
        return False

    def hidden(
        self, tier: int, transaction: lmdb.Transaction | None, start: int, entity: int
    ) -> Damage | None:
        """The damage that makes a chunk seem absent, if there is any."""
        return None

    def raw(self, tier: int, start: int, entity: int) -> bytes:
        """The stored bytes, unchecked."""
        transaction = self.snapshot(tier, start)
        try:
            found = b""
            if transaction:
                keys = keys_like(transaction, KEY.pack(start // BLOCK_S, entity, 0))
                found = b"".join(transaction.get(key, b"")[:-1] for key in keys)
            return found or (self._cold_value(tier, start, entity) or b"")[:-1]
        except (*READ_ERRORS, ValueError):
            return b""

    def listing(self, partition: Partition) -> Iterator[tuple[int, int]]:
        """The start and entity of each chunk."""
        places = self._local_listing(partition)
        if partition.tier > 1 or not self._reads_cold:
            return places
        return (place for place, _ in groupby(heapq.merge(places, self._cold_listing(partition))))

    def entities(self, tier: int, start: int) -> set[int]:
        """Those with a chunk there, in the snapshot that `get` reads."""
        transaction, first = self.snapshot(tier, start), KEY.pack(start // BLOCK_S, 0, 0)
        try:
            found = set(self._cold.entities(start) if tier == 1 and self._cold else ())
            if transaction:
                found.update(int.from_bytes(key[4:8]) for key in keys_like(transaction, first, 4))
        except (*READ_ERRORS, ValueError) as error:
            self.report_damage(tier, start, WHOLE_FILE, str(error))
            return set()
        return found

    def _cold_value(self, tier: int, start: int, entity: int) -> bytes | None:
        try:
            value = self._cold.get(start, entity) if tier == 1 and self._cold else None
        except ColdAway:
            if not self._cold_is_optional:
                raise
            self._cold = value = None
        return value and value + LAST

    def _cold_listing(self, partition: Partition) -> Iterator[tuple[int, int]]:
        if file := self._environments.cold_file(partition.start):
            with closing(file):
                for start in file.blocks:
                    try:
                        yield from ((start, entity) for entity in file.entities(start))
                    except ValueError as error:
                        self.report_damage(*partition, WHOLE_FILE, str(error))

    def _local_listing(self, partition: Partition) -> Iterator[tuple[int, int]]:
        previous = None
        with self._environments.reading(partition) as transaction:
            try:
                for key in transaction.cursor().iternext(values=False) if transaction else ():
                    if len(key) == KEY.size and key[:8] != previous:
                        previous = key[:8]
                        block, entity, _ = KEY.unpack(key)
                        if partition.start <= block * BLOCK_S < partition.end:
                            yield block * BLOCK_S, entity
            except READ_ERRORS as error:
                self.report_damage(*partition, WHOLE_FILE, str(error))

    def report_damage(self, tier: int, start: int, entity: int, cause: str) -> None:
        damage = Damage(tier, start, entity, cause)
        if damage not in self._reported:
            self._reported.add(damage)
            self.damage.append(damage)
            log.error("damaged data in %s", damage)

    def set_damage_aside(self) -> None:
        for damage in self.damage:
            if data := self.raw(*damage[:3]):
                name = f"{TIER_NAMES[damage.tier]}-{damage.start}-{damage.entity}.chunk"
                self._environments.set_aside(name, data, str(damage))


@remapping
def write_chunks(environments: Environments, tier: int, chunks: Chunks, now: int) -> None:
    """Durable on return."""
    for partition, places in groupby(sorted(chunks), lambda at: Partition.holding(tier, at[0])):
        with environments.writing(partition) as transaction:
            writer = PartWriter(transaction)
            changed = [writer.put(*place, sealed_value(*place, chunks[place])) for place in places]
            if any(changed):
                transaction.put(ARRIVAL_KEY, now.to_bytes(8))


@remapping
def delete_chunk(environments: Environments, tier: int, start: int, entity: int) -> None:
    with environments.writing(Partition.holding(tier, start)) as transaction:
        for key in list(keys_like(transaction, KEY.pack(start // BLOCK_S, entity, 0))):
            transaction.delete(key)


def last_arrival(environments: Environments, partition: Partition) -> int:
    with environments.reading(partition) as transaction, suppress(*READ_ERRORS):
        return int.from_bytes(transaction.get(ARRIVAL_KEY, b"")) if transaction else 0
    return 0


def kept_since(environments: Environments, partition: Partition) -> int:
    """The time from which its retention counts."""
    return max(partition.end, last_arrival(environments, partition))
