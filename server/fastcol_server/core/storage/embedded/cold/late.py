"""Late data for cold days waits on the local disk, unsealed, until the chunks that it must be
merged with have been fetched. So neither the journal nor sealing waits for the cold folder."""

import logging
import struct
from collections.abc import Iterator, Sequence
from itertools import groupby

import lmdb
from xxhash import xxh3_64_intdigest

from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S
from fastcol_server.core.storage.embedded.partitions import Environments, remapping
from fastcol_server.core.storage.interface import Range
from fastcol_server.core.storage.tiers import Unsealed, date_of, unknown_format

log = logging.getLogger(__name__)

FOLDER = "late"
VERSION = 1
KEY = struct.Struct(">IIQ")  # start in blocks, entity, checksum: so a repeat is kept once


def name_of(day: int) -> str:
    return f"{FOLDER}/{date_of(day)}.mdb"


def days(environments: Environments) -> list[int]:
    return environments.starts_in(FOLDER)


@remapping
def park(environments: Environments, unsealed: Sequence[Unsealed]) -> None:
    for day, own in groupby(unsealed, lambda one: one[1] - one[1] % DAY_S):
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
            for block in sorted(blocks) if entities else ():
                wanted, first = set(entities), KEY.pack(block // BLOCK_S, min(entities), 0)
                last = KEY.pack(block // BLOCK_S, max(entities), 2**64 - 1)
                for key, value in _entries(transaction, first, last):
                    if KEY.unpack(key)[1] in wanted and (one := decode(key, value)):
                        found.append(one)
    return found


def entries(environments: Environments, day: int) -> Iterator[tuple[bytes, bytes]]:
    with environments.reading(name_of(day)) as transaction:
        yield from _entries(transaction, b"\0", b"\xff")


def place_of(key: bytes) -> tuple[int, int]:
    block, entity, _ = KEY.unpack(key.ljust(KEY.size)[: KEY.size])
    return block * BLOCK_S, entity


def decode(key: bytes, value: bytes) -> Unsealed | None:
    start, entity = place_of(key)
    if key != _key(start, entity, value):
        log.error("damaged data in %s, of entity %d at %d", FOLDER, entity, start)
        return None
    if value[0] != VERSION:
        raise unknown_format(f"{FOLDER}/", value[0], VERSION)
    return BLOCK_S, start, entity, value[1:]


def drop(environments: Environments, day: int, keys: Sequence[bytes]) -> None:
    if not environments.delete(name_of(day), keys):
        environments.remove(name_of(day))


def _key(start: int, entity: int, value: bytes) -> bytes:
    block = start // BLOCK_S
    return KEY.pack(block, entity, xxh3_64_intdigest(value, block << 32 | entity))


def _entries(
    transaction: lmdb.Transaction | None, first: bytes, last: bytes
) -> Iterator[tuple[bytes, bytes]]:
    cursor = transaction.cursor() if transaction else None
    for key, value in cursor if cursor and cursor.set_range(first) else ():
        if bytes(key) > last:
            return
        yield bytes(key), bytes(value)
