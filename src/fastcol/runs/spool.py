"""Messages on disk, a folder for each run. It needs no locks, which shared file systems may lack:
a message that is sent twice counts once, so only removing a file takes care."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fastcol import limits
from fastcol.batching import batched
from fastcol.runs import messages

CLOSED, OPEN = ".points", ".open"
FILE_BYTES = 1 << 20
REQUEST_BYTES = 2 << 20  # unpacked, unless one message has more
REQUEST_MESSAGES = 256
IDLE_S = 300  # a writer leaves a file that has been idle for this long
ABANDONED_S = 3 * IDLE_S


def default_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state) / "fastcol/runs"


def make_folder(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)


class Spool:
    """One stream's files. For one thread at a time."""

    def __init__(self, folder: Path, stream: str) -> None:
        self.folder = folder
        self._stem = f"{time.time_ns()}-{stream}"
        self._count = 0
        self._open: Path | None = None
        self._written = 0.0
        self._sizes: dict[Path, int] = {}  # oldest first

    def __bool__(self) -> bool:
        return bool(self._sizes)

    def add(self, data: bytes) -> None:
        if sum(self._sizes.values()) + len(data) > limits.RUN_SPOOL_BYTES:
            self._sizes = {path: size for path, size in self._sizes.items() if path.exists()}
            if sum(self._sizes.values()) + len(data) > limits.RUN_SPOOL_BYTES:
                raise OSError(f"it holds its limit of {limits.RUN_SPOOL_BYTES:,} bytes")
        if self._sizes.get(self._open or Path(), 0) > FILE_BYTES or (
            time.time() - self._written > IDLE_S
        ):
            self.close()
        if not self._open:
            make_folder(self.folder)
            self._count += 1
        path = self._open or self.folder / f"{self._stem}-{self._count:06d}{OPEN}"
        with open(path, "ab") as file:
            self._open, self._written = path, time.time()
            self._sizes[path] = self._sizes.get(path, 0) + len(data)
            file.write(data)

    def close(self) -> None:
        if path := self._open:
            self._open, size = None, self._sizes.pop(path, 0)
            with suppress(OSError):
                path = path.rename(path.with_suffix(CLOSED))
            self._sizes[path] = size

    def oldest(self) -> Path | None:
        if next(iter(self._sizes), None) == self._open:
            self.close()
        return next(iter(self._sizes), None)

    def remove(self, path: Path) -> None:
        self._sizes.pop(path, None)
        with suppress(OSError):
            path.unlink()


def requests(encoded: Sequence[bytes]) -> Iterator[list[bytes]]:
    return batched(encoded, messages.unpacked_bytes, REQUEST_BYTES, REQUEST_MESSAGES)


def send_file(path: Path, send: Callable[[list[bytes]], object]) -> int:
    """Gives how many stretches of it are damaged."""
    parts = list(messages.FORMAT.split(path.read_bytes()))
    sound = [part for part in parts if part]
    for some in requests(sound):
        send(some)
    return len(parts) - len(sound)


def is_done_with(path: Path) -> bool:
    """Whether nothing more will be written to it. Ask before reading it."""
    return path.suffix == CLOSED or time.time() - path.stat().st_mtime > ABANDONED_S
