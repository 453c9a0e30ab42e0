"""A small table that people keep by hand or in a spreadsheet, saved as CSV."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fastcol.errors import BadInput
from fastcol_server.core.importer.files.text import TextFile, open_text


class Sheet(NamedTuple):
    header: list[str]  # in lower case
    rows: list[tuple[int, list[str]]]  # with their lines; a row is no longer than the header


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts the file or the line before the message of what goes wrong inside."""
    try:
        yield
    except (csv.Error, BadInput) as error:
        raise BadInput(f"{place}: {error}") from None


def read_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    with open_text(str(path)) as file:
        return sheet_in(file, is_header)


def sheet_in(file: TextFile, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """The first row that is a header, and the rows below it less blanks and comments."""
    lines = [line + "\n" for _, line in file.lines()]
    found = []
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        for place, (_, row) in enumerate(rows):
            if is_header(header := [cell.lower() for cell in row]):
                found.append((header, rows[place + 1 :]))
                break
    if not found:
        return None
    header, rows = max(found, key=lambda table: len(table[0]))
    sheet = Sheet(header, [])
    for line, cells in rows:
        if not any(cells) or cells[0].startswith("#") or [c.lower() for c in cells] == header:
            continue
        if any(cell and not any(header[place : place + 1]) for place, cell in enumerate(cells)):
            raise BadInput(f"line {line}: it has a value under no column name")
        sheet.rows.append((line, cells[: len(header)]))
    return sheet
