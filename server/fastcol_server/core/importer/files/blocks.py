"""Gathers a table's rows into blocks, and sets aside those that do not fit their header."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastcol_server.core.importer.files.delimited import Header
from fastcol_server.core.importer.files.tables import Table
from fastcol_server.core.importer.summary import SkipCounts
from fastcol_server.core.util.text import quote

BLOCK_CELLS = 100_000
BLOCK_ROWS_LEAST = 256


class Block(NamedTuple):
    names: tuple[str, ...]
    lines: list[int]
    places: list[int]  # counts the rows under the header, unreadable ones too
    rows: list[list[str]]
    final: bool = False  # the last under its header


def trimmed(names: Sequence[str]) -> tuple[str, ...]:
    names = [name.strip() for name in names]
    while names and not names[-1]:
        names.pop()
    return tuple(names)


class Blocks:
    def __init__(self, table: Table, skipped: SkipCounts, gpus: int | None) -> None:
        self._table = table
        self._skipped = skipped
        self._gpus = gpus or 1
        self.first_misfit = ""

    def __iter__(self) -> Iterator[Block]:
        block = Block((), [], [], [])
        place = width = most_rows = 0
        padded = False
        for item in self._table:
            if isinstance(item, Header):
                names = trimmed(item.names)
                if names != block.names:
                    yield block._replace(final=True)
                    block = Block(names, [], [], [])
                    place, width, padded = 0, len(names), len(names) + 1 < len(item.names)
                    most_rows = max(BLOCK_CELLS // max(width, 1), BLOCK_ROWS_LEAST)
                elif names and not self._table.repeats_header:
                    self._skipped.add("with the header again", [item.line])
                    place += -place % self._gpus
                continue
            line, cells = item
            if len(cells) > width > 0 and not "".join(cells[width:]).strip():
                # A spreadsheet pads short rows too, to the widest of the garbled ones.
                cells = cells[: width - (padded and not cells[width - 1])]
            if len(cells) != width:
                self._skip(line, cells, width)
                place += len(cells) > 1 or cells[0].strip()[:1].isdigit()  # a message is no row
                continue
            # A last line that may be cut stays with the rows that it is compared with.
            if len(block.rows) >= most_rows and line != self._table.file.unended_line:
                yield block
                block = Block(block.names, [], [], [])
            block.lines.append(line)
            block.places.append(place)
            block.rows.append(cells)
            place += 1
        yield block._replace(final=True)

    def _skip(self, line: int, cells: Sequence[str], width: int) -> None:
        if not width:
            self._skipped.add("above the header", [line])
        elif line == self._table.file.unended_line and len(cells) < width:
            self._skipped.add("cut short", [line])
        else:
            self._skipped.add("with the wrong number of cells", [line])
            if not self.first_misfit:
                text = quote(self._table.separator.join(cells))
                self.first_misfit = f"line {line} has {len(cells)} cells, not {width}: {text}"
