"""Slurm's short forms for many hosts or numbers: `gpu[01-04,9],login1` and `0-15:4`."""

import re
from functools import lru_cache
from itertools import product
from math import prod

from fastcol import limits

_RANGE = re.compile(r"(\d{1,12})(?:-(\d{1,12})(?::([1-9]\d{0,8}))?)?", re.ASCII)
_SEPARATORS = re.compile(r"[\s,;+]*")
_HOST = re.compile(r"(?:[\w.-]|\[[^][]*\])+")


def expand_numbers(text: str, most: int) -> list[str]:
    """Leading zeros are kept. Raises ValueError, also for more than `most` numbers."""
    numbers: list[str] = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part.strip())
        if not match:
            raise ValueError(text)
        span = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        if not 0 < len(span) <= most - len(numbers):
            raise ValueError(text)
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


@lru_cache(maxsize=64)
def expand_hosts(text: str) -> tuple[str, ...]:
    """Raises ValueError, also for more hosts than a job may have."""
    if not _SEPARATORS.fullmatch(_HOST.sub("", text)):
        raise ValueError(text)
    hosts: list[str] = []
    for pattern in _HOST.findall(text):
        parts: list[list[str]] = []
        for at, piece in enumerate(re.split(r"[][]", pattern)):
            room = (limits.HOSTS_IN_JOB - len(hosts)) // prod(map(len, parts))
            parts.append(expand_numbers(piece, room) if at % 2 else [piece])
            if not room or sum(len(part[-1]) for part in parts) > limits.NAME_CHARS:
                raise ValueError(text)
        hosts += map("".join, product(*parts))
    return tuple(dict.fromkeys(hosts))
