"""Batches on disk, within a size cap. Each file holds parcels of one rank, oldest first."""

import contextlib
import logging
import os
import re
import struct
import zlib

from fastcol.agent.parcel import Losses, Parcel, Rank
from fastcol.wire.frames import Body

log = logging.getLogger(__name__)

MAGIC = b"FCS1"  # the digit is the format's version
PREFIX = struct.Struct(">4sI")  # magic, CRC-32 of the rest
FIELDS = struct.Struct(">III")  # body size, size unpacked, items
FILE_BYTES_MAX = 128 << 10
DAMAGED_NAME = "damaged"
_NAME = re.compile(r"([123])-(\d{12})\.spool")

_File = tuple[Rank, int]  # rank, serial number


def encode(parcel: Parcel) -> bytes:
    data, unpacked_size = parcel.body
    rest = FIELDS.pack(len(data), unpacked_size, parcel.items) + data
    return PREFIX.pack(MAGIC, zlib.crc32(rest)) + rest


def decode(data: bytes, rank: Rank) -> tuple[list[Parcel], int]:
    """The whole parcels, and how many bytes belong to none."""
    parcels = []
    at = good = 0
    while 0 <= (at := data.find(MAGIC, at)) <= len(data) - PREFIX.size - FIELDS.size:
        rest = at + PREFIX.size
        size, unpacked_size, items = FIELDS.unpack_from(data, rest)
        end = rest + FIELDS.size + size
        if end <= len(data) and zlib.crc32(data[rest:end]) == PREFIX.unpack_from(data, at)[1]:
            parcels.append(Parcel(rank, items, Body(data[end - size : end], unpacked_size)))
            good += end - at
            at = end
        else:
            at += 1
    return parcels, len(data) - good


def _is_newer(path: str) -> bool:
    """After a downgrade, a file is kept for the release that can read it."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        magic = file.read(len(MAGIC))
        if re.fullmatch(rb"FCS[2-9]", magic):
            log.error("%s has spool format %c, which needs a newer agent", path, magic[-1])
            return True
    return False


class Spool:
    def __init__(self, folder: str, bytes_max: int, losses: Losses) -> None:
        self.bytes = self.damaged_files = 0
        self._folder, self._bytes_max, self._losses = folder, bytes_max, losses
        self._file_bytes = min(FILE_BYTES_MAX, bytes_max // 16)
        self._sizes: dict[_File, int] = {}
        self._growing: dict[Rank, _File] = {}
        self._lent: _File | None = None
        self._failing = False
        os.makedirs(folder, mode=0o700, exist_ok=True)
        self._serial = 0
        for entry in os.scandir(folder):
            if match := _NAME.fullmatch(entry.name):
                self._serial = max(self._serial, int(match[2]))
                if not _is_newer(entry.path):
                    self._grow((Rank(int(match[1])), int(match[2])), entry.stat().st_size)
        self._make_room(0, Rank.NOTES)

    def add(self, parcel: Parcel) -> bool:
        """False if the cap or the disk leaves no room for it."""
        data = encode(parcel)
        if len(data) > self._bytes_max or not self._make_room(len(data), parcel.rank):
            return False
        file = self._growing.get(parcel.rank)
        if file not in self._sizes or self._sizes[file] >= self._file_bytes:
            self._serial += 1
            file = self._growing[parcel.rank] = (parcel.rank, self._serial)
        try:
            with open(self._path(file), "ab") as out:
                out.write(data)
        except OSError as error:
            self._undo_write(file, error)
            return False
        self._failing = False
        self._grow(file, len(data))
        return True

    def lend(self) -> list[Parcel]:
        """The oldest file of the highest rank. It stays on disk until `settle`."""
        while self._sizes:
            file = self._lent = min(self._sizes, key=lambda file: (-file[0], file[1]))
            if self._growing.get(file[0]) == file:
                del self._growing[file[0]]
            if parcels := self._read(file):
                return parcels
            self.settle()
        return []

    def settle(self) -> None:
        """Every parcel of the lent file has had its final answer."""
        if self._lent:
            self._remove(self._lent)
            self._lent = None

    def _make_room(self, size: int, rank: Rank) -> bool:
        while self.bytes + size > self._bytes_max:
            victim = min((file for file in self._sizes if file != self._lent), default=None)
            if victim is None or victim[0] > rank:
                return False
            for parcel in self._read(victim):
                self._losses.count(parcel)
            self._remove(victim)
        return True

    def _read(self, file: _File) -> list[Parcel]:
        path = self._path(file)
        try:
            with open(path, "rb") as source:
                data = source.read()
        except OSError as error:
            self.damaged_files += 1
            log.error("cannot read the spool file %s: %s", path, error.strerror)
            return []
        parcels, bad_bytes = decode(data, file[0])
        if bad_bytes:
            self.damaged_files += 1
            copy = os.path.join(self._folder, DAMAGED_NAME)
            log.error("%d bytes of %s are damaged; a copy is in %s", bad_bytes, path, copy)
            with contextlib.suppress(OSError), open(copy, "wb") as out:
                out.write(data)
        return parcels

    def _undo_write(self, file: _File, error: OSError) -> None:
        if not self._failing:
            log.error("cannot write to the spool in %s: %s", self._folder, error.strerror)
        self._failing = True
        with contextlib.suppress(OSError):
            if file in self._sizes:
                os.truncate(self._path(file), self._sizes[file])
            else:
                os.unlink(self._path(file))

    def _grow(self, file: _File, size: int) -> None:
        self._sizes[file] = self._sizes.get(file, 0) + size
        self.bytes += size

    def _remove(self, file: _File) -> None:
        self.bytes -= self._sizes.pop(file)
        with contextlib.suppress(OSError):
            os.unlink(self._path(file))

    def _path(self, file: _File) -> str:
        return os.path.join(self._folder, f"{file[0]:d}-{file[1]:012d}.spool")
