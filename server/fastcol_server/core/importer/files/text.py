"""A file as numbered lines, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, BinaryIO, TextIO

from fastcol.errors import BadInput

LINE_CHARS = 1 << 16
HEAD_LINES = 200

Line = tuple[int, str]
Progress = Callable[[int, int], None]  # done, total

_COMPRESSED: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: pipe it in with `zstdcat FILE | fastcol import -`",
    b"\x1f\x8b": "compressed twice: unpack it once",
    b"PAR1": "a Parquet file: save it as CSV",
}
# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Terminal colours, the holes that log rotation leaves, and byte-order marks of joined files.
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\0\x1a\ufeff]")


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return bytes(error.object[error.start : error.end]).decode("cp1252", "replace"), error.end


codecs.register_error("fastcol-cp1252", _as_windows_text)


class _Cursor(io.RawIOBase):
    """A place of its own in an open file. It stops at `size`, though the log may grow."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor = descriptor
        self._size = size
        self.offset = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = os.pread(self._descriptor, min(len(buffer), self._size - self.offset), self.offset)
        buffer[: len(data)] = data
        self.offset += len(data)
        return len(data)


class TextFile:
    """May be read many times, also by several readers at once."""

    def __init__(self, name: str, raw: BinaryIO, progress: Progress | None = None) -> None:
        self.name = name
        self._raw = raw
        self._progress = progress
        status = os.fstat(raw.fileno())
        self.size = status.st_size
        self.modified = status.st_mtime
        self.unended_line = 0  # the last line's number if it has no line end, once it is read
        self.ends_early = False  # the compressed stream is cut short
        self.head = [line for line in islice(self.lines(), HEAD_LINES) if line[1].strip()]
        if not self.head:
            raise BadInput("the file is empty")

    def lines(self) -> Iterator[Line]:
        with self._open() as (text, cursor):
            number = 0
            while line := text.readline(LINE_CHARS):
                number += 1
                while len(line) >= LINE_CHARS and line[-1] != "\n":
                    line = text.readline(LINE_CHARS) or "\n"  # only its end can be a row
                if line[-1] == "\n":
                    line = line[:-1]
                else:
                    self.unended_line = number
                if self._progress and not number % 4096:
                    self._progress(cursor.offset, self.size)
                yield number, line if line.isprintable() else _NOISE.sub("", line)

    def pieces(self) -> Iterator[str]:
        """The text with no regard to lines, which in JSON may have any length."""
        with self._open() as (text, cursor):
            while piece := text.read(LINE_CHARS):
                if self._progress:
                    self._progress(cursor.offset, self.size)
                yield piece.replace("\ufeff", "")

    @contextmanager
    def _open(self) -> Iterator[tuple[TextIO, _Cursor]]:
        cursor = _Cursor(self._raw.fileno(), self.size)
        try:
            with io.BufferedReader(cursor, 1 << 16) as raw:
                stream = _decompressed(raw)
                try:
                    encoding = _encoding(stream.peek(4096)[:4096])
                except EOFError:
                    raise BadInput("the compressed data ends before its first line") from None
                errors = "fastcol-cp1252" if encoding == "utf-8" else "replace"
                with io.TextIOWrapper(stream, encoding, errors) as text:
                    yield text, cursor
        except EOFError:
            self.ends_early = True
        except (gzip.BadGzipFile, zlib.error, lzma.LZMAError) as error:
            raise BadInput(f"the compressed data is damaged ({error})") from None
        except (OSError, UnicodeError) as error:
            raise BadInput(f"cannot read it: {error}") from None


def _decompressed(raw: "io.BufferedReader[_Cursor]") -> Any:
    start = raw.peek(8)
    return next((way(raw) for magic, way in _COMPRESSED.items() if start.startswith(magic)), raw)


def _encoding(start: bytes) -> str:
    for magic, what in _NOT_TEXT.items():
        if start.startswith(magic):
            raise BadInput(f"the file is {what}")
    if start[257:262] == b"ustar":
        raise BadInput("the file is a tar archive: unpack it and import the logs in it")
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", start)) > len(start) / 30:
        raise BadInput("the file is not text")
    return "utf-8"


@contextmanager
def open_text(path: str, progress: Progress | None = None) -> Iterator[TextFile]:
    """`-` is standard input. A pipe is copied to a temporary file, so that it can be read again."""
    with ExitStack() as stack:
        try:
            raw = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        except OSError as error:
            raise BadInput(f"cannot open it: {error.strerror}") from None
        if not raw.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(raw, copy)
            copy.flush()
            raw = copy
        yield TextFile("stdin" if path == "-" else path, raw, progress)
