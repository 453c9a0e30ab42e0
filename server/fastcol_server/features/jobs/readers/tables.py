"""Finds a table of jobs in a file: sacct's, parsable or in fixed widths, or a CSV."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

from fastcol.errors import BadInput
from fastcol_server.core.importer.files import delimited
from fastcol_server.core.importer.files.delimited import DIALECTS, Dialect, Row, Splitter
from fastcol_server.core.importer.files.text import LINE_CHARS, Line, TextFile
from fastcol_server.core.importer.summary import SkipCounts
from fastcol_server.features.jobs.readers.columns import KNOWN_NAME, SACCT_ADVICE, Columns
from fastcol_server.features.jobs.readers.realign import Realigner, join_lines

TITLE_LINES = 20
Cells = dict[str, str]  # by the meanings in `columns`

_RULER = re.compile(r"-+(?: -+)+ *")
_STATE = r"COMPLETED|RUNNING|PENDING|FAILED|CANCELLED|TIMEOUT"
_SACCT_ROW = re.compile(rf"\bcpu=\d+,.*\bnode=\d|(?:^|[| ])(?:{_STATE})\b.*(?:\||\d:\d)")


class Table(Protocol):
    format: str
    from_sacct: bool
    decimal: str | None
    ignored: list[str]
    notes: list[str]

    def rows(self, skipped: SkipCounts) -> Iterator[tuple[int, Cells]]: ...


class Delimiter(NamedTuple):
    """As sacct writes: any text between the cells, and no quoting."""

    separator: str

    def split(self, text: str) -> list[str]:
        return text.split(self.separator)

    def rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        return ((number, self.split(text)) for number, text in lines if text.strip())


class Widths(NamedTuple):
    edges: Sequence[int]
    header: str = ""
    separator: str = ""

    def split(self, text: str) -> list[str]:
        if text == self.header and len(text.split()) == len(self.edges) - 1:
            return text.split()  # a pasted table may have lost its first line's indent
        if not text.isascii():  # sacct pads by bytes, unless an editor has been at it
            data = text.encode()
            if len(text) < self.edges[-1] - 1 <= len(data):
                return [data[a:b].decode(errors="replace") for a, b in pairwise(self.edges)]
        return [text[a:b] for a, b in pairwise(self.edges)]

    def rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        for number, text in lines:
            if text.strip() and not _RULER.fullmatch(text):
                cells = self.split(text)
                aligned = not any(
                    cell[b - a - 1 :].strip()
                    for cell, (a, b) in zip(cells, pairwise(self.edges), strict=True)
                )
                yield number, cells if aligned else []


class TextTable:
    def __init__(self, file: TextFile, layout: Splitter, columns: Columns, header: Line) -> None:
        columns.require_enough()
        self._file = file
        self._layout = layout
        self._columns = columns
        self._header = header
        self.from_sacct = columns.from_sacct
        self.format = "sacct" if self.from_sacct else "CSV of jobs"
        self.decimal = "." if layout.separator in ("", ",") or self.from_sacct else None
        self.ignored = columns.ignored
        self.notes: list[str] = []

    def rows(self, skipped: SkipCounts) -> Iterator[tuple[int, Cells]]:
        columns, (header_line, header) = self._columns, self._header
        width = len(columns.names)
        places = list(columns.places.items())
        realigner = Realigner(columns, self._layout.separator)
        # The header goes along at first, since it tells how wide a row with a line end in it is.
        lines = (
            (number, text)
            for number, text in self._file.lines()
            if number == header_line or (number > header_line and text != header)
        )
        rows: Iterator[Row] = (row for row in self._layout.rows(lines) if row[0] != header_line)
        if self.from_sacct and not isinstance(self._layout, Widths):
            rows = join_lines(rows, columns)
        for number, cells in rows:
            if len(cells) > width and self.from_sacct:
                cells = realigner.repair(cells) or cells
            if len(cells) > width and (self.from_sacct or any(map(str.strip, cells[width:]))):
                skipped.add("with the delimiter inside a field, or too many fields", [number])
            elif len(cells) < width and not self._may_be_short(number, cells):
                skipped.add("with too few fields", [number])
            elif number == self._file.unended_line and self._is_cut(cells[-1]):
                skipped.add("cut short", [number])
            else:
                cells += [""] * (width - len(cells))
                yield number, {key: cells[at].strip() for key, at in places}

    def _is_cut(self, last_cell: str) -> bool:
        """What is left of a list of resources would pass for one with fewer GPUs."""
        ends_in_tres = self._columns.spellings[-1] in ("alloctres", "reqtres")
        lists_nodes = any("node=" in text for _, text in self._file.head)
        return ends_in_tres and lists_nodes and "node=" not in last_cell

    def _may_be_short(self, number: int, cells: Sequence[str]) -> bool:
        """Some writers leave out a row's last cells where they are empty."""
        whole = not self.from_sacct and number != self._file.unended_line
        return whole and len(cells) > max(self._columns.places["id"], len(self._columns.names) / 2)


def find_table(file: TextFile, names: Sequence[str] | None) -> TextTable | None:
    """None if the file holds no jobs. `names` are the user's for its columns."""
    given = Columns(names) if names else None
    if given and not given.are_of_jobs:
        given = None
    head = file.head[:TITLE_LINES]
    candidates = delimited.candidates(head, _score, lambda line: _layouts(line, head))
    if found := max(candidates, key=lambda one: one.points, default=None):
        header = next(line for line in head if line[0] == found.header.line)
        columns = Columns(found.header.names)
        layout = _unquoted(found.dialect, columns, header[1])
        renamed = given and not columns.from_sacct and len(given.names) == len(columns.names)
        table = TextTable(file, layout, given if given and renamed else columns, header)
        if given and given.spellings != columns.spellings:
            used = "--columns replaces" if renamed else "--columns is set aside for"
            table.notes.append(f"{used} the file's own header")
        return table
    if given:
        return _headerless(file, given)
    alike = sum(bool(_SACCT_ROW.search(text)) for _, text in file.head)
    if not names and 2 * alike > len(file.head):
        raise BadInput(
            "this looks like sacct's output with no header. Give the list that followed its"
            f" --format as --columns JobID,User,... Or: {SACCT_ADVICE}"
        )
    return None


def _layouts(line: Line, head: Sequence[Line]) -> Sequence[Splitter]:
    """The ways in which this line may be a header."""
    text, below = line[1], next((text for number, text in head if number > line[0]), "")
    if not KNOWN_NAME.search(text):
        return []
    if _RULER.fullmatch(below):
        return [Widths([0, *(dashes.end() + 1 for dashes in re.finditer("-+", below))], text)]
    marks = Counter(re.findall(r"(?<=[A-Za-z])[^A-Za-z]+(?=[A-Za-z])", text))
    gaps = Counter(filter(None, KNOWN_NAME.split(text)))
    own = [Delimiter(mark) for counts in (marks, gaps) for mark, _ in counts.most_common(1)]
    layouts: list[Splitter] = [*DIALECTS, *own]
    return sorted(layouts, key=lambda one: one.separator.strip(" ") == "")  # spaces come last


def _score(names: Sequence[str]) -> int:
    """A title may name a column or two, and `|` finds the same names as `|#`, but less clean."""
    if len(names) < 2 or not (columns := Columns(names)).are_of_jobs:
        return 0
    return len(columns.places) * LINE_CHARS + sum(name.isalnum() for name in columns.names)


def _unquoted(layout: Splitter, columns: Columns, text: str) -> Splitter:
    """sacct quotes nothing, but a spreadsheet that saved its output may have."""
    if isinstance(layout, Dialect) and columns.from_sacct and layout.separator == "|":
        return layout if '"' in text else Delimiter("|")
    return layout


def _headerless(file: TextFile, columns: Columns) -> TextTable:
    width = len(columns.names)
    texts = [text for _, text in file.head]
    marks = Counter(mark for text in texts for mark in re.findall(r"[^\w\s]{1,8}|[^\w ]", text))
    layouts: list[Splitter] = [Delimiter(mark) for mark, _ in marks.most_common(8)]
    layouts = [*layouts, *DIALECTS] if columns.from_sacct else [*DIALECTS, *layouts]
    if edges := _blank_edges(texts):
        layouts.append(Widths(edges))

    def fit(layout: Splitter) -> tuple[int, int]:
        # `|` also splits a row into as many cells as `|#` does.
        length = len(layout.separator) if isinstance(layout, Delimiter) else 1
        return delimited.rows_of_width(layout, file.head, width), length

    layout = max(layouts, key=fit)
    if not fit(layout)[0]:
        raise BadInput(
            f"--columns names {width} columns, but no row has that many; the first has"
            f" {max(len(layout.split(texts[0])) for layout in DIALECTS)}"
            + f". {SACCT_ADVICE}"
            * columns.from_sacct
        )
    if 2 * sum(layout.split(text)[width:] == [""] for text in texts) > len(texts):
        columns = Columns([*columns.names, ""])  # `sacct -p` ends each row with the delimiter
    return TextTable(file, _unquoted(layout, columns, texts[0]), columns, (0, ""))


def _blank_edges(texts: Sequence[str]) -> list[int]:
    """Where fixed-width columns begin, with no ruler to say so: after a blank in every row."""
    texts = [re.sub(r"None assigned| by \d", lambda m: "x" * len(m[0]), text) for text in texts]
    length = max(map(len, texts))
    if any(len(text) < length - 1 for text in texts):
        return []
    inked = "".join(" x"[any(text[at : at + 1].strip() for text in texts)] for at in range(length))
    return [0, *(run.end() + 1 for run in re.finditer("x+", inked))]
