"""Tables, CSV and JSON in which users' text stays text."""

import math
import sys
from collections.abc import Iterable, Sequence

import orjson

from fastcol.terminal import CONTROLS, printable
from fastcol_server.core.util.csv_text import Cell, csv_line, exact

__all__ = ["Cell", "print_csv", "print_json", "print_table", "printable"]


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
