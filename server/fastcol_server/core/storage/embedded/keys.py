"""Finds chunks whose keys are damaged. Such a chunk seems absent, and it misleads the search for
others; but the search then ends beside it, and it fails its checksum, whose seed is its key."""

from collections.abc import Iterator
from itertools import groupby

import lmdb

from fastcol_server.core.storage.embedded.chunks import HEADER, checksum_of
from fastcol_server.core.storage.embedded.paging import KEY, MORE


def fits(key: bytes, value: bytes) -> bool:
    """Whether a whole chunk, with its last part's closing byte, belongs under that key."""
    seed = int.from_bytes(key[:8])
    return len(value) > HEADER.size and int.from_bytes(value[:4]) == checksum_of(value[4:], seed)


def unfit_beside(transaction: lmdb.Transaction, key: bytes, sound: set[bytes]) -> list[bytes]:
    """The chunks on either side of an absent key that do not fit their own. `sound` keeps the
    pairs that do, so that the next absent key between them costs a single search."""
    cursor = transaction.cursor()
    after = bytes(cursor.key()) if cursor.set_range(key) else b""
    if after in sound:
        return []
    found = [_chunk_at(cursor)] if after else []
    if cursor.prev() if cursor.set_range(key) else cursor.last():
        found.append(_chunk_at(cursor))
    unfit = [value for own, value in found if len(own) == KEY.size and not _is_first(own, value)]
    if not unfit:
        sound.add(after)
    return unfit


def _is_first(key: bytes, value: bytes) -> bool:
    return key[8:] == b"\0\0" and fits(key, value)


def _chunk_at(cursor: lmdb.Cursor) -> tuple[bytes, bytes]:
    """Its first key and its value, from the entries as they lie, whatever their keys say."""
    while cursor.prev():
        if len(cursor.key()) != KEY.size or cursor.value()[-1:] != MORE:
            cursor.next()
            break
    else:
        cursor.first()
    key, parts = bytes(cursor.key()), [cursor.value()]
    while len(key) == KEY.size and parts[-1][-1:] == MORE and cursor.next():
        parts.append(cursor.value())
    return key, b"".join([*(part[:-1] for part in parts[:-1]), parts[-1]])


def unfit_keys(transaction: lmdb.Transaction) -> Iterator[bytes]:
    """Those of all the chunks in a file that fail their checksums."""
    entries = ((key, value) for key, value in transaction.cursor() if len(key) == KEY.size)
    for _, own in groupby(entries, lambda entry: entry[0][:8]):
        keys, parts = zip(*own, strict=True)
        if not _is_first(keys[0], b"".join([*(part[:-1] for part in parts[:-1]), parts[-1]])):
            yield from keys
