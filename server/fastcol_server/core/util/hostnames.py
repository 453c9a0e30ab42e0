"""Hosts' names as schedulers write them."""

import re
from functools import lru_cache
from itertools import product
from math import prod

from fastcol import limits
from fastcol.hostlist import expand_numbers

_SEPARATORS = re.compile(r"[\s,;+]*")
_HOST = re.compile(r"(?:[\w.-]|\[[^][]*\])+")


@lru_cache(maxsize=64)
def expand_hosts(text: str) -> tuple[str, ...]:
    """Expands `gpu[01-04,9],x`. Raises ValueError, also for more hosts than a job may have."""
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


def short_name(host: str) -> str:
    """Schedulers mostly know a node without its domain."""
    return host if host.replace(".", "").isdigit() else host.partition(".")[0]
