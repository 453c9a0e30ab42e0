"""What a worker sends. A request's body and a spool file are both a sequence of these messages."""

import re
from typing import Any, NamedTuple

import lz4.block
import msgpack

from fastcol import limits
from fastcol.recordlog import RecordFormat

MEDIA_TYPE = "application/x-fastcol-run"
MAGIC, VERSION = b"FRUN", 1
# After the magic: the version, the body's size, its size unpacked, and its CRC-32.
FORMAT = RecordFormat(MAGIC, "<BIII", size_at=1, crc_at=3)
STATES = ("running", "finished", "failed", "dead")
STEP_TIME = "step_time"
LAST_STEP = 2**53 - 1  # steps travel as float64
ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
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
        return FORMAT.encode(lz4.block.compress(packed, store_size=False), VERSION, len(packed))


def is_id(text: object) -> bool:
    return type(text) is str and bool(re.fullmatch(ID_PATTERN, text))


def is_name(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= limits.NAME_CHARS and text.isprintable()


def unpacked_bytes(encoded: bytes) -> int:
    return FORMAT.fields(encoded)[1]
