"""Finds the header and the separator of delimited text, and splits it into cells."""

import csv
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from fastcol_server.core.importer.files.text import Line

SEPARATORS = (",", ";", "\t", "|", " ")
LINES_IN_CELL = 10
TITLE_LINES = 10

Row = tuple[int, list[str]]


class Header(NamedTuple):
    line: int
    names: tuple[str, ...]


class Splitter(Protocol):
    """A `Dialect`, or a format's own way to split its lines."""

    @property
    def separator(self) -> str: ...
    def split(self, text: str) -> list[str]: ...
    def rows(self, lines: Iterable[Line]) -> Iterator[Row]: ...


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


class Candidate(NamedTuple):
    """A line that may be the header, and the way to split it that scores most."""

    points: int
    dialect: Splitter
    header: Header


def candidates(
    lines: Iterable[Line],
    score: Callable[[Sequence[str]], int],
    dialects: Callable[[Line], Sequence[Splitter]] = lambda line: DIALECTS,
) -> Iterator[Candidate]:
    for number, text in lines:
        scored = ((score(one.split(text)), one) for one in dialects((number, text)))
        points, dialect = max(scored, key=lambda pair: pair[0], default=(0, DIALECTS[0]))
        if points:
            yield Candidate(points, dialect, Header(number, tuple(dialect.split(text))))


def find_header(head: Sequence[Line], score: Callable[[Sequence[str]], int]) -> Candidate | None:
    """The line above a log's data that scores most as a header."""
    best, lines_since = None, 0
    for line in head:
        lines_since += 1
        for found in candidates([line], score):
            if not best or found.points > best.points:
                best, lines_since = found, 0
        # A title may name a column or two, but a header further down starts a table of its own.
        is_data = line[1].lstrip(' "')[:1].isdigit()
        if best and (lines_since > TITLE_LINES or (best.points > 1 and is_data)):
            break
    return best


def rows_of_width(dialect: Splitter, head: Sequence[Line], width: int) -> int:
    """How well a dialect fits a file with no header. A row may end with the separator."""
    rows = (dialect.split(text) for _, text in head)
    return sum(len(row) == width or row[width:] == [""] for row in rows)
