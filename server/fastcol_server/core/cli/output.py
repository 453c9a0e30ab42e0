"""Tables, CSV and JSON in which users' text stays text."""

import math
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import tzinfo
from typing import Any

import orjson

from fastcol.terminal import CONTROLS, printable
from fastcol_server.core.util.csv_text import Cell, csv_line, exact
from fastcol_server.core.util.times import format_time

SIMULATED = "This data is simulated."
# In every answer, the fields of these names are epoch seconds.
_TIMES = {"time", "from", "to", "submit", "start", "end", "since", "until"}
_TIMES |= {"opened", "resolved", "created", "expires"}


def _rounded(value: float) -> str:
    if not math.isfinite(value) or (value == int(value) and abs(value) < 2**53):
        return exact(value)
    return f"{value:.2f}" if 0.1 <= abs(value) < 1e15 else f"{value:.3g}"


def print_json(value: object) -> None:
    text = orjson.dumps(value).decode()
    print(text if text.isascii() else CONTROLS.sub(lambda one: f"\\u{ord(one[0]):04x}", text))


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    print(csv_line(header))
    sys.stdout.writelines(csv_line(row) + "\n" for row in rows)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    numeric = [False] * len(header)
    lines = [list(map(printable, header))]
    for row in rows:
        lines.append([])
        for place, cell in enumerate(row):
            if cell is None or isinstance(cell, str):
                lines[-1].append("-" if cell is None else printable(cell))
            else:
                numeric[place] = True
                lines[-1].append(_rounded(cell))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        print("  ".join(c.rjust(w) if right else c.ljust(w) for c, w, right in cells).rstrip())


def print_records(
    form: str, columns: Collection[str], records: Iterable[Mapping[str, Any]], zone: tzinfo
) -> None:
    """Some fields of an answer's objects, as CSV or a table. A mapping gives the columns titles."""

    def cell(name: str, value: Any) -> Any:
        return format_time(int(value), zone) if name in _TIMES and value is not None else value

    header = list(columns.values() if isinstance(columns, Mapping) else columns)
    rows = ([cell(name, record[name]) for name in columns] for record in records)
    (print_csv if form == "csv" else print_table)(header, rows)


def print_notes(*notes: object) -> None:
    """Each text once, and to stderr, so that a CSV stays a CSV. Write `condition and text`."""
    sys.stdout.flush()
    for note in dict.fromkeys(filter(None, notes)):
        print(printable(str(note)), file=sys.stderr)
