"""Numbers as tools and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_NUMBER = re.compile(r"([-+]?)(\d[\d.,' ]*?|[.,]\d+)(?:[eE]([-+]?\d{1,3}))? *([^\d\s.,'].*)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_NO_VALUE = re.compile(
    r"|-+|\u2013|\u2014|\?|n/[aw]|na|nan|null|none|nil|\[[^][]*\]|<+\w+>+|#.*|err!?|error"
    r"|unknown.*|not (?:supported|available|found|specified)|no (?:data|permission)"
    r"|insufficient permissions|gpu (?:is lost|requires reset)",
    re.IGNORECASE,
)


class Number(NamedTuple):
    value: float
    step: float  # the place value of the last digit written
    unit: str


class AmbiguousNumber(ValueError):
    """`1,234` or `1.234`, where nothing says which mark is the decimal one."""


def plain(text: str) -> str:
    """Full-width characters, no-break spaces and typographic signs in their usual forms."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    return text.strip()


def is_no_value(text: str) -> bool:
    return bool(_NO_VALUE.fullmatch(text))


def parse_number(text: str, decimal: str | None) -> Number:
    """Raises ValueError. `decimal` matters only where the cell itself leaves it open."""
    match = _NUMBER.fullmatch(text)
    if not match:
        raise ValueError(text)
    sign, digits, exponent, unit = match.groups("")
    if exponent or not _EITHER_WAY.fullmatch(digits):
        decimal = _own_mark(digits)
    elif decimal is None:
        raise AmbiguousNumber(text)
    whole, _, fraction = digits.partition(decimal) if decimal else (digits, "", "")
    if _GROUPED.fullmatch(whole):
        whole = re.sub(r"\D", "", whole)
    power = int(exponent or 0)
    value = float(f"{sign}{whole}.{fraction}e{power}")
    return Number(value, float(f"1e{power - len(fraction)}"), unit)


def _own_mark(digits: str) -> str | None:
    """The last point or comma, unless it comes more than once."""
    mark = max(".,", key=digits.rfind)
    return mark if digits.count(mark) == 1 else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the cells show to be the decimal one, if they do."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        match = _NUMBER.fullmatch(plain(cell))
        if not match or (_EITHER_WAY.fullmatch(match[2]) and not match[3]):
            continue
        if mark := _own_mark(match[2]):
            votes[mark] += 1
        elif (grouped := _GROUPED.fullmatch(match[2])) and grouped[1] in votes:
            votes["," if grouped[1] == "." else "."] += 1
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None
