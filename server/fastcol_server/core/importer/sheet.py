"""A small table that people keep by hand or in a spreadsheet, saved as CSV."""

import csv
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fastcol.errors import BadInput
from fastcol_server.core.importer.files import delimited
from fastcol_server.core.importer.files.text import Line, TextFile, open_text

log = logging.getLogger(__name__)

IsHeader = Callable[[list[str]], bool]  # of a row's cells, in lower case


class Sheet(NamedTuple):
    header: list[str]  # in lower case
    rows: list[tuple[int, dict[str, str]]]  # each one's line, and its filled cells by column


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts the file or the line before the message of what goes wrong inside."""
    try:
        yield
    except (csv.Error, BadInput) as error:
        raise BadInput(f"{place}: {error}") from None


@contextmanager
def open_sheet(path: Path, is_header: IsHeader, if_no_header: str) -> Iterator[Sheet]:
    """Errors inside the block name the file too."""
    with naming(path), open_text(str(path)) as file:
        sheet = read_sheet(file, is_header, if_no_header)
        for note in file.notes:
            log.warning("%s: %s", path, note)
        yield sheet


def first_header(lines: Sequence[Line], is_header: IsHeader) -> delimited.Candidate | None:
    def score(cells: Sequence[str]) -> int:
        return len(cells) * is_header(_titles(cells))

    # A title's words must not pass for columns, so spaces separate nothing here.
    dialects = [delimited.Dialect(mark) for mark in ",;\t|"]
    return next(delimited.candidates(_whole_cells(lines), score, lambda _: dialects), None)


def _whole_cells(lines: Sequence[Line]) -> Iterator[Line]:
    """Each line with the rest of its last cell, as a column's title may have line ends in it."""
    for at, (number, text) in enumerate(lines):
        for _, more in lines[at + 1 : at + delimited.LINES_IN_CELL]:
            text += f" {more}" if text.count('"') % 2 else ""
        yield number, text


def _titles(cells: Sequence[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def read_sheet(file: TextFile, is_header: IsHeader, if_no_header: str) -> Sheet:
    """The first row that is a header, and the rows below it less blanks and comments."""
    lines = list(file.lines())
    if not (found := first_header(lines, is_header)):
        raise BadInput(if_no_header)
    above = found.header.line - 1
    texts = (text + "\n" for _, text in lines[above:])
    reader = csv.reader(texts, delimiter=found.dialect.separator, skipinitialspace=True)
    header, rows = _titles(next(reader)), []
    for row in reader:
        line, cells = above + reader.line_num, [cell.strip() for cell in row]
        if not any(cells) or cells[0].startswith("#") or _titles(cells) == header:
            continue
        if any(cell and not any(header[place : place + 1]) for place, cell in enumerate(cells)):
            raise BadInput(f"line {line}: it has a value under no column name")
        rows.append((line, {name: cell for name, cell in zip(header, cells, strict=False) if cell}))
    return Sheet(header, rows)
