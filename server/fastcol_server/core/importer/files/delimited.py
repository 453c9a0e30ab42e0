"""Splits delimited text into cells, as CSV writers and spreadsheets save it."""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from fastcol_server.core.importer.files.text import Line

SEPARATORS = (",", ";", "\t", "|", " ")
LINES_IN_CELL = 10
TITLE_LINES = 10

Row = tuple[int, list[str]]


class Header(NamedTuple):
    line: int
    names: tuple[str, ...]


class Dialect(NamedTuple):
    separator: str
    wrapped: bool = False  # a spreadsheet took each whole line for one cell, and quoted it

    def split(self, text: str) -> list[str]:
        """Cells keep the spaces around them, since most are never looked at."""
        if self.wrapped:
            text = text.strip().rstrip(",;").removeprefix('"').removesuffix('"').replace('""', '"')
        if '"' in text:
            try:
                return next(csv.reader([text], delimiter=self.separator, skipinitialspace=True))
            except csv.Error:
                return [text]
        return text.split(None if self.separator == " " else self.separator)

    def rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        """Blank rows are left out. A stray quote spoils its own line and no other."""
        source = iter(lines)
        ahead: deque[Line] = deque()
        blank = ' \t"' + self.separator
        width = 0
        while line := (ahead.popleft() if ahead else next(source, None)):
            number, text = line
            if not text.strip(blank):
                continue
            if '"' in text and text.count('"') % 2:
                ahead.extend(islice(source, LINES_IN_CELL - len(ahead)))
                text = self._joined(text, ahead, width)
            cells = self.split(text)
            width = len(cells)
            yield number, cells

    def _joined(self, text: str, ahead: deque[Line], width: int) -> str:
        whole = text
        for used, (_, more) in enumerate(ahead, 1):
            if more.count(self.separator) + 1 >= width:
                break  # a row of its own
            whole += " " + more
            if more.count('"') % 2:
                if len(self.split(text)) > width or len(self.split(whole)) != width:
                    break
                for _ in range(used):
                    ahead.popleft()
                return whole
        return text


DIALECTS = [Dialect(mark, wrapped) for wrapped in (False, True) for mark in SEPARATORS]


def find_header(
    head: Sequence[Line], score: Callable[[Sequence[str]], int]
) -> tuple[Dialect, Header] | None:
    """The line above the data that scores most as a header, and the way to split it."""
    best = None
    most = lines_since = 0
    for number, text in head:
        points, dialect = max(((score(d.split(text)), d) for d in DIALECTS), key=lambda x: x[0])
        lines_since += 1
        if points > most:
            best = dialect, Header(number, tuple(dialect.split(text)))
            most, lines_since = points, 0
        # A title may name a column or two, but a header further down starts a table of its own.
        if best and (lines_since > TITLE_LINES or (most > 1 and text.lstrip(' "')[:1].isdigit())):
            break
    return best


def guess_dialect(head: Sequence[Line], width: int) -> Dialect:
    """For a file with no header: the way that splits most lines into `width` cells."""
    return max(
        DIALECTS,
        key=lambda dialect: sum(len(dialect.split(text)) == width for _, text in head),
    )
