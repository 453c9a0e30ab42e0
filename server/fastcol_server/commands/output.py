"""Tables and CSV in which users' text stays text."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Sequence

import orjson

from fastcol_server.outputs.formats import inert

Cell = str | int | float | None


def printable(text: str) -> str:
    """Control characters could redraw a terminal, so they are spelt out."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def _number(value: float, exact: bool) -> str:
    if not math.isfinite(value):
        return json.dumps(value)  # NaN, Infinity or -Infinity
    if value == int(value) and abs(value) < 2**53:
        return str(int(value))
    if exact:
        return repr(value)
    return f"{value:.2f}" if 0.1 <= abs(value) < 1e15 else f"{value:.3g}"


def _csv_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return inert(cell)
    return "" if cell is None else _number(cell, exact=True)


def print_json(value: object) -> None:
    print(orjson.dumps(value).decode())


def print_csv(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_csv_cell, row) for row in rows)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    numeric = [False] * len(header)
    lines = [list(header)]
    for row in rows:
        lines.append([])
        for place, cell in enumerate(row):
            if cell is None or isinstance(cell, str):
                lines[-1].append("-" if cell is None else printable(cell))
            else:
                numeric[place] = True
                lines[-1].append(_number(cell, exact=False))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        print("  ".join(c.rjust(w) if right else c.ljust(w) for c, w, right in cells).rstrip())
