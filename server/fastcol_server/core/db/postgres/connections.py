"""A few connections to one database, on none of which a caller waits for long."""

import math
import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import Int8BinaryDumper, Int8Dumper

from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol_server.core.db.database import UnstorableValue
from fastcol_server.core.db.postgres.dialect import unescaped

SCHEMA = "fastcol"
OLDEST = 14  # the first with idle_session_timeout
ANSWER_S = 30.0  # for any one round trip
CONNECT_S = 4
AWAY_S = 3  # for which callers fail at once, after one has waited in vain
SPARE_S = 30  # for which an idle connection is kept, if it is not the last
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


class Link:
    """One connection. A frozen server's kernel still answers keepalives, so a watcher cuts it."""

    def __init__(self, address: Address, settings: Mapping[str, str]) -> None:
        self.connection = psycopg.connect(autocommit=True, **address.options)
        # Lists go as text, and would else keep the width that the first one needed.
        self.connection.adapters.register_dumper(int, Int8Dumper)
        self.connection.adapters.register_dumper(int, Int8BinaryDumper)
        self.connection.adapters.register_loader("text", _Text)
        self.cursor = psycopg.RawCursor(self.connection)
        self.settings = {**_SETTINGS, **settings}
        self.deadline, self.was_cut, self.idle_since = math.inf, False, 0.0
        self._socket = socket.socket(fileno=os.dup(self.connection.fileno()))

    def run(self, sql: str, values: Any = None, within_s: float | None = None) -> list[Any]:
        with self.waiting(within_s):
            # Without values it may be several statements, or one whose columns vary.
            is_query = sql.startswith("SELECT") or bool(values)
            is_binary = is_query or sql.startswith("FETCH")
            self.cursor.execute(sql, values or None, prepare=is_query and None, binary=is_binary)
            return self.cursor.fetchall() if self.cursor.rownumber is not None else []

    @contextmanager
    def waiting(self, within_s: float | None = None) -> Iterator[None]:
        self.deadline = time.monotonic() + (within_s or ANSWER_S)
        try:
            yield
        except psycopg.Error:
            if self.was_cut:
                raise psycopg.OperationalError(f"no answer in {within_s or ANSWER_S:g} s") from None
            raise
        finally:
            self.deadline = math.inf

    def cut(self) -> None:
        self.was_cut = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.connection.close()
        self._socket.close()


class Pool:
    def __init__(self, address: Address, most: int, settings: Mapping[str, str]) -> None:
        self._address, self._settings = address, settings
        self._room = threading.Semaphore(most)
        self._guard = threading.Lock()
        self._links: set[Link] = set()
        self._idle: list[Link] = []
        self._is_watched = False
        self._away_until = 0.0  # zero while the database answers

    def take(self) -> Link:
        self._require_present()
        if not self._room.acquire(timeout=ANSWER_S):
            raise Unavailable(f"cannot use {self._address.name}: all connections are busy")
        try:
            with self._guard:
                if self._away_until > time.monotonic():
                    self._require_present()
                elif self._away_until:  # this caller tries, and the others do not wait with it
                    self._away_until = time.monotonic() + CONNECT_S
                if self._idle:
                    return self._idle.pop()
            return self._open()
        except BaseException:
            self._room.release()
            raise

    def give_back(self, link: Link) -> None:
        """One that is still in a transaction is closed, which rolls that back."""
        state = link.connection.pgconn.transaction_status
        with self._guard:
            if link in self._links and state == psycopg.pq.TransactionStatus.IDLE:
                link.idle_since = time.monotonic()
                self._idle.append(link)
            else:
                # Where one has broken, the others have too.
                self._drop(link, *(self._idle if link.connection.broken else ()))
                if link.was_cut:
                    self._away_until = time.monotonic() + AWAY_S
        self._room.release()

    def close(self) -> None:
        with self._guard:
            for link in self._links.difference(self._idle):
                link.cut()  # the thread that uses it closes it
            self._drop(*self._idle)

    def _require_present(self) -> None:
        if self._away_until > time.monotonic():
            raise Unavailable(f"cannot use {self._address.name}: it does not answer")

    def _open(self) -> Link:
        try:
            link = Link(self._address, self._settings)
        except psycopg.Error as error:
            is_silent = isinstance(error, psycopg.errors.ConnectionTimeout)
            self._away_until = time.monotonic() + AWAY_S if is_silent else 0.0
            raise self._address.explained(error) from None
        with self._guard:
            self._links.add(link)
            self._away_until = 0.0
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="postgres", daemon=True).start()
        try:
            self._set_up(link)
        except BaseException:
            with self._guard:
                self._drop(link)
            raise
        return link

    def _set_up(self, link: Link) -> None:
        info, name = link.connection.info, self._address.name
        if info.server_version < OLDEST * 10_000:
            raise BadInput(f"{name} is older than version {OLDEST}, which the catalog needs")
        if info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise BadInput(f"{name} must be created with ENCODING 'UTF8'")
        try:
            if not self._address.has_own_sessions:
                self._require_own_session(link)
            # Any stronger choice of the site's stays.
            link.run(
                "SELECT set_config(name, value, false) FROM unnest($1::text[], $2::text[]) "
                "AS wanted (name, value) UNION ALL SELECT set_config('synchronous_commit', 'on', "
                "false) WHERE current_setting('synchronous_commit') = 'off'",
                [list(link.settings), list(link.settings.values())],
                CONNECT_S,
            )
        except psycopg.Error as error:
            raise self._address.explained(error) from None

    def _require_own_session(self, link: Link) -> None:
        """Settings, prepared statements and the lead's lock all last for a session."""

        def backend(one: Link) -> int:
            return int(one.run("SELECT pg_backend_pid()", within_s=CONNECT_S)[0][0])

        # A pooler greets with a number of its own making.
        if (own := backend(link)) != link.connection.info.backend_pid:
            with closing(Link(self._address, {})) as other:
                with self._guard:
                    self._links.add(other)  # for the watcher
                try:
                    found = [backend(one) for one in (other, link, link, other)]
                finally:
                    with self._guard:
                        self._links.discard(other)
            if found[0] == own or found != [found[0], own, own, found[0]]:
                raise BadInput(f"{self._address.name} {POOLER_ADVICE}")
        self._address.has_own_sessions = True

    def _drop(self, *links: Link) -> None:
        self._links.difference_update(links)
        self._idle = [link for link in self._idle if link in self._links]
        for link in links:
            link.close()

    def _watch(self) -> None:
        while True:
            time.sleep(WATCH_EVERY_S)
            with self._guard:
                now = time.monotonic()
                for link in self._links:
                    if now > link.deadline:
                        link.cut()
                self._drop(*(one for one in self._idle[:-1] if now > one.idle_since + SPARE_S))
                if not self._links:
                    self._is_watched = False
                    return
