"""Walks an LMDB file in a process of its own, since a damaged page can kill its reader."""

import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import lmdb
import msgpack

_COMMAND = [sys.executable, "-P", __file__]


def is_sound(path: Path) -> bool:
    return subprocess.run([*_COMMAND, path, "check"], capture_output=True).returncode == 0


def readable_entries(path: Path, direction: str) -> Iterator[tuple[bytes, bytes]]:
    """From the first key `forward`, or from the last `backward`, up to the damage."""
    command = [*_COMMAND, str(path), direction]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as walker:
        yield from msgpack.Unpacker(walker.stdout, use_list=False)


def _walk(path: str, mode: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with lmdb.open(path, subdir=False, readonly=True, create=False) as environment:
        with environment.begin() as transaction:
            cursor = transaction.cursor()
            for entry in cursor.iterprev() if mode == "backward" else cursor.iternext():
                if mode != "check":
                    sys.stdout.buffer.write(msgpack.packb(entry))
                    sys.stdout.buffer.flush()
        if mode == "check":  # a copy also reads the list of free pages, which writers need
            environment.copyfd(os.open(os.devnull, os.O_WRONLY), compact=True)


if __name__ == "__main__":
    _walk(*sys.argv[1:])
