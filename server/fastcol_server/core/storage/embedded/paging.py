"""Cuts a chunk into parts that fill LMDB's pages."""

import mmap
import struct
from collections.abc import Iterator

import lmdb

from fastcol_server.core.storage.codec._layout import BLOCK_S

KEY = struct.Struct(">IIH")  # start in blocks, entity, part: time first, so that sealing appends
LAST, MORE = b"\0", b"\1"  # the byte that ends each part

# LMDB rounds a large value up to whole pages. So a chunk's first part fills its pages exactly,
# and the rest goes into leaves: cut to fit where it is appended, else in pieces that pack well.
_PAGE_HEADER = 16
_LEAF_BYTES = mmap.PAGESIZE - _PAGE_HEADER
_ITEM_BYTES = 10 + KEY.size + len(MORE)  # what a part takes in a leaf, besides its data
_REFERENCE_BYTES = 10 + KEY.size + 8  # the same for a part with pages of its own
_LEAF_PIECE_MAX = _LEAF_BYTES // 2 - _ITEM_BYTES - 2
_LEAF_PIECE = 789


def _paged(size: int) -> int:
    """How much of a value goes into pages of its own."""
    whole = (size + len(MORE) + _PAGE_HEADER) // mmap.PAGESIZE * mmap.PAGESIZE
    paged = max(0, whole - len(MORE) - _PAGE_HEADER)
    return size if size - paged > mmap.PAGESIZE * 0.97 else paged


def keys_like(transaction: lmdb.Transaction, first: bytes, shared: int = 8) -> Iterator[bytes]:
    """Those that start with the same bytes; eight make it the parts of one chunk."""
    cursor = transaction.cursor()
    if cursor.set_range(first):
        for key in cursor.iternext(values=False):
            if key[:shared] != first[:shared]:
                return
            yield bytes(key)


class PartWriter:
    """Takes chunks in order of their keys."""

    def __init__(self, transaction: lmdb.Transaction) -> None:
        self._transaction = transaction
        cursor = transaction.cursor()
        self._last_key = bytes(cursor.key()) if cursor.last() else b""
        self._leaves = -1
        self._room = 0  # in the last leaf; not known until a new one has been seen to start

    def put(self, start: int, entity: int, value: bytes) -> bool:
        """Whether anything has changed."""
        transaction, block = self._transaction, start // BLOCK_S
        key = KEY.pack(block, entity, 0)
        appending = key > self._last_key
        old = [] if appending else list(keys_like(transaction, key))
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
