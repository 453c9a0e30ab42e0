"""What a worker tells the server. A request and a spool file are both a row of these messages."""

import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import lz4.block
import msgpack

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire._items import check_items

MEDIA_TYPE = "application/x-fastcol-run"
MAGIC, VERSION = b"FRUN", 1
HEADER = struct.Struct("<4sBIII")  # magic, version, the body's bytes, those unpacked, its CRC-32
STATES = ("running", "finished", "failed", "dead")
STEP_TIME = "step_time"
LAST_STEP = 2**53 - 1  # steps travel as float64
ID_RULE = "1 to 64 letters, digits, dots, dashes and underscores, with a letter or digit first"

# Metrics' names, and rows of little-endian float64: the step, the time, and a value for each name.
Table = tuple[list[str], bytes]


class Worker(NamedTuple):
    id: str
    launch: str  # the same for all workers that were started together
    rank: int
    workers: int
    start: float
    host: str | None = None
    job: str | None = None
    cluster: str | None = None
    gpus: list[str] | None = None  # UUIDs


class Message(NamedTuple):
    """Each stands alone, so that any order will do."""

    run: str
    name: str
    user: str | None
    account: str | None
    worker: Worker
    stream: str  # the worker's id, or another for a process that it has forked
    sequence: int  # from 0 in each stream
    time: float
    state: str
    dropped: int  # values, in this stream so far
    about: dict[str, Any] | None
    tables: list[Table]
    per_worker: list[str]  # names that are kept for this rank too

    def encode(self) -> bytes:
        packed = msgpack.packb({**self._asdict(), "worker": self.worker._asdict()})
        body: bytes = lz4.block.compress(packed, store_size=False)
        return HEADER.pack(MAGIC, VERSION, len(body), len(packed), zlib.crc32(body)) + body


def is_id(text: object) -> bool:
    return type(text) is str and bool(re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", text, re.A))


def is_name(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= limits.NAME_CHARS and text.isprintable()


def split(data: bytes) -> Iterator[bytes | None]:
    """Each sound message, and None for each damaged stretch."""
    at = 0
    while at < len(data):
        if len(data) - at >= HEADER.size:
            magic, _, size, _, checksum = HEADER.unpack_from(data, at)
            end = at + HEADER.size + size
            is_whole = magic == MAGIC and at + HEADER.size < end <= len(data)
            if is_whole and zlib.crc32(data[at + HEADER.size : end]) == checksum:
                yield data[at:end]
                at = end
                continue
        yield None
        if (at := data.find(MAGIC, at + 1)) < 0:
            return


def unpacked_bytes(encoded: bytes) -> int:
    return int(HEADER.unpack_from(encoded)[3])


def decode(encoded: bytes) -> Message:
    """For what `split` gives. The fields' values are not checked, and unknown ones are left out."""
    _, version, _, size, _ = HEADER.unpack_from(encoded)
    if version != VERSION:
        raise BadInput(
            f"a run's message has format {version}, and this release reads format {VERSION}: "
            "upgrade fastcol"
        )
    if size > limits.DECOMPRESSED_BYTES:
        raise BadInput(f"a run's message is over the limit of {limits.DECOMPRESSED_BYTES:,} bytes")
    try:
        plain = lz4.block.decompress(encoded[HEADER.size :], size)
        check_items(plain)
        fields = msgpack.unpackb(plain)
        fields["worker"] = Worker._make(fields["worker"][name] for name in Worker._fields)
        return Message._make(fields[name] for name in Message._fields)
    except (lz4.block.LZ4BlockError, ValueError, TypeError, KeyError) as error:
        raise BadInput(f"a run's message cannot be read: {error!r:.80}") from None
