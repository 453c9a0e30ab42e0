"""What a place for chunks must do, and the one that is a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from fastcol import limits
from fastcol.disk import sync_path
from fastcol.errors import Unavailable


class Backend(Protocol):
    """Any thread may call it. One that cannot be reached raises Unavailable."""

    def put(self, name: str, data: bytes) -> None:
        """Durable on return. A name is written once, and is not read before that has returned."""

    def get(self, name: str) -> bytes | None:
        """None only if the store is there and lacks it."""

    def delete(self, name: str) -> None:
        """It may be gone already."""


class FolderBackend:
    def __init__(self, root: Path, must_exist: bool = True) -> None:
        """A root that must exist and does not is taken for a disk that is not mounted."""
        self.root = root
        self._must_exist = must_exist
        self._made: set[Path] = set()

    def put(self, name: str, data: bytes) -> None:
        path = self.root / name
        with self._errors("write to"):
            self._require_root()
            self.make_folder(path.parent)
            with open(path, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
                _spare_page_cache(file.fileno())
            sync_path(path.parent)

    def get(self, name: str) -> bytes | None:
        with self._errors("read from"):
            try:
                with open(self.root / name, "rb", buffering=0) as file:
                    size = min(os.fstat(file.fileno()).st_size, limits.CHUNK_BYTES + 1)
                    data = file.read(size)
                    _spare_page_cache(file.fileno())
                    return data
            except FileNotFoundError:
                self._require_root()
                return None

    def delete(self, name: str) -> None:
        with self._errors("delete from"):
            self._require_root()
            (self.root / name).unlink(missing_ok=True)

    def make_folder(self, folder: Path) -> None:
        if folder not in self._made or not folder.is_dir():
            for level in (self.root, folder):
                level.mkdir(0o700, exist_ok=True)
                sync_path(level.parent)
            self._made.add(folder)

    def _require_root(self) -> None:
        if self._must_exist and not self.root.is_dir():
            raise Unavailable(f"the artefacts' folder {self.root} is gone; is its disk mounted?")

    @contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"cannot {action} {self.root}: {error.strerror or error}") from None


def _spare_page_cache(descriptor: int) -> None:
    """A checkpoint would push out the pages that queries read."""
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
