"""Types for options that several commands share."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from fastcol import limits

# Labels that the agent or the server sets; a site's own would hide them, or be hidden.
RESERVED_LABELS = {
    *("host", "uuid", "job", "user", "account"),
    *("gpu", "model", "serial", "minor", "bus_id", "driver", "parent", "instance", "profile"),
    *("nic", "port", "class"),
    *("guid", "netdev", "link_layer"),
}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([^]]+)\]|([^:/\s]+)):(\d{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise ArgumentTypeError(f"'{text}' is not HOST:PORT, such as 127.0.0.1:7470")
    return Address(match[1] or match[2], int(match[3]))


def size_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.lower())
    if not match:
        raise ArgumentTypeError(f"'{text}' is not a size, such as 64MiB or 2GiB")
    return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))


def duration(text: str) -> str:
    """Whole seconds, left as written so that errors can quote it. The unit is required, since
    whoever writes `--expires 90` does not mean seconds."""
    if not re.fullmatch(r"0|(\d{1,12}[ywdhms])+", text, re.ASCII):
        raise ArgumentTypeError(f"'{text}' is not a duration; write one like 30s, 5m, 1h or 90d")
    return text


def seconds_between(least: str, most: str) -> Callable[[str], float]:
    """For a duration that may also be given in ms."""

    def length(text: str) -> float:
        if re.fullmatch(r"\d{1,12}ms", text, re.ASCII):
            return int(text[:-2]) / 1000
        return sum(int(n) * _SECONDS[unit] for n, unit in re.findall(r"(\d+)(\D)", duration(text)))

    def seconds(text: str) -> float:
        with suppress(ArgumentTypeError):
            if length(least) <= (value := length(text)) <= length(most):
                return value
        raise ArgumentTypeError(f"'{text}' is not a duration from {least} to {most}")

    return seconds


def is_name(text: str) -> bool:
    """Whether `text` may name a label, an event or a custom metric."""
    return len(text) <= limits.NAME_CHARS and bool(re.fullmatch(r"[A-Za-z_][\w.:/-]*", text, re.A))


def label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not is_name(name):
        raise ArgumentTypeError(f"'{text}' is not NAME=VALUE, such as cluster=north")
    if len(value) > limits.TEXT_CHARS:
        raise ArgumentTypeError(f"the value of '{name}' is over {limits.TEXT_CHARS} characters")
    return name, value
