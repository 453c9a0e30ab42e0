"""Keeps a fork out of the moments in which a run's threads hold what a child would inherit stuck:
the resolver's and TLS's locks, or the pipes of a program that is being started."""

import encodings.idna  # noqa: F401  # else a thread imports it, and a fork may copy that lock
import os
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

WAIT_S_MAX = 0.5  # whatever takes longer is only waiting, and must not hold up a fork

_lock = threading.RLock()
_began: dict[int, float] = {}  # by thread


@contextmanager
def held_off() -> Iterator[None]:
    with _lock:
        _began[threading.get_ident()] = time.monotonic()
    try:
        yield
    finally:
        _began.pop(threading.get_ident(), None)


def output_of(words: Sequence[str], seconds: float) -> bytes | None:
    """None if the program is missing, fails or takes too long."""
    with suppress(OSError, subprocess.SubprocessError):
        with held_off():
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(words, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet)
        with process:
            try:
                output = process.communicate(timeout=seconds)[0]
            finally:
                process.kill()
        return None if process.returncode else output
    return None


def _before() -> None:
    _lock.acquire()
    while time.monotonic() - max(_began.copy().values(), default=-WAIT_S_MAX) < WAIT_S_MAX:
        time.sleep(0.001)


def _in_child() -> None:
    _began.clear()
    _lock.release()


os.register_at_fork(before=_before, after_in_parent=_lock.release, after_in_child=_in_child)
