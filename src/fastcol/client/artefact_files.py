"""Turns a file or a folder into one stream of bytes, and back."""

import os
import secrets
import shutil
import stat
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from fastcol.errors import BadInput

BLOCK_BYTES = 1 << 20


class Reader:
    """Reads from blocks as from a file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def read(self, n: int) -> bytes:
        while not self._rest:
            if (block := next(self._blocks, None)) is None:
                return b""
            self._rest = memoryview(block)
        piece, self._rest = self._rest[:n], self._rest[n:]
        return bytes(piece)


class Source:
    """A folder becomes a tar archive with no times or owners, so that equal files give equal bytes.

    Links are followed: a checkpoint must be whole without the disk that it came from.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.files = 0 if stat.S_ISDIR(_status(path).st_mode) else None

    def blocks(self) -> Iterator[bytes]:
        try:
            if self.files is None:
                yield from _content(self._path, _status(self._path))
            else:
                yield from self._folder(self._path, ())
                yield bytes(2 * tarfile.BLOCKSIZE)
        except OSError as error:
            raise _unreadable(error.filename or self._path, error) from None

    def _folder(self, folder: Path, above: tuple[Path, ...]) -> Iterator[bytes]:
        if folder.resolve() in above:
            raise BadInput(f"{folder} is a link to a folder that holds it")
        names = sorted(os.listdir(folder))
        for path in (folder / name for name in names):
            status, entry = _status(path), tarfile.TarInfo(str(path.relative_to(self._path)))
            entry.mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
            if stat.S_ISDIR(status.st_mode):
                entry.type = tarfile.DIRTYPE
                yield entry.tobuf(tarfile.PAX_FORMAT)
                yield from self._folder(path, (*above, folder.resolve()))
            else:
                entry.size, self.files = status.st_size, (self.files or 0) + 1
                yield entry.tobuf(tarfile.PAX_FORMAT)
                yield from _content(path, status)
                yield bytes(-entry.size % tarfile.BLOCKSIZE)
        if sorted(os.listdir(folder)) != names:
            raise _changed(folder)


def _unreadable(path: object, error: OSError) -> BadInput:
    return BadInput(f"cannot read {path}: {error.strerror or error}")


def _changed(path: Path) -> BadInput:
    return BadInput(f"{path} changed while it was being read, so nothing was saved")


def _status(path: Path) -> os.stat_result:
    try:
        status = path.stat()
    except OSError as error:
        raise _unreadable(path, error) from None
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise BadInput(f"{path} is neither a file nor a folder")
    return status


def _content(path: Path, before: os.stat_result) -> Iterator[bytes]:
    with open(path, "rb") as file:
        left = before.st_size
        while left and (block := file.read(min(left, BLOCK_BYTES))):
            left -= len(block)
            yield block
        after = os.fstat(file.fileno())
        if left or (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise _changed(path)


def write_out(blocks: Iterator[bytes], target: Path, is_folder: bool) -> None:
    """`target` appears whole or not at all. `blocks` is read to its end, where it may raise."""
    if os.path.lexists(target):
        raise BadInput(f"{target} exists; nothing is ever written over, so name another place")
    draft = target.with_name(f".fastcol-{secrets.token_hex(6)}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_folder:
            _unpack(blocks, draft)
        else:
            _write(draft, cast(IO[bytes], Reader(blocks)), 0o666)
        draft.rename(target)
    except (OSError, tarfile.TarError) as error:
        raise BadInput(f"cannot write {target}: {error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()


def _write(path: Path, source: IO[bytes], mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        shutil.copyfileobj(source, file, BLOCK_BYTES)
        file.flush()
        os.fsync(file.fileno())


def _unpack(blocks: Iterator[bytes], folder: Path) -> None:
    """Another user may have made the archive, so only plain files and folders within it count."""
    folder.mkdir()
    stream = cast(IO[bytes], Reader(blocks))
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 17) as archive:
        for entry in archive:
            name = Path(entry.name)
            if name.is_absolute() or ".." in name.parts or not (entry.isdir() or entry.isreg()):
                raise BadInput(f"the artefact holds {entry.name!r}, which is no file of its folder")
            (folder / (name if entry.isdir() else name.parent)).mkdir(parents=True, exist_ok=True)
            if source := archive.extractfile(entry):
                _write(folder / name, source, 0o777 if entry.mode & stat.S_IXUSR else 0o666)
    for _ in blocks:
        pass
