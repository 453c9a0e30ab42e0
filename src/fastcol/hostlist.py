"""Slurm's short forms for many hosts or numbers: `gpu[01-04,9],login1` and `0-15:4`."""

import re

_RANGE = re.compile(r"(\d{1,12})(?:-(\d{1,12})(?::([1-9]\d{0,8}))?)?", re.ASCII)
_ITEM = re.compile(r"(?:[^][,\s]|\[[^][]*\])+")


def _span(text: str) -> tuple[range, int]:
    """The numbers, and how many digits each is padded to."""
    match = _RANGE.fullmatch(text.strip())
    if not match:
        raise ValueError(text)
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)), len(match[1])


def expand_numbers(text: str, most: int) -> list[str]:
    """Leading zeros are kept. Raises ValueError, also for more than `most` numbers."""
    numbers: list[str] = []
    for span, width in map(_span, text.split(",")):
        if not 0 < len(span) <= most - len(numbers):
            raise ValueError(text)
        numbers += (str(number).zfill(width) for number in span)
    return numbers


def items(text: str) -> list[str]:
    """A list's parts, split at the commas outside brackets."""
    return _ITEM.findall(text)


def is_listed(name: str, text: str) -> bool:
    """Without expanding the list, which may hold a whole cluster. Raises ValueError."""
    return any(_fits(name, item) for item in items(text))


def _fits(name: str, item: str) -> bool:
    prefix, bracket, rest = item.partition("[")
    if not bracket or not name.startswith(prefix):
        return name == item
    numbers, _, rest = rest.partition("]")
    name, spans = name.removeprefix(prefix), [_span(part) for part in numbers.split(",")]
    for end in range(1, len(name) - len(name.lstrip("0123456789")) + 1):
        number = int(digits := name[:end])
        is_in = any(number in span and digits == str(number).zfill(width) for span, width in spans)
        if is_in and _fits(name[end:], rest):
            return True
    return False
