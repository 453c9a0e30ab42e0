"""Asks `sacctmgr` who belongs to which account."""

from fastcol.errors import Unavailable
from fastcol_server.core.util.command import Command


def read_members(command: Command) -> set[tuple[str, str]]:
    """Each user and account. A user with no association has no account."""
    pairs = set()
    with command.run("-n", "-P", "show", "users", "withassoc", "format=User,Account") as output:
        for line in filter(None, map(bytes.strip, output)):
            cells = line.decode(errors="replace").split("|")
            if len(cells) != 2:
                raise Unavailable(f"sacctmgr printed {line[:80]!r}, which is not USER|ACCOUNT")
            if all(cells):
                pairs.add((cells[0], cells[1]))
    return pairs
