"""Connections to one database, on none of which a caller waits for long."""

import atexit
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from types import SimpleNamespace
from typing import Any, cast

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import Int8BinaryDumper, Int8Dumper
from psycopg_pool import ConnectionPool, PoolTimeout

from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol_server.core.db.database import UnstorableValue
from fastcol_server.core.db.postgres.parameters import unescaped

logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # callers get each failure as an error

SCHEMA = "fastcol"
LOCKS = 0x6663_6F6C  # the first half of each advisory lock's key
MAIN, SIBLING, LEADER = 1, 2, 3  # and the second
OLDEST = 14  # the first version with idle_session_timeout
ANSWER_S = 30.0  # for any one round trip
CONNECT_S = 4
FAIL_FAST_S = 3  # for which callers fail at once, after one has waited in vain
IDLE_S = 30  # for which an unused connection is kept
POLL_S = 0.05
WATCH_EVERY_S = 0.5
POOLER_ADVICE = (
    "is behind a pooler that shares sessions; give it pool_mode = session, or go round it"
)
_DEFAULTS = {
    "application_name": "fastcol",
    "target_session_attrs": "read-write",  # of several hosts, the primary
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
_SETTINGS = {
    "search_path": SCHEMA,
    "jit": "off",  # compiling takes longer than these queries do
    "standard_conforming_strings": "on",
    "extra_float_digits": "1",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "3",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "20000",
}


class _Text(Loader):
    format = psycopg.pq.Format.BINARY

    def load(self, data: Buffer) -> str:
        return unescaped(str(data, "utf-8"))


class Address:
    """`name` is for messages, and has no password."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url) if url.startswith(("postgresql:", "postgres:")) else None
        except (psycopg.Error, UnicodeError):  # its message quotes the URL
            given = None
        host, port, name = (str((given or {}).get(k, "")) for k in ("host", "port", "dbname"))
        if given is None or "@" in host + port + name:  # that would be the rest of a password
            raise BadInput(
                "the catalog's URL must have the form postgresql://USER@HOST:PORT/DATABASE, with "
                "any of @ / % in a password written as %40 %2F %25"
            )
        self.options: dict[str, Any] = {**_DEFAULTS, "connect_timeout": CONNECT_S, **given}
        self.options["client_encoding"] = "UTF8"
        self.name = f"PostgreSQL at {host or 'the local socket'}{port and ':'}{port}/{name}"
        self.has_own_sessions = False  # known to be so

    def explained(self, error: psycopg.Error) -> FastcolError:
        cause = " ".join(str(error.diag.message_primary or error).split("\n")[0].split())
        if isinstance(error, psycopg.DataError | psycopg.errors.ProgramLimitExceeded):
            return UnstorableValue(f"{self.name} cannot hold a value: {cause}")
        return Unavailable(f"cannot use {self.name}: {cause}")


class Connection(psycopg.Connection[Any]):
    """A frozen server's kernel still answers keepalives, so each round trip has a deadline."""

    socket: socket.socket  # a duplicate, since libpq may close its own at any time
    raw: psycopg.RawCursor[Any]  # kept, to spare each statement the making of one
    was_cut = False

    def run(self, sql: str, values: Any = None, within_s: float = ANSWER_S) -> list[Any]:
        with self.deadline(within_s):
            # Without values it may be several statements, or one whose columns vary.
            is_query = sql.startswith("SELECT") or bool(values)
            is_binary = is_query or sql.startswith("FETCH")
            self.raw.execute(sql, values or None, prepare=is_query and None, binary=is_binary)
            return self.raw.fetchall() if self.raw.rownumber is not None else []

    @contextmanager
    def deadline(self, within_s: float = ANSWER_S) -> Iterator[None]:
        _DEADLINES[self] = time.monotonic() + within_s
        try:
            yield
        except psycopg.Error:
            if self.was_cut:
                raise psycopg.OperationalError(f"no answer in {within_s:g} s") from None
            raise
        finally:
            _DEADLINES.pop(self, None)

    def cut(self) -> None:
        """Makes the thread that waits for an answer fail."""
        self.was_cut = True
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        super().close()
        self.socket.close()


def _cut_overdue() -> None:
    while True:
        time.sleep(WATCH_EVERY_S)
        for connection, deadline in _DEADLINES.copy().items():
            if time.monotonic() > deadline:
                connection.cut()


_DEADLINES: dict[Connection, float] = {}
threading.Thread(target=_cut_overdue, name="postgres", daemon=True).start()


def connect(address: Address, timeouts_s: Mapping[str, float]) -> Connection:
    """`timeouts_s` has settings of the server's. One that cannot hold a catalog is refused."""
    settings = _SETTINGS | {name: str(int(s * 1000)) for name, s in timeouts_s.items()}
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(closing(_open(address)))
        if connection.info.server_version < OLDEST * 10_000:
            raise BadInput(
                f"{address.name} is older than version {OLDEST}, which the catalog needs"
            )
        if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise BadInput(f"{address.name} must be created with ENCODING 'UTF8'")
        if not address.has_own_sessions:
            _require_own_session(address, connection)
        # Any stronger choice of the site's stays.
        connection.run(
            "SELECT set_config(name, value, false) FROM unnest($1::text[], $2::text[]) "
            "AS wanted (name, value) UNION ALL SELECT set_config('synchronous_commit', 'on', "
            "false) WHERE current_setting('synchronous_commit') = 'off'",
            [list(settings), list(settings.values())],
            CONNECT_S,
        )
        on_failure.pop_all()
    return connection


def _open(address: Address) -> Connection:
    new = Connection.connect(autocommit=True, **address.options)
    new.socket = socket.socket(fileno=os.dup(new.fileno()))
    # Lists go as text, and would else keep the width that the first one needed.
    new.adapters.register_dumper(int, Int8Dumper)
    new.adapters.register_dumper(int, Int8BinaryDumper)
    new.adapters.register_loader("text", _Text)
    new.raw = psycopg.RawCursor(new)
    return new


def _require_own_session(address: Address, connection: Connection) -> None:
    """Settings, prepared statements and the leader's lock all last for a session."""

    def backend(one: Connection) -> int:
        return int(one.run("SELECT pg_backend_pid()", within_s=CONNECT_S)[0][0])

    # A pooler greets with a number of its own making.
    if (own := backend(connection)) != connection.info.backend_pid:
        with closing(_open(address)) as other:
            found = [backend(one) for one in (other, connection, connection, other)]
        if found[0] == own or found != [found[0], own, own, found[0]]:
            raise BadInput(f"{address.name} {POOLER_ADVICE}")
    address.has_own_sessions = True


class Pool:
    """psycopg's pool connects in the background. This tells the waiting callers if that fails."""

    def __init__(self, address: Address, most: int, timeouts_s: Mapping[str, float]) -> None:
        self._address, self._most, self._timeouts_s = address, most, timeouts_s
        self._pool = self._new_pool()
        self._lent: dict[Connection, ConnectionPool[Connection]] = {}
        self._failure = 0.0, FastcolError()  # the time and cause of the latest
        self._silent_until = 0.0  # zero while the database answers

    def take(self) -> Connection:
        if self._silent_until > (began := time.monotonic()):
            raise Unavailable(f"cannot use {self._address.name}: it does not answer")
        if self._silent_until:  # this caller tries, and the others do not wait with it
            self._silent_until = began + CONNECT_S
        if (pool := self._pool).closed:
            pool.open()
            atexit.register(self.close)  # or Python would wait for the pool's threads
        while time.monotonic() < began + ANSWER_S:
            try:
                self._lent[connection := pool.getconn(POLL_S)] = pool
                self._silent_until = 0.0
                return connection
            except PoolTimeout:
                if self._failure[0] > began:
                    raise self._failure[1] from None
        raise Unavailable(f"cannot use {self._address.name}: all connections are busy")

    def give_back(self, connection: Connection) -> None:
        pool = self._lent.pop(connection)
        if connection.was_cut and not pool.closed:
            self._silent_until = time.monotonic() + FAIL_FAST_S
        if connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            if connection.broken:  # then the idle ones are too
                pool.drain()
            connection.close()  # which rolls back, with no round trip that could hang
        pool.putconn(connection)

    def close(self) -> None:
        atexit.unregister(self.close)
        pool, self._pool = self._pool, self._new_pool()
        pool.close(timeout=0)
        for connection in list(self._lent):
            connection.cut()  # the thread that uses it closes it

    def _new_pool(self) -> ConnectionPool[Connection]:
        return ConnectionPool(
            connection_class=cast(Any, SimpleNamespace(connect=self._connect)),
            min_size=0,
            max_size=self._most,
            max_idle=IDLE_S,
            reconnect_timeout=0,  # the next caller makes it try again
            num_workers=1,
            open=False,
        )

    def _connect(self, _: str) -> Connection:
        try:
            return connect(self._address, self._timeouts_s)
        except (psycopg.Error, BadInput) as error:
            now, is_silent = time.monotonic(), isinstance(error, psycopg.errors.ConnectionTimeout)
            self._silent_until = now + FAIL_FAST_S if is_silent else 0.0
            cause = error if isinstance(error, BadInput) else self._address.explained(error)
            self._failure = now, cause
            raise
