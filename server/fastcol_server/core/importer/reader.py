"""What `fastcol import` asks of a reader for a format that is neither a GPU log nor job records."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fastcol.wire.records import Batch
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.skips import SkipCounts
from fastcol_server.core.importer.files.text import TextFile


@dataclass
class ImportSummary:
    """What was found in a file, and what was left out."""

    found: Counter[str] = field(default_factory=Counter)  # by a plural noun, such as "ports"
    skipped: SkipCounts = field(default_factory=SkipCounts)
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
    read: Callable[[TextFile, Options, ImportSummary], Iterator[Batch]]
