"""Chunks in LMDB: keys, checksums and the cut into whole pages."""

import logging
import mmap
import struct
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import lmdb
from xxhash import xxh32_intdigest

from fastcol.errors import FastcolError
from fastcol_server.store._layout import BLOCK_S
from fastcol_server.store.partitions import PARTITION_S, TIER_NAMES, Environments, Partition

log = logging.getLogger(__name__)

VERSION = 1
KEY = struct.Struct(">IIH")  # start in blocks, entity, part: time first, so that sealing appends
HEADER = struct.Struct(">IBH")  # checksum of all that follows, version, parts
ARRIVAL_KEY = b"\0"  # when the partition last got new data

# LMDB rounds a large value up to whole pages. So a chunk's first part fills its pages exactly,
# and the rest goes into leaves, in pieces small enough to fill those well.
_PAGE_HEADER = 16
_LEAF_PIECE = 790


class Damage(NamedTuple):
    tier: int
    start: int
    entity: int
    cause: str

    def __str__(self) -> str:
        partition = Partition.holding(self.tier, self.start)
        return f"{partition}: the chunk of entity {self.entity} at {self.start}: {self.cause}"


def _checksum(key: bytes, rest: bytes) -> int:
    return xxh32_intdigest(rest, xxh32_intdigest(key))


def _cut(size: int) -> list[int]:
    """Where each part of a value of `size` bytes starts."""
    paged = (size + _PAGE_HEADER) // mmap.PAGESIZE * mmap.PAGESIZE - _PAGE_HEADER
    if size - paged > mmap.PAGESIZE * 0.92:
        return [0]
    return [0, *range(paged if paged > 0 else _LEAF_PIECE, size, _LEAF_PIECE)]


def _part_keys(transaction: lmdb.Transaction, first: bytes) -> Iterator[bytes]:
    cursor = transaction.cursor()
    if cursor.set_range(first):
        for key in cursor.iternext(values=False):
            if key[:8] != first[:8]:
                return
            yield bytes(key)


class ChunkReader:
    """Reads through one snapshot of each partition. A damaged chunk reads as absent."""

    def __init__(self, environments: Environments) -> None:
        self.damage: list[Damage] = []
        self._environments = environments
        self._snapshots: dict[int, tuple[int, lmdb.Transaction | None, ExitStack]] = {}

    def __enter__(self) -> "ChunkReader":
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
            held = (
                partition.start,
                stack.enter_context(self._environments.reading(partition)),
                stack,
            )
            self._snapshots[tier] = held
        return held[1]

    def get(self, tier: int, start: int, entity: int) -> bytes | None:
        transaction = self.snapshot(tier, start)
        block = start // BLOCK_S
        key = KEY.pack(block, entity, 0)
        try:
            value: Any = transaction.get(key) if transaction else None
            if transaction is None or value is None:
                return None
            checksum, version, parts = HEADER.unpack_from(value)
            for part in range(1, parts):
                value += transaction.get(KEY.pack(block, entity, part), b"")
        except (lmdb.CorruptedError, lmdb.PageNotFoundError, struct.error) as error:
            self.report_damage(tier, start, entity, str(error))
            return None
        if checksum != _checksum(key, value[4:]):
            self.report_damage(tier, start, entity, "its checksum is wrong")
            return None
        if version != VERSION:
            raise FastcolError(
                f"the {TIER_NAMES[tier]} tier has a chunk of format {version}, and this release "
                f"reads format {VERSION}: upgrade fastcol"
            )
        return bytes(value[HEADER.size :])

    def raw(self, tier: int, start: int, entity: int) -> bytes:
        """The stored bytes, unchecked."""
        transaction = self.snapshot(tier, start)
        if transaction is None:
            return b""
        keys = _part_keys(transaction, KEY.pack(start // BLOCK_S, entity, 0))
        return b"".join(transaction.get(key, b"") for key in keys)

    def listing(self, partition: Partition) -> Iterator[tuple[int, int]]:
        """The start and entity of each chunk."""
        transaction = self.snapshot(*partition)
        previous = None
        for key in transaction.cursor().iternext(values=False) if transaction else ():
            if len(key) == KEY.size and key[:8] != previous:
                previous = key[:8]
                block, entity, _ = KEY.unpack(key)
                yield block * BLOCK_S, entity

    def report_damage(self, tier: int, start: int, entity: int, cause: str) -> None:
        damage = Damage(tier, start, entity, cause)
        if damage not in self.damage:
            self.damage.append(damage)
            log.error("damaged data in %s", damage)


def write_chunks(
    environments: Environments, tier: int, chunks: Mapping[tuple[int, int], bytes], now: int
) -> None:
    """Store chunks by (start, entity), durably."""
    by_partition: dict[Partition, list[tuple[int, int]]] = {}
    for place in sorted(chunks):
        by_partition.setdefault(Partition.holding(tier, place[0]), []).append(place)
    for partition, places in by_partition.items():
        with environments.writing(partition) as transaction:
            changed = [_put(transaction, *place, chunks[place]) for place in places]
            if any(changed):
                transaction.put(ARRIVAL_KEY, now.to_bytes(8))


def _put(transaction: lmdb.Transaction, start: int, entity: int, chunk: bytes) -> bool:
    block = start // BLOCK_S
    key = KEY.pack(block, entity, 0)
    starts = _cut(HEADER.size + len(chunk))
    rest = HEADER.pack(0, VERSION, len(starts))[4:] + chunk
    value = _checksum(key, rest).to_bytes(4) + rest
    if transaction.get(key) is not None:
        old = list(_part_keys(transaction, key))
        if value == b"".join(transaction.get(part, b"") for part in old):
            return False
        for surplus in old[len(starts) :]:
            transaction.delete(surplus)
    for part, (begin, end) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
        transaction.put(KEY.pack(block, entity, part), value[begin:end])
    return True


def last_arrival(environments: Environments, partition: Partition) -> int:
    with environments.reading(partition) as transaction:
        return int.from_bytes(transaction.get(ARRIVAL_KEY, b"")) if transaction else 0
