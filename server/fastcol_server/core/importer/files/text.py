"""A file as numbered lines, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain, islice
from typing import Any, BinaryIO

from fastcol.errors import BadInput

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LINE_CHARS = 1 << 16
HEAD_LINES = 200

Line = tuple[int, str]
Progress = Callable[[str, int, int], None]  # what is being done, bytes done, bytes in all

_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    b"\x1f\x8b": "compressed twice: unpack it once",
    b"PAR1": "a Parquet file: save it as CSV",
    b".{257}ustar": "a tar archive: unpack it and import the logs in it",
}
# Terminal colours, the holes that log rotation leaves, and byte-order marks of joined files.
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\0\x1a\ufeff]")
_NOT_UTF8 = re.compile("[\udc80-\udcff]+")  # bytes, as `surrogateescape` leaves them


class _Cursor:
    """A place of its own in an open file. It stops at `size`, though the log may grow."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.descriptor, self.size, self.offset = descriptor, size, 0

    def read(self, most: int) -> bytes:
        data = os.pread(self.descriptor, min(most, self.size - self.offset), self.offset)
        self.offset += len(data)
        return data

    read1 = read


class TextFile:
    """May be read many times, also by several readers at once."""

    def __init__(self, name: str, raw: BinaryIO, progress: Progress | None = None) -> None:
        self.name, self._raw, self._progress = name, raw, progress
        status = os.fstat(raw.fileno())
        self.size, self.modified = status.st_size, status.st_mtime
        self.unended_line = 0  # the last line's number if it has no line end, once it is read
        self.ends_early = False  # the compressed stream is cut short
        self._windows_line = 0  # the first that is not UTF-8
        first = next(self._blocks(), b"")
        for pattern, what in _NOT_TEXT.items():
            if re.match(pattern, first, re.DOTALL):
                raise BadInput(f"the file is {what}")
        # UTF-8, 16 or 32, by a mark or by NULs. Those of a hole from log rotation tell nothing.
        self._encoding = "utf-8" if first.startswith(bytes(4)) else json.detect_encoding(first)
        self.start = "".join(islice(chain.from_iterable(self.pieces()), LINE_CHARS))
        if len(re.findall(r"[\x01-\x08\x0e-\x19]", top := self.start[:4096])) > len(top) / 30:
            raise BadInput("the file is not text")
        self.head = [line for line in islice(self.lines(), HEAD_LINES) if line[1].strip()]
        if not self.head:
            cut = "the compressed data ends before its first line"
            raise BadInput(cut if self.ends_early else "the file is empty")

    @property
    def notes(self) -> Iterator[str]:
        """What the user must be told of the part that has been read."""
        if line := self._windows_line:
            yield f"text that is not UTF-8 is read as Windows-1252, first in line {line}"
        if self.ends_early:
            yield "the compressed data ends early; the rows before that are kept"

    def lines(self, most_chars: int = LINE_CHARS) -> Iterator[Line]:
        """Of a longer line only the end is kept, since only that can be a row."""
        number, rest = 0, ""
        for piece in self.pieces():
            *whole, rest = (rest[-most_chars:] + piece).split("\n")
            for line in whole:
                number += 1
                yield number, (line if line.isprintable() else _NOISE.sub("", line))[-most_chars:]
        if rest and not self.ends_early:
            self.unended_line = number + 1
            yield number + 1, _NOISE.sub("", rest)[-most_chars:]

    def pieces(self) -> Iterator[str]:
        """The text with no regard to lines, which in JSON may have any length."""
        errors = "surrogateescape" if self._encoding.startswith("utf-8") else "replace"
        characters = codecs.getincrementaldecoder(self._encoding)(errors)
        decoder, line = io.IncrementalNewlineDecoder(characters, translate=True), 1
        for block in chain(self._blocks(), [b""]):
            text = decoder.decode(block, final=not block)
            if not text.isascii() and (found := _NOT_UTF8.search(text)):
                self._windows_line = self._windows_line or line + text.count("\n", 0, found.start())
                text = _NOT_UTF8.sub(_as_windows_text, text)
            line += text.count("\n")
            yield text.replace("\ufeff", "")

    def _blocks(self) -> Iterator[bytes]:
        """The unpacked bytes. `read` would lose those before a cut, and `read1` does not."""
        cursor, start = _Cursor(self._raw.fileno(), self.size), os.pread(self._raw.fileno(), 8, 0)
        opener = next((_OPENERS[mark] for mark in _OPENERS if start.startswith(mark)), nullcontext)
        try:
            with opener(cursor) as stream:
                while block := stream.read1(LINE_CHARS):
                    if self._progress:
                        self._progress("reading", cursor.offset, self.size)
                    yield block
        except EOFError:
            self.ends_early = True
        except Exception as error:  # each decompressor has an exception of its own
            if getattr(error, "errno", None):
                raise BadInput(f"cannot read it: {error}") from None
            raise BadInput(f"the compressed data is damaged ({error})") from None


def _as_windows_text(found: re.Match[str]) -> str:
    return found[0].encode(errors="surrogateescape").decode("cp1252", "replace")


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
