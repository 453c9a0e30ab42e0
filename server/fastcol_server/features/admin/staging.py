"""Fills an empty folder so that, however the work ends, the same command can be run again."""

import fcntl
import json
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fastcol.disk import sync_path
from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.folder.folder import UNFINISHED

_DRAFT = f"{UNFINISHED}.files"


class Staging:
    """Files are written under `draft`, and moved up when all are there.

    The file UNFINISHED is there from first to last. Its lock says that the work goes on, and its
    lines name what has been made outside the draft.
    """

    def __init__(self, folder: Path, marker: BinaryIO) -> None:
        self.draft = folder / _DRAFT
        self._folder, self._marker = folder, marker

    def will_make(self, *paths: Path) -> None:
        """Paths are absolute, or names in the folder."""
        self._marker.write("".join(f"\n{json.dumps(str(path))}" for path in paths).encode())
        os.fsync(self._marker.fileno())

    def made(self) -> list[Path]:
        self._marker.seek(0)
        paths = [self.draft]
        for line in self._marker.read().splitlines():
            with suppress(ValueError):  # cut short, and so before its path was made
                paths.append(self._folder / json.loads(line))
        return paths

    def clear(self) -> None:
        for path in reversed(self.made()):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        self._marker.truncate(0)

    def move_up(self, last: str) -> None:
        entries = sorted(self.draft.iterdir(), key=lambda path: path.name == last)
        for path in entries:
            sync_path(path)
        self.will_make(*(Path(path.name) for path in entries))
        for path in entries:
            if path.name == last:
                sync_path(self._folder)
            path.rename(self._folder / path.name)
        self.draft.rmdir()
        sync_path(self._folder)


@contextmanager
def staging(folder: Path, last: str) -> Iterator[Staging]:
    """`last` is the file by which others know the folder for what it is."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (was_begun := (folder / UNFINISHED).exists()):
        _require_only(folder, [])
    with _sigterm_as_exit(), open(folder / UNFINISHED, "a+b", 0, opener=_private) as marker:
        _lock(folder, marker, was_begun)
        work = Staging(folder, marker)
        _require_only(folder, [folder / UNFINISHED, *work.made()])
        try:
            folder.chmod(0o700)  # one that was there already may be open to other users
            sync_path(folder)
            work.clear()
            work.draft.mkdir()
            yield work
            work.move_up(last)
            (folder / UNFINISHED).unlink()
        except BaseException:
            with suppress(OSError):  # the next try does it then
                work.clear()
                (folder / UNFINISHED).unlink()
            raise
        sync_path(folder)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _require_only(folder: Path, ours: list[Path]) -> None:
    if set(folder.iterdir()) - {folder / "lost+found", *ours}:
        raise BadInput(f"{folder} is not empty; nothing is ever written over, so name a new folder")


def _lock(folder: Path, marker: BinaryIO, was_begun: bool) -> None:
    try:
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Unavailable(f"another backup or restore is writing to {folder}") from None
    except OSError:  # a backup may lie on a file system that has no locks
        pass
    if not (status := os.fstat(marker.fileno())).st_nlink:
        raise Unavailable(f"another backup or restore has just written to {folder}")
    # It names files to remove, which is not for another account to say.
    if was_begun and status.st_size and status.st_uid != os.geteuid():
        raise BadInput(f"another account began to fill {folder}: run it as that one, or empty it")


@contextmanager
def _sigterm_as_exit() -> Iterator[None]:
    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, leave))
        yield
