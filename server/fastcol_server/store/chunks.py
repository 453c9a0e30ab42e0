"""Chunks in LMDB: keys, checksums and the cut into whole pages."""

import heapq
import logging
import mmap
import struct
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from typing import Any, NamedTuple

import lmdb
from xxhash import xxh3_64_intdigest

from fastcol.errors import FastcolError
from fastcol_server.store._layout import BLOCK_S, DAY_S
from fastcol_server.store.cold.files import ColdAway, DayFile
from fastcol_server.store.partitions import (
    DAMAGE_ERRORS,
    PARTITION_S,
    TIER_NAMES,
    Environments,
    Partition,
)

log = logging.getLogger(__name__)

VERSION = 1
KEY = struct.Struct(">IIH")  # start in blocks, entity, part: time first, so that sealing appends
HEADER = struct.Struct(">IB")  # checksum of all that follows, version
LAST, MORE = b"\0", b"\1"  # the byte that ends each part
ARRIVAL_KEY = b"\0"  # when the partition last got new data
READ_ERRORS = (*DAMAGE_ERRORS, lmdb.BadTxnError)
WHOLE_FILE = 0  # in place of an entity

# LMDB rounds a large value up to whole pages. So a chunk's first part fills its pages exactly,
# and the rest goes into leaves: cut to fit where it is appended, else in pieces that pack well.
_PAGE_HEADER = 16
_LEAF_BYTES = mmap.PAGESIZE - _PAGE_HEADER
_ITEM_BYTES = 10 + KEY.size + len(MORE)  # what a part takes in a leaf, besides its data
_REFERENCE_BYTES = 10 + KEY.size + 8  # the same for a part with pages of its own
_LEAF_PIECE_MAX = _LEAF_BYTES // 2 - _ITEM_BYTES - 2
_LEAF_PIECE = 789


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


def _paged(size: int) -> int:
    """How much of a value goes into pages of its own."""
    whole = (size + len(MORE) + _PAGE_HEADER) // mmap.PAGESIZE * mmap.PAGESIZE
    paged = max(0, whole - len(MORE) - _PAGE_HEADER)
    return size if size - paged > mmap.PAGESIZE * 0.97 else paged


def _part_keys(transaction: lmdb.Transaction, first: bytes) -> Iterator[bytes]:
    cursor = transaction.cursor()
    if cursor.set_range(first):
        for key in cursor.iternext(values=False):
            if key[:8] != first[:8]:
                return
            yield bytes(key)


class ChunkReader:
    """Reads through one snapshot of each partition. A damaged chunk reads as absent.

    A day may be both local and cold, and its local chunks then win. A cold one that cannot be
    reached raises `ColdAway`, unless `do_without` is set.
    """

    def __init__(
        self, environments: Environments, cold: bool = True, do_without: bool = False
    ) -> None:
        self.damage: list[Damage] = []
        self._reads_cold, self._do_without = cold, do_without
        self._cold: DayFile | None = None  # goes with the snapshot of the 1 s tier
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
            if tier == 1 and self._reads_cold:  # last: a day is listed as cold before it leaves
                self._cold = self._environments.cold_file(partition.start)
                if self._cold:
                    stack.callback(self._cold.close)
        return held[1]

    def has_any(self, tier: int, start: int) -> bool:
        """Whether any entity may have a chunk there."""
        transaction, key = self.snapshot(tier, start), KEY.pack(start // BLOCK_S, 0, 0)
        if tier == 1 and self._cold:
            return True
        if transaction is None:
            return False
        try:
            cursor = transaction.cursor()
            return cursor.set_range(key) and cursor.key()[:4] == key[:4]
        except READ_ERRORS:
            return True

    def has(self, tier: int, start: int, entity: int) -> bool:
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
                return None
            parts = []
            while transaction and value[-1:] == MORE:
                parts.append(value[:-1])
                value = transaction.get(KEY.pack(block, entity, len(parts)), LAST)
            if parts:
                value = b"".join([*parts, value])
            checksum, version = HEADER.unpack_from(value)
        except (*READ_ERRORS, struct.error, ValueError) as error:
            self.report_damage(tier, start, entity, str(error))
            if isinstance(error, lmdb.Error):  # the snapshot answers no more after one
                self._snapshots.pop(tier)[2].close()
            return None
        if checksum != checksum_of(value[4:], block << 32 | entity):
            self.report_damage(tier, start, entity, "its checksum is wrong")
            return None
        if version != VERSION:
            raise FastcolError(
                f"the {TIER_NAMES[tier]} tier has a chunk of format {version}, and this release "
                f"reads format {VERSION}: upgrade fastcol"
            )
        return bytes(value[HEADER.size : -1])

    def raw(self, tier: int, start: int, entity: int) -> bytes:
        """The stored bytes, unchecked."""
        transaction = self.snapshot(tier, start)
        try:
            found = b""
            if transaction:
                keys = _part_keys(transaction, KEY.pack(start // BLOCK_S, entity, 0))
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

    def _cold_value(self, tier: int, start: int, entity: int) -> bytes | None:
        try:
            value = self._cold.get(start, entity) if tier == 1 and self._cold else None
        except ColdAway:
            if not self._do_without:
                raise
            self._cold = value = None
        return value and value + LAST

    def _cold_listing(self, partition: Partition) -> Iterator[tuple[int, int]]:
        if file := self._environments.cold_file(partition.start):
            with closing(file):
                for start in range(partition.start, partition.start + DAY_S, BLOCK_S):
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
            writer = _Writer(transaction)
            changed = [writer.put(*place, chunks[place]) for place in places]
            if any(changed):
                transaction.put(ARRIVAL_KEY, now.to_bytes(8))


class _Writer:
    """Takes chunks in order of their keys."""

    def __init__(self, transaction: lmdb.Transaction) -> None:
        self._transaction = transaction
        cursor = transaction.cursor()
        self._last_key = bytes(cursor.key()) if cursor.last() else b""
        self._leaves = -1
        self._room = 0  # in the last leaf; not known until a new one has been seen to start

    def put(self, start: int, entity: int, chunk: bytes) -> bool:
        """Whether anything has changed."""
        transaction, block = self._transaction, start // BLOCK_S
        value = sealed_value(start, entity, chunk)
        key = KEY.pack(block, entity, 0)
        appending = key > self._last_key
        old = [] if appending else list(_part_keys(transaction, key))
        if old and value == b"".join(transaction.get(part, b"")[:-1] for part in old):
            return False
        begin, part, paged = 0, 0, _paged(len(value))
        while begin < len(value):
            end = paged if begin < paged else begin + self._piece_bytes(appending)
            data = value[begin:end] + (MORE if end < len(value) else LAST)
            if appending:
                self._append(KEY.pack(block, entity, part), data, begin < paged)
            else:
                transaction.put(KEY.pack(block, entity, part), data)
            begin, part = end, part + 1
        for surplus in old[part:]:
            transaction.delete(surplus)
        return True

    def _piece_bytes(self, appending: bool) -> int:
        if not appending:
            return _LEAF_PIECE
        fits = self._room - _ITEM_BYTES
        return fits if _ITEM_BYTES < fits < _LEAF_PIECE_MAX else _LEAF_PIECE_MAX

    def _append(self, key: bytes, data: bytes, has_pages: bool) -> None:
        if self._leaves < 0:
            self._leaves = self._transaction.stat()["leaf_pages"]
        added = self._transaction.put(key, data, append=True)
        assert added, "keys must rise"
        if (leaves := self._transaction.stat()["leaf_pages"]) != self._leaves:
            self._leaves, self._room = leaves, _LEAF_BYTES
        size = _REFERENCE_BYTES if has_pages else _ITEM_BYTES - len(MORE) + len(data)
        self._room -= size + size % 2


def delete_chunk(environments: Environments, tier: int, start: int, entity: int) -> None:
    with environments.writing(Partition.holding(tier, start)) as transaction:
        for key in list(_part_keys(transaction, KEY.pack(start // BLOCK_S, entity, 0))):
            transaction.delete(key)


def last_arrival(environments: Environments, partition: Partition) -> int:
    with environments.reading(partition) as transaction, suppress(*READ_ERRORS):
        return int.from_bytes(transaction.get(ARRIVAL_KEY, b"")) if transaction else 0
    return 0
