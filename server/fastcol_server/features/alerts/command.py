"""The closed loop's settings, and its command line for one host."""

import re
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct, field

from fastcol.errors import BadInput
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.features.alerts.config import (
    Choices,
    Flag,
    between,
    duration,
    read_table,
    wrong,
)

PLACEHOLDERS = ("host", "node", "incident", "reason")

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# No option, list, range, path or shell's sign can be spelt with these.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
_ARGUMENTS = "an array of the program and its arguments: no shell splits it"


class LoopSettings(Struct, rename="kebab"):
    command: Annotated[list[str], Meta(description=_ARGUMENTS)] = []
    dry_run: Flag = True
    always_ask: Flag = False
    limit: Annotated[int, between(1, 10_000)] = 2
    per_s: Annotated[int, duration("1m", "7d")] = field(name="per", default=3600)
    fleet_share: Annotated[float, between(0, 100)] = 5  # percent of all GPUs
    timeout_s: Annotated[int, duration("1s", "10m")] = field(name="timeout", default=30)
    where: Choices = {}


def parse_loop(entries: object) -> LoopSettings | None:
    if entries is None:
        return None
    settings = read_table("closed-loop", entries, LoopSettings)
    if not (words := settings.command) or any("\0" in word for word in words):
        raise wrong("closed-loop", "command", _ARGUMENTS)
    used = {name for word in words for name in _PLACEHOLDER.findall(word)}
    if unknown := used - {*PLACEHOLDERS}:
        known = ", ".join(f"{{{name}}}" for name in PLACEHOLDERS)
        raise BadInput(f"[closed-loop]: 'command' cannot have {{{min(unknown)}}}, only {known}")
    if _PLACEHOLDER.search(words[0]) or used.isdisjoint(("host", "node")):
        raise wrong(
            "closed-loop", "command", "a fixed program, with {host} or {node} in its arguments"
        )
    return settings


def command_for(template: Sequence[str], host: str, incident: int, rule: str) -> list[str]:
    """The host's name is all that a sender has a say in, and it is never changed to fit."""
    if not _PLAIN_NAME.fullmatch(host):
        raise BadInput(f"{host!r} is not a plain host name")
    if short_name(host).upper() == "ALL":
        raise BadInput(f"to Slurm, {host!r} means every node")
    values = host, short_name(host), str(incident), f"fastcol incident {incident} {rule}"
    filled = dict(zip(PLACEHOLDERS, values, strict=True))
    return [_PLACEHOLDER.sub(lambda found: filled[found[1]], word) for word in template]
