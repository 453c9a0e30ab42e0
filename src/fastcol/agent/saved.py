"""Small files of the state folder, each replaced whole and checked when it is read."""

import contextlib
import logging
import os
import zlib
from typing import Any

import msgpack

from fastcol.sources import files

log = logging.getLogger(__name__)

BYTES_MAX = 4 << 20
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW


def write(path: str, form: bytes, value: object) -> bool:
    """False if that failed: a full disk must not stop the agent."""
    data: bytes = msgpack.packb(value)
    try:
        with open(os.open(f"{path}.new", _NEW_FILE, 0o600), "wb") as file:
            file.write(form + zlib.crc32(data).to_bytes(4) + data)
        os.replace(f"{path}.new", path)
    except OSError:
        return False
    return True


def read(path: str, form: bytes) -> Any:
    """None if there is no such file, or it is damaged or of another format."""
    if (whole := files.read(path, BYTES_MAX)) is None:
        return None
    data = whole[len(form) + 4 :]
    if data and whole.startswith(form + zlib.crc32(data).to_bytes(4)):
        return msgpack.unpackb(data)
    log.warning("%s is damaged, and is not used", path)
    return None


def remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)
