"""A file as numbered lines, whatever its compression and encoding."""

import codecs
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, dropwhile, islice
from typing import Any, BinaryIO

import charset_normalizer
from xopen import xopen

from fastcol.errors import BadInput

LINE_CHARS = 1 << 16
HEAD_LINES = 200

Line = tuple[int, str]
Progress = Callable[[str, int, int], None]  # what is being done, bytes done, bytes in all

_NARROW = ["ascii", "utf_8", "cp1252", "latin_1"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    b"\x1f\x8b": "compressed twice: unpack it once",
    b"PAR1": "a Parquet file: save it as CSV",
    b".{257}ustar": "a tar archive: unpack it and import the logs in it",
}
# Terminal colours, the holes that log rotation leaves, and byte-order marks of joined files.
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\0\x1a\ufeff]")


class _Cursor(io.RawIOBase):
    """A place of its own in an open file. It stops at `size`, though the log may grow."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.descriptor, self.size, self.offset = descriptor, size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = os.pread(self.descriptor, min(len(buffer), self.size - self.offset), self.offset)
        buffer[: len(data)] = data
        self.offset += len(data)
        return len(data)


class TextFile:
    """May be read many times, also by several readers at once."""

    def __init__(
        self, name: str, raw: BinaryIO, progress: Progress | None = None, encoding: str = ""
    ) -> None:
        self.name, self._raw, self._progress = name, raw, progress
        status = os.fstat(raw.fileno())
        self.size, self.modified = status.st_size, status.st_mtime
        self.unended_line = 0  # the last line's number if it has no line end, once it is read
        self.ends_early = False  # the compressed stream is cut short
        self._invalid_line = 0  # the first with bytes that its encoding does not have
        first = next(self._blocks(), b"")
        for pattern, what in _NOT_TEXT.items():
            if re.match(pattern, first, re.DOTALL):
                raise BadInput(f"the file is {what}")
        if not encoding:
            past_ascii = dropwhile(bytes.isascii, self._blocks())
            telling = b"".join(islice(past_ascii, 2))  # the first may end within a character
            encoding = _encoding(telling or first)
        self._encoding = encoding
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
        if self._encoding in ("cp1252", "latin_1"):
            yield f"the file is not UTF-8, and all of it is read as {self._encoding}"
        if line := self._invalid_line:
            yield f"bytes that are not {self._encoding} are replaced, first in line {line}"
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
        characters = codecs.getincrementaldecoder(self._encoding)("replace")
        decoder, line = io.IncrementalNewlineDecoder(characters, translate=True), 1
        for block in chain(filter(None, self._blocks()), [b""]):
            text = decoder.decode(block, final=not block)
            if not self._invalid_line and (at := text.find("\ufffd")) >= 0:
                self._invalid_line = line + text.count("\n", 0, at)
            line += text.count("\n")
            yield text.replace("\ufeff", "")

    def _blocks(self) -> Iterator[bytes]:
        done = 0
        try:
            for block in self._unpacked(0, LINE_CHARS):
                done += len(block)
                yield block
        except EOFError:  # the read that meets a cut gives nothing, though some rows lie before it
            self.ends_early, rest = True, bytearray()
            with suppress(EOFError):
                for byte in self._unpacked(done, 1):
                    rest += byte
            yield bytes(rest)

    def _unpacked(self, start: int, size: int) -> Iterator[bytes]:
        cursor = _Cursor(self._raw.fileno(), self.size)
        try:
            stream: Any = xopen(io.BufferedReader(cursor), "rb", threads=0)
            with stream:
                while start and (skipped := stream.read1(min(start, LINE_CHARS))):
                    start -= len(skipped)
                while block := stream.read1(size):
                    if self._progress:
                        self._progress("reading", cursor.offset, self.size)
                    yield block
        except EOFError:
            raise
        except Exception as error:  # each decompressor has an exception of its own
            if getattr(error, "errno", None):
                raise BadInput(f"cannot read it: {error}") from None
            raise BadInput(f"the compressed data is damaged ({error})") from None


def _encoding(block: bytes) -> str:
    """The sample ends with the first line that is not ASCII, so later damage does not sway it."""
    block, holes = re.subn(rb"\0{8,}", b"", block)  # log rotation leaves these, in narrow text
    sample = next(re.finditer(rb"[\0-\x7f]*[^\n]*\n?", block))[0]
    if b"\0" in sample:  # a wide line end has been cut after its first byte
        sample += bytes(-len(sample) % 4)
    found = charset_normalizer.from_bytes(sample, cp_isolation=_NARROW + _WIDE * (not holes)).best()
    return found.encoding if found else "utf_8"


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
