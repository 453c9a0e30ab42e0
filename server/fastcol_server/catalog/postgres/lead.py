"""Which of several servers does the work that only one may do."""

from contextlib import suppress

import psycopg

from fastcol.errors import Unavailable
from fastcol_server.catalog.lead import Lead
from fastcol_server.catalog.postgres.connections import Address, Link, Pool
from fastcol_server.catalog.postgres.database import LEAD, LOCKS

SILENT_S = 15.0  # a holder that has not asked for this long loses the lead
ANSWER_S = 5.0


class SharedLead(Lead):
    """An advisory lock, which ends with its connection."""

    def __init__(self, address: Address) -> None:
        self._pool = Pool(address, 1, {"idle_session_timeout": str(int(SILENT_S * 1000))})
        self._link: Link | None = None
        self._is_held = False

    def try_acquire(self) -> bool:
        try:
            self._link = self._link or self._pool.take()
            ask = "true" if self._is_held else f"pg_try_advisory_lock({LOCKS}, {LEAD})"
            [(self._is_held,)] = self._link.run(f"SELECT {ask}", within_s=ANSWER_S)
        except (Unavailable, psycopg.Error):
            self._is_held = False
            self.release()
        return self._is_held

    def release(self) -> None:
        link, was_held = self._link, self._is_held
        self._link, self._is_held = None, False
        if link:
            if was_held:  # closing frees it too, but a moment later
                with suppress(psycopg.Error):
                    link.run(f"SELECT pg_advisory_unlock({LOCKS}, {LEAD})", within_s=ANSWER_S)
            self._pool.give_back(link)
            self._pool.close()
