"""What `fastcol import` asks of a reader for a format that is neither a GPU log nor job records."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fastcol.wire.records import Batch
from fastcol_server.inputs.files.options import Options
from fastcol_server.inputs.files.tally import Tally
from fastcol_server.inputs.files.text import TextFile


@dataclass
class Account:
    """What was found in a file, and what was left out."""

    found: Counter[str] = field(default_factory=Counter)  # by a plural noun, such as "ports"
    skipped: Tally = field(default_factory=Tally)
    notes: list[str] = field(default_factory=list)
    start: int | None = None
    end: int | None = None
    format: str = ""

    def cover(self, start: int, end: int) -> None:
        self.start = start if self.start is None else min(self.start, start)
        self.end = end if self.end is None else max(self.end, end)


class Reader(NamedTuple):
    format: str
    recognises: Callable[[TextFile], bool]  # asked of every file, so it must be quick and sure
    read: Callable[[TextFile, Options, Account], Iterator[Batch]]
