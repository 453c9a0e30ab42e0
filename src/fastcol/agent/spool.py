"""Batches on disk, within a size cap. Each file holds batches of one priority, oldest first."""

import contextlib
import logging
import os
import re
from collections.abc import Collection

from fastcol.agent import saved
from fastcol.agent.encoded_batch import EncodedBatch, Losses, Priority
from fastcol.recordlog import RecordFormat
from fastcol.wire.frames import Body

log = logging.getLogger(__name__)

# The digit is the format's version. Then come the CRC-32, body size, size unpacked and items.
FORMAT = RecordFormat(b"FCS1", ">IIII", size_at=1, crc_at=0)
FILE_BYTES_MAX = 128 << 10
DAMAGED_NAME = "damaged"
_NAME = re.compile(r"([123])-(\d{12})(?:-(\d{1,20}))?\.spool")

_File = tuple[Priority, int, int]  # priority, serial number, era


def encode(batch: EncodedBatch) -> bytes:
    return FORMAT.encode(*batch.body, batch.items)


def decode(data: bytes, priority: Priority, era: int = 0) -> tuple[list[EncodedBatch], int]:
    """The whole batches, and how many bytes belong to none."""
    batches, bad_bytes = [], len(data)
    for record in filter(None, FORMAT.split(data)):
        unpacked_size, items = FORMAT.fields(record)
        batches.append(EncodedBatch(priority, items, Body(FORMAT.body(record), unpacked_size), era))
        bad_bytes -= len(record)
    return batches, bad_bytes


def _is_newer(path: str) -> bool:
    """After a downgrade, a file is kept for the release that can read it."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        magic = file.read(len(FORMAT.magic))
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
        self._growing: dict[Priority, _File] = {}
        self._copies: dict[EncodedBatch, tuple[_File, int]] = {}
        self._sending: _File | None = None
        self._failing = False
        os.makedirs(folder, mode=0o700, exist_ok=True)
        self._serial = 0
        for entry in os.scandir(folder):
            if match := _NAME.fullmatch(entry.name):
                self._serial = max(self._serial, int(match[2]))
                if not _is_newer(entry.path):
                    file = Priority(int(match[1])), int(match[2]), int(match[3] or 0)
                    self._grow(file, entry.stat().st_size)
        self._make_room(0, Priority.NOTES)

    @property
    def has_notes(self) -> bool:
        return any(file[0] == Priority.NOTES for file in self._sizes)

    def add(self, batch: EncodedBatch) -> bool:
        """False if the cap or the disk leaves no room for it."""
        data = encode(batch)
        if not self._make_room(len(data), batch.priority):
            return False
        file = self._growing.get(batch.priority)
        if file not in self._sizes or self._sizes[file] >= self._file_bytes or file[2] != batch.era:
            file = self._growing[batch.priority] = self._new_file(batch)
        if not self._write(file, data):
            return False
        self._grow(file, len(data))
        return True

    def keep_copies(self, batches: Collection[EncodedBatch]) -> None:
        """Keeps copies of just these unanswered batches. Only a restarted agent sends them."""
        for batch in self._copies.keys() - batches:
            saved.remove(self._path(self._copies.pop(batch)[0]))
        for batch in batches:
            if batch not in self._copies:
                data, file = encode(batch), self._new_file(batch)
                if self._make_room(len(data), batch.priority) and self._write(file, data):
                    self._copies[batch] = file, len(data)

    def read_next(self) -> list[EncodedBatch]:
        """The oldest file of the highest priority. It stays on disk until `settle`."""
        while self._sizes:
            file = self._sending = min(self._sizes, key=lambda file: (-file[0], file[1]))
            if self._growing.get(file[0]) == file:
                del self._growing[file[0]]
            if batches := self._read(file):
                return batches
            self.settle()
        return []

    def settle(self) -> None:
        """Every batch of the file from `read_next` has had its final answer."""
        if self._sending:
            self._remove(self._sending)
            self._sending = None

    def _new_file(self, batch: EncodedBatch) -> _File:
        self._serial += 1
        return batch.priority, self._serial, batch.era

    def _write(self, file: _File, data: bytes) -> bool:
        try:
            with open(self._path(file), "ab") as out:
                out.write(data)
        except OSError as error:
            if not self._failing:
                log.error("cannot write to the spool in %s: %s", self._folder, error.strerror)
            self._failing = True
            with contextlib.suppress(OSError):  # take back what was written
                if file in self._sizes:
                    os.truncate(self._path(file), self._sizes[file])
                else:
                    os.unlink(self._path(file))
            return False
        self._failing = False
        return True

    def _make_room(self, size: int, priority: Priority) -> bool:
        if size > self._bytes_max:
            return False
        size += sum(copied for _, copied in self._copies.values())
        while self.bytes + size > self._bytes_max:
            victim = min((file for file in self._sizes if file != self._sending), default=None)
            if victim is None or victim[0] > priority:
                return False
            for batch in self._read(victim):
                self._losses.count(batch)
            self._remove(victim)
        return True

    def _read(self, file: _File) -> list[EncodedBatch]:
        path = self._path(file)
        try:
            with open(path, "rb") as source:
                data = source.read()
        except OSError as error:
            self.damaged_files += 1
            log.error("cannot read the spool file %s: %s", path, error.strerror)
            return []
        batches, bad_bytes = decode(data, file[0], file[2])
        if bad_bytes:
            self.damaged_files += 1
            copy = os.path.join(self._folder, DAMAGED_NAME)
            log.error("%d bytes of %s are damaged; a copy is in %s", bad_bytes, path, copy)
            with contextlib.suppress(OSError), open(copy, "wb") as out:
                out.write(data)
        return batches

    def _grow(self, file: _File, size: int) -> None:
        self._sizes[file] = self._sizes.get(file, 0) + size
        self.bytes += size

    def _remove(self, file: _File) -> None:
        self.bytes -= self._sizes.pop(file)
        saved.remove(self._path(file))

    def _path(self, file: _File) -> str:
        era = f"-{file[2]}" if file[2] else ""
        return os.path.join(self._folder, f"{file[0]:d}-{file[1]:012d}{era}.spool")
