"""Reads one column's cells as a metric's values."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fastcol.errors import BadInput
from fastcol.metrics import ZERO_IS_MISSING, Kind, Metric, highest_reading
from fastcol_server.core.importer.files import units
from fastcol_server.core.importer.files.numbers import (
    AmbiguousNumber,
    Floats,
    Number,
    is_no_value,
    parse_number,
    plain,
)
from fastcol_server.core.util.text import quote

# Values that no reading can have mark why a cell gives none. A missing value is NaN.
GARBLED, OUT_OF_RANGE, DIGITS_LOST = -1e300, -2e300, -3e300
_DCGM_BLANKS = [blank + cause for blank in (0x7FFFFFF0, 2**47) for cause in range(4)]
_DCGM_BLANK_64 = (9.22e18, 9.23e18)  # wide enough for what a spreadsheet rounds it to
_WORDS = {"active": 1, "yes": 1, "true": 1, "not active": 0, "no": 0, "false": 0}


class CellReader:
    def __init__(self, name: str, metric: Metric, factor: float, decimal: str | None) -> None:
        self.name = name
        self.metric = metric
        self.factor = factor
        self._decimal = decimal

    def numbers(self, cells: Sequence[str]) -> tuple[Floats, Floats | float]:
        """The numbers as written, or the markers above, and the factors into the metric's unit."""
        with suppress(ValueError):
            return self._all_plain(cells)
        distinct = {cell: at for at, cell in enumerate(dict.fromkeys(cells))}
        table = np.array([self._read(plain(cell)) for cell in distinct], np.float64).reshape(-1, 2)
        rows = table[np.fromiter(map(distinct.__getitem__, cells), np.intp, len(cells))]
        return _without_blanks(rows[:, 0]), rows[:, 1]

    def _all_plain(self, cells: Sequence[str]) -> tuple[Floats, float]:
        """The quick way, for bare numbers or numbers that all have one unit."""
        # float() knows neither thousands points nor how many digits a spreadsheet has dropped.
        if self._decimal != "." or (self.metric.kind is Kind.COUNTER and "E" in "".join(cells)):
            raise ValueError
        unit = cells[0].strip().partition(" ")[2]
        factor = units.factor(self.metric, unit) if unit else self.factor
        bare = "\n".join([*cells, ""]).split(f" {unit}\n")[:-1] if unit else cells
        if not factor or len(bare) != len(cells):
            raise ValueError
        return _without_blanks(np.array(bare, np.float64)), factor

    def scaled(self, numbers: Floats, factors: Floats | float) -> Floats:
        """In the table's stored units, not yet rounded."""
        with np.errstate(over="ignore"):
            values = numbers * factors * self.metric.scale
        rounded = np.rint(values)
        values[rounded > self.metric.high] = self.metric.high
        values[(rounded < self.metric.low) | (rounded > highest_reading(self.metric))] = (
            OUT_OF_RANGE
        )
        if self.metric.name in ZERO_IS_MISSING:
            values[numbers == 0] = np.nan
        return np.where(np.isin(numbers, (GARBLED, DIGITS_LOST)), numbers, values)

    def _read(self, text: str) -> tuple[float, float]:
        try:
            number = self._number(text)
        except ValueError:
            return self._not_a_number(text.lower()), 1
        factor = units.factor(self.metric, number.unit) if number.unit else self.factor
        if factor is None:
            return self._not_a_number(text.lower()), 1
        coarse = "E+" in text and number.step * factor >= 100 and number.value < _DCGM_BLANK_64[0]
        if coarse and self.metric.kind is Kind.COUNTER:
            return DIGITS_LOST, 1
        return number.value, factor

    def _number(self, text: str) -> Number:
        try:
            return parse_number(text, self._decimal)
        except AmbiguousNumber:
            small, large = sorted(parse_number(text, mark) for mark in ".,")
        factor = units.factor(self.metric, large.unit) or self.factor
        if large.value * factor * self.metric.scale > self.metric.high:
            return small
        if factor <= 1 and self.metric.scale == 1:
            return large  # clocks, sizes and counts have no thousandths
        raise BadInput(
            f"{quote(text)} in the column {quote(self.name)} may be {small.value:g} or"
            f" {large.value:g}. Give --decimal point or --decimal comma"
        )

    def _not_a_number(self, text: str) -> float:
        if re.fullmatch(r"#+|\d[\d.]*\.\.\.", text):
            return DIGITS_LOST  # too wide for its column
        if is_no_value(text):
            return math.nan
        if text.lstrip("+-") in ("inf", "infinity"):
            return math.inf
        if not self.metric.unit and text in _WORDS:
            return _WORDS[text]
        if self.metric.kind is Kind.MASK and re.fullmatch(r"0x[0-9a-f]{1,16}", text):
            return int(text, 16)
        return GARBLED


def _without_blanks(numbers: Floats) -> Floats:
    low, high = _DCGM_BLANK_64
    return np.where(
        np.isin(numbers, _DCGM_BLANKS) | (numbers >= low) & (numbers < high), np.nan, numbers
    )


def looks_cut(cell: str, earlier: Sequence[str]) -> bool:
    """Whether the last cell of a file with no final line end is the start of a longer one."""
    cell, above = cell.strip(), {text.strip() for text in earlier}
    shape, shapes = re.sub(r"\d", "9", cell), {re.sub(r"\d", "9", text) for text in above}
    if shape in shapes or not above:
        return False
    if not any(re.fullmatch(r"[-9.,]+", other) for other in shapes):
        return bool(re.fullmatch(r"[-9.,]*", shape)) or any(s.startswith(shape) for s in shapes)
    if len(earlier) < 20:
        return any(text.startswith(cell) for text in above)
    return all(len(other) > len(shape) for other in shapes if "9" in other)
