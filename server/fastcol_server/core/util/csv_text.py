"""The one way that a line of CSV is written. `web/lib/csv.js` does the same in the browser."""

import json
import math
import re
from collections.abc import Iterable
from functools import lru_cache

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


@lru_cache(4096)  # times and labels repeat from row to row
def _text(cell: str) -> str:
    text = _FORMULA.sub("'", without_controls(cell))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def csv_line(cells: Iterable[Cell]) -> str:
    """With no line end. Text stays text in a spreadsheet and in a terminal."""
    return ",".join(
        [_text(c) if isinstance(c, str) else "" if c is None else exact(c) for c in cells]
    )
