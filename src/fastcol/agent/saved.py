"""Small files of the state folder, each replaced whole and checked when it is read."""

import contextlib
import logging
import os
import zlib
from typing import Any

import msgpack

from fastcol.sources.jobs import files

log = logging.getLogger(__name__)

BYTES_MAX = 4 << 20
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW


def replace(path: str, data: bytes) -> None:
    with open(os.open(f"{path}.new", _NEW_FILE, 0o600), "wb") as file:
        file.write(data)
    os.replace(f"{path}.new", path)


def sealed(form: bytes, value: object) -> bytes:
    data: bytes = msgpack.packb(value)
    return form + zlib.crc32(data).to_bytes(4) + data


def unsealed(form: bytes, saved: bytes) -> Any:
    """None if it is damaged, or of another format."""
    data = saved[len(form) + 4 :]
    is_whole = saved.startswith(form + zlib.crc32(data).to_bytes(4))
    return msgpack.unpackb(data) if is_whole and data else None


def write(path: str, form: bytes, value: object) -> None:
    with contextlib.suppress(OSError):  # a full disk must not stop the agent
        replace(path, sealed(form, value))


def read(path: str, form: bytes) -> Any:
    """None if there is no such file, or it is damaged."""
    if (data := files.read(path, BYTES_MAX)) is None:
        return None
    if (value := unsealed(form, data)) is None:
        log.warning("%s is damaged, and is not used", path)
    return value


def remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
