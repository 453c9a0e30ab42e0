"""Notices that PostgreSQL's own tools have put an older catalog in place, and suspends its tokens.

A dump that is loaded makes the tables anew. Files that are put back leave no such trace, so each
server's folder also lists the tokens that it has seen go, and one that returns gives it away.
"""

import asyncio
import json
import logging
import os
from contextlib import suppress
from pathlib import Path

from fastcol.disk import sync_path
from fastcol.errors import Unavailable
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.inventory.catalog import Catalog

log = logging.getLogger(__name__)

FILE = "tokens-seen.json"
ORIGIN_NOTE = "tokens' origin"
CHECK_EVERY_S = 1


class RestoreWatch:
    def __init__(self, catalog: Catalog, folder: Path | None) -> None:
        """`folder` is a server's."""
        self._catalog, self._path = catalog, folder and folder / FILE
        self._present, self._gone = set[str](), set[str]()
        if self._path:
            with suppress(FileNotFoundError, ValueError):
                self._present, self._gone = map(set, json.loads(self._path.read_bytes()))

    def check(self) -> None:
        tokens, notes = self._catalog[Tokens], self._catalog.notes
        origin, noted, present = tokens.postgres_origin(), notes.get(ORIGIN_NOTE), tokens.all_ids()
        if (back := present & self._gone) or noted not in (None, origin):
            tokens.suspend()
            log.warning(
                "the catalog has been restored, so all tokens are suspended until an admin runs "
                "`fastcol token confirm`%s",
                f"; these had been revoked: {', '.join(sorted(back))}" if back else "",
            )
        if noted != origin:
            notes.set(ORIGIN_NOTE, origin)
        if self._path and present != self._present:
            self._present, self._gone = present, (self._gone | self._present) - present
            draft = self._path.with_suffix(f".{os.getpid()}")  # `fastcol token` writes it too
            draft.write_text(json.dumps([sorted(self._present), sorted(self._gone)]))
            sync_path(draft)
            draft.replace(self._path)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(CHECK_EVERY_S)
            with suppress(Unavailable, OSError):  # an outage or a full disk, which others report
                await asyncio.to_thread(self.check)
