"""Which of several servers does the work that only one may do."""

import logging
from contextlib import closing, suppress

import psycopg

from fastcol_server.core.db.database import LeaderLock
from fastcol_server.core.db.postgres import connections
from fastcol_server.core.db.postgres.connections import LEADER, LOCKS, POOLER_ADVICE, Address

log = logging.getLogger(__name__)

SILENT_S = 15.0  # a holder that has not asked for this long loses the lead
ANSWER_S = 5.0
# A backend may take its own lock again, so one that a pooler shares would give it to everybody.
_TRY_LOCK = (
    "SELECT pg_backend_pid(), held, CASE WHEN held OR $1 THEN held "
    f"ELSE pg_try_advisory_lock({LOCKS}, {LEADER}) END "
    "FROM (SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND granted "
    f"AND classid = {LOCKS} AND objid = {LEADER} AND objsubid = 2 AND pid = pg_backend_pid()) "
    "AS own (held)"
)


class SharedLeaderLock(LeaderLock):
    """An advisory lock, which ends with its connection."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._connection: connections.Connection | None = None
        self._backend: int | None = None  # that has answered on this connection
        self._is_held = self._has_warned = False

    def try_acquire(self) -> bool:
        with suppress(psycopg.Error):
            timeouts = {"idle_session_timeout": SILENT_S}
            self._connection = self._connection or connections.connect(self._address, timeouts)
            [(backend, was_held, held)] = self._connection.run(_TRY_LOCK, [self._is_held], ANSWER_S)
            if self._backend in (None, backend) and was_held == self._is_held:
                self._backend, self._is_held = backend, held
                return bool(held)
            if not self._has_warned:
                self._has_warned = True
                log.error("this server cannot lead: %s %s", self._address.name, POOLER_ADVICE)
        self._is_held = False
        self.release()
        return False

    def release(self) -> None:
        connection, was_held = self._connection, self._is_held
        self._connection, self._backend, self._is_held = None, None, False
        if connection:
            with closing(connection), suppress(psycopg.Error):
                if was_held:  # closing frees it too, but a moment later
                    connection.run(f"SELECT pg_advisory_unlock({LOCKS}, {LEADER})", None, ANSWER_S)
