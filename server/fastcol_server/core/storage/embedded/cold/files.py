"""A cold day's file. It never changes, and is read without locks or a memory map: a fault in a
map of a network file system would stop or end the whole process."""

import os
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128

from fastcol.errors import Unavailable
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S
from fastcol_server.core.storage.embedded.background import TimeoutRunner
from fastcol_server.core.storage.tiers import unknown_format

T = TypeVar("T")

MAGIC = b"\xfcCLD\1"  # its last byte is the format
BLOCK = struct.Struct(">QII")  # where a block's index is, its size, its checksum
HEAD_BYTES = len(MAGIC) + DAY_S // BLOCK_S * BLOCK.size
ENTRY = np.dtype([("entity", ">u4"), ("size", ">u4"), ("offset", ">u8")])
PIECE_BYTES = 4 << 20


class ColdAway(Unavailable):
    """A cold day cannot be read just now."""


def _checksum(index: bytes, block: int) -> int:
    return xxh3_64_intdigest(index, block // BLOCK_S) & 0xFFFFFFFF


def write_day(
    path: Path, start: int, chunks: Iterable[tuple[int, int, bytes]], progress: Callable[[], None]
) -> None:
    """`chunks` are by start, then entity."""
    blocks = {}
    with open(path, "xb", PIECE_BYTES, opener=lambda name, how: os.open(name, how, 0o600)) as file:
        at = file.write(bytes(HEAD_BYTES))
        for block, own in groupby(chunks, lambda chunk: chunk[0]):
            entries = []
            for _, entity, value in own:
                entries.append((entity, len(value), at))
                at += file.write(value)
                progress()
            index = np.array(entries, ENTRY).tobytes()
            blocks[block] = at, len(index), _checksum(index, block)
            at += file.write(index)
            file.flush()
            os.fsync(file.fileno())  # often, since one long wait would pass for a hang
        file.seek(0)
        file.write(MAGIC)
        for block in range(start, start + DAY_S, BLOCK_S):
            file.write(BLOCK.pack(*blocks.get(block, (0, 0, _checksum(b"", block)))))
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # the check must read anew


def digest(path: Path, progress: Callable[[], None] = lambda: None) -> tuple[int, str]:
    found = xxh3_128()
    with open(path, "rb") as file:
        while piece := file.read(PIECE_BYTES):
            found.update(piece)
            progress()
        return file.tell(), found.hexdigest()


class DayFile:
    """For one thread. It is opened at the first read. Damage raises ValueError."""

    def __init__(
        self, path: Path, start: int, size: int | None, timeouts: TimeoutRunner | None = None
    ) -> None:
        """With no `size`, what a cut file lacks counts as damage. With no `timeouts`, calls wait
        for as long as it takes."""
        self.path, self.start, self._size, self._timeouts = path, start, size, timeouts
        self.blocks = range(start, start + DAY_S, BLOCK_S)
        self._descriptor: int | None = None
        self._head = b""
        self._indexes: dict[int, tuple[NDArray[np.int64], NDArray[np.void]]] = {}

    def entities(self, block: int) -> list[int]:
        found: list[int] = self._index(block)[0].tolist()
        return found

    def get(self, block: int, entity: int) -> bytes | None:
        entities, index = self._index(block)
        place = entities.searchsorted(entity)
        if place == len(entities) or entities[place] != entity:
            return None
        _, size, offset = index[place].item()
        return self._read(offset, size)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(ColdAway):
                self._call(lambda: os.close(descriptor))

    def _index(self, block: int) -> tuple[NDArray[np.int64], NDArray[np.void]]:
        if block not in self._indexes:
            self._head = self._head or self._read(0, HEAD_BYTES)
            if self._head[:4] == MAGIC[:4] and self._head[4] > MAGIC[4]:
                raise unknown_format(self.path, self._head[4], MAGIC[4])
            place = len(MAGIC) + (block - self.start) // BLOCK_S * BLOCK.size
            offset, size, checksum = BLOCK.unpack_from(self._head, place)
            data = self._read(offset, size) if size and max(offset >> 24, size) < 1 << 26 else b""
            if checksum != _checksum(data, block):
                raise ValueError(f"the index of its block at {block} fails its checksum")
            index = np.frombuffer(data, ENTRY)
            self._indexes[block] = index["entity"].astype(np.int64), index
        return self._indexes[block]

    def _read(self, offset: int, size: int) -> bytes:
        if self._descriptor is None:
            self._descriptor = self._call(self._open)
        descriptor = self._descriptor
        data = self._call(lambda: os.pread(descriptor, size, offset))
        if len(data) < size:
            raise ValueError("its file is cut short")
        return data

    def _open(self) -> int:
        descriptor = os.open(self.path, os.O_RDONLY)
        size = os.fstat(descriptor).st_size
        if self._size is not None and size != self._size:  # somebody may still be copying it
            os.close(descriptor)
            raise OSError(f"it has {size} bytes, and should have {self._size}")
        return descriptor

    def _call(self, call: Callable[[], T]) -> T:
        try:
            return self._timeouts.call(call) if self._timeouts else call()
        except OSError as error:
            raise ColdAway(
                f"the 1 s data of {self.path.name[:10]} is in the cold folder, and {self.path} "
                f"cannot be read: {error.strerror or error}"
            ) from None
