"""Which of several servers does the work that only one may do."""

import logging
from contextlib import suppress

import psycopg

from fastcol.errors import Unavailable
from fastcol_server.core.db.leader_lock import LeaderLock
from fastcol_server.core.db.postgres.connections import POOLER_ADVICE, Address, Link, Pool
from fastcol_server.core.db.postgres.database import LEAD, LOCKS

log = logging.getLogger(__name__)

SILENT_S = 15.0  # a holder that has not asked for this long loses the lead
ANSWER_S = 5.0
# A backend may take its own lock again, so one that a pooler shares would give it to everybody.
_ASK = (
    "SELECT pg_backend_pid(), held, CASE WHEN held OR $1 THEN held "
    f"ELSE pg_try_advisory_lock({LOCKS}, {LEAD}) END "
    "FROM (SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND granted "
    f"AND classid = {LOCKS} AND objid = {LEAD} AND objsubid = 2 AND pid = pg_backend_pid()) "
    "AS own (held)"
)


class SharedLeaderLock(LeaderLock):
    """An advisory lock, which ends with its connection."""

    def __init__(self, address: Address) -> None:
        self._pool = Pool(address, 1, {"idle_session_timeout": str(int(SILENT_S * 1000))})
        self._link: Link | None = None
        self._backend: int | None = None  # that has answered on this link
        self._is_held = False
        self._name, self._has_warned = address.name, False

    def try_acquire(self) -> bool:
        try:
            self._link = self._link or self._pool.take()
            [(backend, was_held, is_held)] = self._link.run(_ASK, [self._is_held], ANSWER_S)
            if self._backend in (None, backend) and was_held == self._is_held:
                self._backend, self._is_held = backend, is_held
                return bool(is_held)
            if not self._has_warned:
                self._has_warned = True
                log.error("this server cannot lead: %s %s", self._name, POOLER_ADVICE)
        except (Unavailable, psycopg.Error):
            pass
        self._is_held = False
        self.release()
        return False

    def release(self) -> None:
        link, was_held = self._link, self._is_held
        self._link, self._backend, self._is_held = None, None, False
        if link:
            if was_held:  # closing frees it too, but a moment later
                with suppress(psycopg.Error):
                    link.run(f"SELECT pg_advisory_unlock({LOCKS}, {LEAD})", within_s=ANSWER_S)
            self._pool.give_back(link)
            self._pool.close()
