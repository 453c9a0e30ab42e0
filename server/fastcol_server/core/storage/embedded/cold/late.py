"""Late data for cold days waits on the local disk, unsealed, until the chunks that it must be
merged with have been fetched. So neither the journal nor sealing waits for the cold folder."""

import logging
import struct
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import lmdb
from xxhash import xxh3_64_intdigest

from fastcol.errors import FastcolError
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S
from fastcol_server.core.storage.embedded.head import Unsealed
from fastcol_server.core.storage.embedded.partitions import Environments, Partition, remapping
from fastcol_server.core.storage.interface import Range

log = logging.getLogger(__name__)

FOLDER = "late"
VERSION = 1
KEY = struct.Struct(">IIQ")  # start in blocks, entity, checksum: so a repeat is kept once


def name_of(day: int) -> str:
    return f"{FOLDER}/{Partition(1, day).date}.mdb"


def days(environments: Environments) -> list[int]:
    names = (path.stem for path in environments.folder.glob(f"{FOLDER}/????-??-??.mdb"))
    return sorted(int(datetime.fromisoformat(n).replace(tzinfo=UTC).timestamp()) for n in names)


@remapping
def park(environments: Environments, unsealed: Sequence[Unsealed]) -> None:
    by_day: dict[int, list[Unsealed]] = {}
    for one in unsealed:
        by_day.setdefault(one[1] - one[1] % DAY_S, []).append(one)
    for day, own in by_day.items():
        with environments.writing(name_of(day)) as transaction:
            for _, start, entity, data in own:
                value = bytes([VERSION]) + data
                transaction.put(_key(start, entity, value), value)


def waiting(
    environments: Environments, entities: Sequence[int], ranges: Sequence[Range]
) -> list[Unsealed]:
    """What bears on the ranges."""
    found: list[Unsealed] = []
    for day in days(environments):
        blocks = {
            block
            for start, end in ranges
            for block in range(max(day, start - start % BLOCK_S), min(day + DAY_S, end), BLOCK_S)
        }
        with environments.reading(name_of(day)) as transaction:
            for block in sorted(blocks) if transaction and entities else ():
                assert transaction
                wanted, first = set(entities), KEY.pack(block // BLOCK_S, min(entities), 0)
                last = KEY.pack(block // BLOCK_S, max(entities), 2**64 - 1)
                for key, value in _entries(transaction, first, last):
                    if KEY.unpack(key)[1] in wanted and (one := decode(key, value)):
                        found.append(one)
    return found


def entries(environments: Environments, day: int) -> Iterator[tuple[bytes, bytes]]:
    with environments.reading(name_of(day)) as transaction:
        yield from _entries(transaction, b"\0", b"\xff") if transaction else ()


def place_of(key: bytes) -> tuple[int, int]:
    block, entity, _ = KEY.unpack(key.ljust(KEY.size)[: KEY.size])
    return block * BLOCK_S, entity


def decode(key: bytes, value: bytes) -> Unsealed | None:
    start, entity = place_of(key)
    if key != _key(start, entity, value):
        log.error("damaged data in %s, of entity %d at %d", FOLDER, entity, start)
        return None
    if value[0] != VERSION:
        raise FastcolError(
            f"{FOLDER}/ has format {value[0]}, and this release reads format {VERSION}: "
            "upgrade fastcol"
        )
    return BLOCK_S, start, entity, value[1:]


@remapping
def drop(environments: Environments, day: int, keys: Sequence[bytes]) -> None:
    with environments.writing(name_of(day)) as transaction:
        for key in keys:
            transaction.delete(key)
        is_empty = not transaction.stat()["entries"]
    if is_empty:
        environments.remove(name_of(day))


def _key(start: int, entity: int, value: bytes) -> bytes:
    block = start // BLOCK_S
    return KEY.pack(block, entity, xxh3_64_intdigest(value, block << 32 | entity))


def _entries(
    transaction: lmdb.Transaction, first: bytes, last: bytes
) -> Iterator[tuple[bytes, bytes]]:
    cursor = transaction.cursor()
    for key, value in cursor if cursor.set_range(first) else ():
        if bytes(key) > last:
            return
        yield bytes(key), bytes(value)
