"""Parameters as PostgreSQL takes them, from those that SQLite takes."""

import math
from collections.abc import Iterable
from functools import lru_cache
from string import digits


@lru_cache(maxsize=1024)
def numbered(sql: str) -> str:
    """Turns `?3` into `$3`, and a bare `?` into the number after the highest so far."""
    (done, *parts), highest = sql.split("?"), 0
    for part in parts:
        if done.count("'") % 2:  # inside a literal
            done += f"?{part}"
            continue
        rest = part.lstrip(digits)
        number = int(part.removesuffix(rest) or highest + 1)
        done, highest = f"{done}${number}{rest}", max(highest, number)
    return done


def escaped(text: str) -> str:
    """PostgreSQL's text cannot hold NUL. These pairs keep both order and prefixes."""
    return text.replace("\1", "\1\2").replace("\0", "\1\1")


def unescaped(text: str) -> str:
    return text.replace("\1\1", "\0").replace("\1\2", "\1") if "\1" in text else text


def stored(values: Iterable[object]) -> list[object]:
    """As in SQLite, flags are numbers, and NaN is NULL."""
    row: list[object] = []
    for value in values:
        if isinstance(value, str):
            if not value.isascii():
                value.encode()  # a lone surrogate must fail here, and not in a later round trip
            value = escaped(value)
        elif isinstance(value, int):
            if not -(2**63) <= (value := int(value)) < 2**63:
                raise OverflowError
        elif isinstance(value, float):
            value = None if math.isnan(value) else float(value)
        row.append(value)
    return row
