"""The one way that a line of CSV is written. `web/lib/csv.js` does the same in the browser."""

import json
import math
import re
from collections.abc import Iterable

from fastcol.terminal import without_controls

Cell = str | int | float | None

# A spreadsheet that splits at semicolons or tabs sees our quotes in the middle of a cell, where
# they guard nothing. So a cell may also begin after one of those, or after a line end.
_FORMULA = re.compile(r'^(?=[\t\r]|\s*[=+\-@])|(?<=[;\t\n])(?=[ "]*[=+\-@])')
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def exact(value: float) -> str:
    if not math.isfinite(value):
        return json.dumps(value)  # NaN, Infinity or -Infinity
    if isinstance(value, int) or (value == int(value) and abs(value) < 2**53):
        return str(int(value))
    return repr(float(value))


def _cell(cell: Cell) -> str:
    if not isinstance(cell, str):
        return "" if cell is None else exact(cell)
    text = _FORMULA.sub("'", without_controls(cell))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def csv_line(cells: Iterable[Cell]) -> str:
    """With no line end. Text stays text in a spreadsheet and in a terminal."""
    return ",".join(map(_cell, cells))
