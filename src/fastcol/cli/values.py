"""Types for options that several commands share."""

import re
from argparse import ArgumentTypeError
from typing import NamedTuple

from fastcol import limits

# Labels that the agent or the server sets; a site's own would hide them, or be hidden.
RESERVED_LABELS = {
    *("host", "uuid", "job", "user", "account"),
    *("gpu", "model", "serial", "minor", "bus_id", "driver", "parent", "instance", "profile"),
    *("nic", "port", "class"),
    *("guid", "netdev", "link_layer"),
}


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


def is_name(text: str) -> bool:
    """Whether `text` may name a label, an event or a custom metric."""
    return len(text) <= limits.NAME_CHARS and bool(re.fullmatch(r"[A-Za-z_][\w.:/-]*", text, re.A))


def label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not is_name(name):
        raise ArgumentTypeError(f"'{text}' is not LABEL=VALUE, such as cluster=north")
    if len(value) > limits.TEXT_CHARS:
        raise ArgumentTypeError(f"the value of '{name}' is over {limits.TEXT_CHARS} characters")
    return name, value
