"""Checksummed records in a row. A reader skips damage, and goes on at the next sound record."""

import struct
import zlib
from collections.abc import Iterator


class RecordFormat:
    """A record is `magic`, a header laid out as `struct` says in `header`, and a body.

    Field number `size_at` of the header is the body's size, and field `crc_at` is a CRC-32 of
    all that follows that field. The other fields are the user's.
    """

    def __init__(self, magic: bytes, header: str, size_at: int, crc_at: int) -> None:
        self.magic, self._size_at, self._crc_at = magic, size_at, crc_at
        self._header = struct.Struct(header)  # a byte order, then one letter for each field
        self._body_start = len(magic) + self._header.size
        self._checked_start = len(magic) + struct.calcsize(header[: crc_at + 2])

    def encode(self, body: bytes, *own_fields: int) -> bytes:
        fields = list(own_fields)
        for at, value in sorted([(self._size_at, len(body)), (self._crc_at, 0)]):
            fields.insert(at, value)
        checked = (self.magic + self._header.pack(*fields))[self._checked_start :]
        fields[self._crc_at] = zlib.crc32(body, zlib.crc32(checked))
        return self.magic + self._header.pack(*fields) + body

    def fields(self, record: bytes) -> list[int]:
        """The user's fields, as they were given to `encode`."""
        fields = self._header.unpack_from(record, len(self.magic))
        return [value for at, value in enumerate(fields) if at not in (self._size_at, self._crc_at)]

    def body(self, record: bytes) -> bytes:
        return record[self._body_start :]

    def split(self, data: bytes) -> Iterator[bytes | None]:
        """Each sound record, and None for each damaged stretch."""
        at = 0
        while 0 <= at < len(data):
            record = self._record_at(data, at)
            yield record
            at = at + len(record) if record else data.find(self.magic, at + 1)

    def _record_at(self, data: bytes, at: int) -> bytes | None:
        start = at + self._body_start
        if start > len(data) or not data.startswith(self.magic, at):
            return None
        fields = self._header.unpack_from(data, at + len(self.magic))
        end = start + fields[self._size_at]
        # No body is empty: zeros that a crash left would pass for one, since its CRC-32 is 0.
        if not start < end <= len(data):
            return None
        is_sound = zlib.crc32(data[at + self._checked_start : end]) == fields[self._crc_at]
        return data[at:end] if is_sound else None
