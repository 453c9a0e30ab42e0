"""Walks an LMDB file in a process of its own, since a damaged page can kill its reader."""

import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import lmdb
import msgpack

from fastcol.errors import Unavailable

DAMAGE_ERRORS = (lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.InvalidError)
_COMMAND = [sys.executable, "-P", __file__]
_DAMAGED = 3
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE)
# What else a walk meets in a damaged file. A copy calls pages that do not add up incompatible.
_WALK_ERRORS = (lmdb.BadTxnError, lmdb.IncompatibleError, lmdb.CursorFullError, lmdb.PanicError)


def map_bytes(path: Path) -> int:
    """The map only reserves addresses, but login nodes often cap those with `ulimit -v`."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    usual = 1 << 39 if limit == resource.RLIM_INFINITY else min(1 << 39, limit >> 27 << 20)
    return max(usual, 2 * path.stat().st_size)


def is_sound(path: Path) -> bool:
    done = subprocess.run([*_COMMAND, path, "check"], capture_output=True)
    return not _found_damage(path, done.returncode, done.stderr)


def readable_entries(path: Path, direction: str) -> Iterator[tuple[bytes, bytes]]:
    """From the first key `forward`, or from the last `backward`, up to the damage."""
    command = [*_COMMAND, str(path), direction]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as walker:
        yield from msgpack.Unpacker(walker.stdout, use_list=False)
        errors = walker.communicate()[1]
    _found_damage(path, walker.returncode, errors)


def _found_damage(path: Path, status: int, errors: bytes) -> bool:
    """A walk that fails for want of memory, or is killed, says nothing about the file."""
    if status == _DAMAGED or -status in _FAULTS:
        return True
    if status and path.exists():
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise Unavailable(f"cannot check {path}: {cause or f'the check ended with {status}'}")
    return False


def _walk(path: Path, mode: str) -> None:
    with lmdb.open(
        str(path), map_bytes(path), subdir=False, readonly=True, create=False
    ) as environment:
        with environment.begin() as transaction:
            cursor = transaction.cursor()
            for entry in cursor.iterprev() if mode == "backward" else cursor.iternext():
                if mode != "check":
                    sys.stdout.buffer.write(msgpack.packb(entry))
                    sys.stdout.buffer.flush()
        if mode == "check":  # a copy also reads the list of free pages, which writers need
            environment.copyfd(os.open(os.devnull, os.O_WRONLY), compact=True)


def _main(path: Path, mode: str) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while path.stat().st_size:
        try:
            _walk(path, mode)
            return 0
        except lmdb.MapResizedError:  # a writer has outgrown the map
            continue
        except (*DAMAGE_ERRORS, *_WALK_ERRORS, lmdb.VersionMismatchError):
            break
    return _DAMAGED


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1]), sys.argv[2]))
