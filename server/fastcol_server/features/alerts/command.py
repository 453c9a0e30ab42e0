"""The closed loop's settings, and its command line for one host."""

import re
from collections.abc import Sequence

from fastcol.errors import BadInput
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.features.alerts.config import Table

KEYS = ("command", "dry-run", "always-ask", "limit", "per", "fleet-share", "timeout", "where")
PLACEHOLDERS = ("host", "node", "incident", "reason")

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# No option, list, range, path or shell's sign can be spelt with these.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")


class LoopSettings:
    def __init__(self, table: Table) -> None:
        self.command = _template(table)
        self.dry_run, self.always_ask = table.flag("dry-run", True), table.flag("always-ask")
        self.limit = int(table.between("limit", 2, 1, 10_000))
        self.per_s = table.duration("per", "1h", "1m", "7d")
        self.fleet_share = table.between("fleet-share", 5, 0, 100)  # percent of all GPUs
        self.timeout_s = table.duration("timeout", "30s", "1s", "10m")
        self.where = table.where()


def parse_loop(entries: object) -> LoopSettings | None:
    return None if entries is None else LoopSettings(Table("closed-loop", entries, KEYS))


def _template(table: Table) -> list[str]:
    wanted = "an array of the program and its arguments: no shell splits it"
    words: list[str] = table.get("command", None, list[str], wanted)
    table.require(words and "\0" not in "".join(words), "command", wanted)
    used = {name for word in words for name in _PLACEHOLDER.findall(word)}
    if unknown := used - {*PLACEHOLDERS}:
        known = ", ".join(f"{{{name}}}" for name in PLACEHOLDERS)
        raise BadInput(f"[closed-loop]: 'command' cannot have {{{min(unknown)}}}, only {known}")
    is_right = used & {"host", "node"} and not _PLACEHOLDER.search(words[0])
    table.require(is_right, "command", "a fixed program, with {host} or {node} in its arguments")
    return words


def command_for(template: Sequence[str], host: str, incident: int, rule: str) -> list[str]:
    """The host's name is all that a sender has a say in, and it is never changed to fit."""
    if not _PLAIN_NAME.fullmatch(host):
        raise BadInput(f"{host!r} is not a plain host name")
    if short_name(host).upper() == "ALL":
        raise BadInput(f"to Slurm, {host!r} means every node")
    values = host, short_name(host), str(incident), f"fastcol incident {incident} {rule}"
    filled = dict(zip(PLACEHOLDERS, values, strict=True))
    return [_PLACEHOLDER.sub(lambda found: filled[found[1]], word) for word in template]
