"""The closed loop's settings, and its command line for one host."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fastcol.errors import BadInput
from fastcol_server.features.alerts.config import Table
from fastcol_server.features.jobs.tables.merge import short_name

KEYS = ("command", "dry-run", "always-ask", "limit", "per", "fleet-share", "timeout", "where")
PLACEHOLDERS = ("host", "node", "incident", "reason")

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# No option, list, range, path or shell's sign can be spelt with these.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")


class LoopSettings(NamedTuple):
    command: Sequence[str]
    dry_run: bool
    always_ask: bool
    limit: int
    per_s: int
    fleet_share: float  # percent of all GPUs
    timeout_s: int
    where: Mapping[str, Sequence[str]]


def parse_loop(entries: object) -> LoopSettings | None:
    if entries is None:
        return None
    table = Table("closed-loop", entries, KEYS)
    words = table.texts("command") if isinstance(table.entries.get("command"), list) else []
    if not words or any("\0" in word for word in words):
        raise table.wrong(
            "command", "an array of the program and its arguments: no shell splits it"
        )
    used = {name for word in words for name in _PLACEHOLDER.findall(word)}
    if unknown := used - {*PLACEHOLDERS}:
        known = ", ".join(f"{{{name}}}" for name in PLACEHOLDERS)
        raise BadInput(f"[closed-loop]: 'command' cannot have {{{min(unknown)}}}, only {known}")
    if _PLACEHOLDER.search(words[0]) or used.isdisjoint(("host", "node")):
        raise table.wrong("command", "a fixed program, with {host} or {node} in its arguments")
    return LoopSettings(
        words,
        table.flag("dry-run", True),
        table.flag("always-ask"),
        int(table.between("limit", 2, 1, 10_000)),
        table.duration("per", "1h", "1m", "7d"),
        table.between("fleet-share", 5, 0, 100),
        table.duration("timeout", "30s", "1s", "10m"),
        table.where(),
    )


def command_for(template: Sequence[str], host: str, incident: int, rule: str) -> list[str]:
    """The host's name is all that a sender has a say in, and it is never mended to fit."""
    if not _PLAIN_NAME.fullmatch(host):
        raise BadInput(f"{host!r} is not a plain host name")
    if short_name(host).upper() == "ALL":
        raise BadInput(f"to Slurm, {host!r} means every node")
    values = host, short_name(host), str(incident), f"fastcol incident {incident} {rule}"
    filled = dict(zip(PLACEHOLDERS, values, strict=True))
    return [_PLACEHOLDER.sub(lambda found: filled[found[1]], word) for word in template]
