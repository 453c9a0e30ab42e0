"""Append-only files of what was acknowledged and may not be sealed yet."""

import fcntl
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgpack

from fastcol.disk import sync_path
from fastcol.errors import Unavailable
from fastcol_server.core.storage.codec._entries import pack_series
from fastcol_server.core.storage.embedded.chunks import checksum_of
from fastcol_server.core.storage.interface import Series
from fastcol_server.core.storage.tiers import unknown_format

VERSION = 1
MAGIC = b"\xfcJNL"
HEADER = struct.Struct(">4sII")  # magic, size and checksum of the body, whose first byte is VERSION
SEGMENT_BYTES = 64 << 20
SEGMENT_S = 60


def _encode(series: Sequence[Series]) -> bytes:
    body = bytes([VERSION]) + pack_series(series)
    return HEADER.pack(MAGIC, len(body), checksum_of(body)) + body


def segments(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.log"))


@contextmanager
def held(folder: Path, mode: int = fcntl.LOCK_SH) -> Iterator[None]:
    """While any process is inside, no segment is removed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def replay(path: Path, on_damage: Callable[[Path, int], None]) -> Iterator[list[Series]]:
    """A segment's entries. Damage is reported with its offset, and reading goes on after it."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:  # sealed and trimmed since it was listed
        return
    at = 0
    while 0 <= at <= len(data) - HEADER.size:
        magic, size, checksum = HEADER.unpack_from(data, at)
        body = data[at + HEADER.size : at + HEADER.size + size]
        if magic == MAGIC and body and checksum_of(body) == checksum:
            if body[0] != VERSION:
                raise unknown_format(f"the journal's {path}", body[0], VERSION)
            yield list(map(Series._make, msgpack.unpackb(body[1:], use_list=False)))
            at += HEADER.size + size
            continue
        following = data.find(MAGIC, at + 1)
        # An entry that stops at the end of the file was being written, and never acknowledged.
        if following >= 0 or magic != MAGIC or len(body) == size:
            on_damage(path, at)
        at = following


class Journal:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = folder
        self._numbers = [int(path.stem) for path in segments(folder)]
        self._next = max(self._numbers, default=0) + 1
        self._descriptor: int | None = None
        self._opened = 0.0
        self._size = 0

    def append(self, series: Sequence[Series], now: float) -> int:
        """Durable on return. Gives the segment's number."""
        entry = memoryview(_encode(series))
        if self._size >= SEGMENT_BYTES or abs(now - self._opened) >= SEGMENT_S:
            self.close()
        try:
            descriptor = self._descriptor if self._descriptor is not None else self._open(now)
            self._size += len(entry)
            while entry:
                entry = entry[os.write(descriptor, entry) :]
            os.fdatasync(descriptor)
        except OSError as error:
            self.close()  # nothing may follow a torn entry
            raise Unavailable(f"cannot write the journal in {self._folder}: {error}") from error
        return self._numbers[-1]

    def trim(self, oldest_needed: int | None) -> None:
        """Remove the segments before one, or all of them."""
        if oldest_needed is None:
            self.close()
        done = [n for n in self._numbers if oldest_needed is None or n < oldest_needed]
        if done:
            with suppress(BlockingIOError), held(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                for number in done:
                    self._path(number).unlink(missing_ok=True)
                    self._numbers.remove(number)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:012d}.log"

    def _open(self, now: float) -> int:
        self._descriptor = os.open(self._path(self._next), os.O_WRONLY | os.O_CREAT, 0o666)
        self._numbers.append(self._next)
        self._next += 1
        self._opened, self._size = now, 0
        sync_path(self._folder)
        return self._descriptor
