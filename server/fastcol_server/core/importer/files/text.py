"""A file as numbered lines, whatever its compression and encoding."""

import codecs
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, BinaryIO

import charset_normalizer
from xopen import xopen

from fastcol.errors import BadInput

LINE_CHARS = 1 << 16
HEAD_LINES = 200
BLOCK_BYTES = 1 << 16
READ_BYTES = 1024  # the read that meets the end of a cut gzip stream gives nothing

Line = tuple[int, str]
Progress = Callable[[str, int, int], None]  # what is being done, bytes done, bytes in all

_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NARROW = ["ascii", "utf_8", "cp1252", "latin_1"]
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive: save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save the sheet as CSV",
    b"\x1f\x8b": "compressed twice: unpack it once",
    b"PAR1": "a Parquet file: save it as CSV",
}
# Terminal colours, the holes that log rotation leaves, and byte-order marks of joined files.
_NOISE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\0\x1a\ufeff]")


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

    def __init__(
        self, name: str, raw: BinaryIO, progress: Progress | None = None, encoding: str = ""
    ) -> None:
        self.name = name
        self._encoding = encoding
        self._raw = raw
        self._progress = progress
        status = os.fstat(raw.fileno())
        self.size = status.st_size
        self.modified = status.st_mtime
        self.unended_line = 0  # the last line's number if it has no line end, once it is read
        self.ends_early = False  # the compressed stream is cut short
        self.start = "".join(islice(self.pieces(), 2))[:LINE_CHARS]  # where lines may be long
        self._refuse_binary()
        self.head = [line for line in islice(self.lines(), HEAD_LINES) if line[1].strip()]
        if not self.head:
            cut = "the compressed data ends before its first line"
            raise BadInput(cut if self.ends_early else "the file is empty")

    def _refuse_binary(self) -> None:
        block, text = next(self._blocks()), self.start[:4096]
        for magic, what in _NOT_TEXT.items():
            if block.startswith(magic):
                raise BadInput(f"the file is {what}")
        if block[257:262] == b"ustar":
            raise BadInput("the file is a tar archive: unpack it and import the logs in it")
        if len(re.findall(r"[\x01-\x08\x0e-\x19]", text)) > len(text) / 30:
            raise BadInput("the file is not text")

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
        decoder, is_settled = None, False
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        for block in self._blocks():
            # A file may be ASCII for a long while before it shows its encoding.
            if not decoder or not (is_settled or block.isascii()):
                choices = _NARROW if decoder else _NARROW + _WIDE
                encoding = self._encoding or _encoding(block, choices)
                decoder = codecs.getincrementaldecoder(encoding)("replace")
                is_settled = encoding in _WIDE or not block.isascii()
            yield newlines.decode(decoder.decode(block)).replace("\ufeff", "")
        yield newlines.decode("", final=True)

    def _blocks(self) -> Iterator[bytes]:
        """The unpacked bytes. Blocks end at line ends, so that none cuts a character in two."""
        cursor, held = _Cursor(self._raw.fileno(), self.size), bytearray()
        try:
            stream: Any = xopen(io.BufferedReader(cursor, BLOCK_BYTES), "rb", threads=0)
            with stream:
                while data := stream.read1(READ_BYTES):
                    held += data
                    if len(held) >= BLOCK_BYTES:
                        end = held.rfind(b"\n") + 1 or len(held)
                        self._report(cursor)
                        yield bytes(held[:end])
                        del held[:end]
        except EOFError:
            self.ends_early = True
        except Exception as error:  # each decompressor has an exception of its own
            if getattr(error, "errno", None):
                raise BadInput(f"cannot read it: {error}") from None
            raise BadInput(f"the compressed data is damaged ({error})") from None
        self._report(cursor)
        yield bytes(held)

    def _report(self, cursor: _Cursor) -> None:
        if self._progress:
            self._progress("reading", cursor.offset, self.size)


def _encoding(block: bytes, choices: list[str]) -> str:
    """The sample ends with the first line that is not ASCII, so later damage does not sway it."""
    sample = next(re.finditer(rb"[\0-\x7f]*[^\n]*\n?", block))[0]
    if b"\0" in sample:  # a wide line end has been cut after its first byte
        sample += bytes(-len(sample) % 4)
    found = charset_normalizer.from_bytes(sample, cp_isolation=choices).best()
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
