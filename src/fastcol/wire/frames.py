"""Frames: a fixed header, then a msgpack body that may be LZ4-compressed."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import lz4.block
import msgpack

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire._ids import expanded
from fastcol.wire._items import check_items

VERSION = 1
DEFAULT_PORT = 7470
MAGIC = b"FC"
HEADER = struct.Struct(">2sBBIII")  # magic, version, type, sequence, body size, size unpacked

_new = tuple.__new__  # a named tuple's own constructor takes three times as long


class ProtocolError(BadInput):
    """The peer broke the protocol, and the connection cannot go on."""


class FrameType(IntEnum):
    HELLO = 1
    WELCOME = 2
    BATCH = 3
    STORED = 4
    RETRY = 5
    REFUSED = 6
    ERROR = 7


class Body(NamedTuple):
    """An encoded message. It has no sequence number, so it can be kept and sent again."""

    data: bytes
    unpacked_size: int = 0  # 0 where `data` is not compressed

    @classmethod
    def of(cls, message: object) -> "Body":
        plain: bytes = msgpack.packb(message)
        packed: bytes = lz4.block.compress(plain, store_size=False)
        return cls(packed, len(plain)) if len(packed) < len(plain) else cls(plain)

    def decode(self, most_items: int = 0) -> Any:
        """The message, or None for an empty body. By default it may have a batch's items."""
        data = self.data
        if self.unpacked_size:
            try:
                data = lz4.block.decompress(data, uncompressed_size=self.unpacked_size)
            except lz4.block.LZ4BlockError:
                data = b""
            if len(data) != self.unpacked_size:
                raise BadInput(
                    f"the body is not a raw LZ4 block of {self.unpacked_size} bytes "
                    "(it takes no size prefix and no LZ4 frame header)"
                )
        if data:
            check_items(data, most_items)
        try:
            return msgpack.unpackb(data, ext_hook=expanded) if data else None
        except (ValueError, TypeError, msgpack.UnpackException) as error:
            cause = str(error) or type(error).__name__
            raise BadInput(f"the body is not one msgpack value: {cause}") from None


EMPTY = Body(b"")


class Frame(NamedTuple):
    type: int
    sequence: int = 0
    body: Body = EMPTY

    def encode(self) -> bytes:
        data, unpacked_size = self.body
        header = HEADER.pack(MAGIC, VERSION, self.type, self.sequence, len(data), unpacked_size)
        return header + data


class FrameReader:
    """Bytes in, frames out."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def __iter__(self) -> Iterator[Frame]:
        """The whole frames so far. Those not taken stay for the next iteration."""
        buffer = self._buffer
        while buffer:
            if not buffer.startswith(MAGIC) and buffer != MAGIC[:1]:
                raise ProtocolError(f"a frame starts with 'FC', not {bytes(buffer[:8])!r}")
            if len(buffer) < HEADER.size:
                return
            _, version, frame_type, sequence, size, unpacked_size = HEADER.unpack_from(buffer)
            _check_header(version, size, unpacked_size)
            end = HEADER.size + size
            if len(buffer) < end:
                return
            body = _new(Body, (bytes(buffer[HEADER.size : end]), unpacked_size))
            del buffer[:end]
            yield _new(Frame, (frame_type, sequence, body))


def _check_header(version: int, size: int, unpacked_size: int) -> None:
    if version != VERSION:
        raise ProtocolError(f"protocol version {version} is unknown; this side speaks {VERSION}")
    if size > limits.FRAME_BYTES:
        raise ProtocolError(f"a body of {size} bytes is over the limit of {limits.FRAME_BYTES}")
    if unpacked_size > limits.DECOMPRESSED_BYTES:
        raise ProtocolError(
            f"a body that unpacks to {unpacked_size} bytes is over the limit of "
            f"{limits.DECOMPRESSED_BYTES}"
        )
