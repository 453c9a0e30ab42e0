"""`fastcol server --sacctmgr`: the process that learns who belongs to which account."""

import logging
import time
from contextlib import closing

from fastcol.errors import FastcolError, Unavailable
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.util.command import Command

log = logging.getLogger(__name__)

TIMEOUT_S = 120
OUTPUT_BYTES = 64 << 20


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


def poll(folder: Folder, every_s: int, words: list[str]) -> None:
    command, failure = Command(words, TIMEOUT_S, OUTPUT_BYTES), ""
    with closing(folder.open_catalog()) as catalog:
        while True:
            try:
                catalog[Tokens].set_members(read_members(command))
                failure = ""
            except (FastcolError, OSError) as error:
                if str(error) != failure:
                    log.error("polling sacctmgr has failed; members stay as they were: %s", error)
                failure = str(error)
            time.sleep(every_s)
