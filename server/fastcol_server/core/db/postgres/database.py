"""The catalog's tables in PostgreSQL, with SQLite's rule: one writer at a time.

A transaction takes an advisory lock before its first statement, so what it reads stays true until
it commits, on whichever server the others run. Its writes travel with its next read or its commit.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import orjson
import psycopg

from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.db.database import Database, UnstorableValue, can_match
from fastcol_server.core.db.postgres.connections import (
    ANSWER_S,
    LOCKS,
    MAIN,
    SCHEMA,
    SIBLING,
    Address,
    Connection,
    Pool,
)
from fastcol_server.core.db.postgres.leader_lock import SharedLeaderLock
from fastcol_server.core.db.postgres.parameters import numbered, stored, unescaped
from fastcol_server.core.db.sql import POSTGRES, inserting, quoted

CONNECTIONS = {MAIN: 4, SIBLING: 3}  # in each process, at most
STALLED_S = 15.0  # a writer that is silent for this long loses the lock
TIMEOUTS_S = {
    "idle_in_transaction_session_timeout": STALLED_S,
    "lock_timeout": 20,
    "statement_timeout": 25,
}
SNAPSHOT_S = 300
WRITES_AT_ONCE = 2000
# PostgreSQL's own timeout misses a writer that froze in the middle of a round trip.
_EVICT = (
    "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
    "WHERE locktype = 'advisory' AND granted AND classid::bigint = $1 AND objid::bigint = $2 "
    "AND datname = current_database() AND wait_event_type = 'Client' "
    "AND query_start < now() - make_interval(secs => $3)"
)
# SQLite's functions that PostgreSQL lacks. They are inlined where they are called.
_FUNCTIONS = [
    *(
        f"CREATE FUNCTION {name}(anycompatible, anycompatible) RETURNS anycompatible LANGUAGE sql "
        f"IMMUTABLE AS 'SELECT CASE WHEN $1 {sign} $2 THEN $1 WHEN $2 {sign} $1 THEN $2 END'"
        for name, sign in (("min", "<="), ("max", ">="))
    ),
    "CREATE FUNCTION instr(text, text) RETURNS integer LANGUAGE sql IMMUTABLE "
    "AS 'SELECT strpos($1, $2)'",
]


class _Transaction(threading.local):
    """A thread's transaction or snapshot."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.is_open = self.is_writer = False
        self.connection: Connection | None = None  # from its first statement on
        self.unsent: list[tuple[str, list[object]]] = []
        self.failure: BaseException | None = None


class Postgres(Database):
    dialect = POSTGRES
    is_shared = True
    among = "= ANY(?)"

    def __init__(self, address: Address, lock: int = MAIN) -> None:
        self.address, self.name, self._lock = address, address.name, lock
        self._pool = Pool(address, CONNECTIONS[lock], TIMEOUTS_S)
        self._writer = threading.Lock()  # so that waiting writers leave connections to readers
        self._current = _Transaction()
        self._versions, self.migrated, self.siblings = {}, set(), []

    def sibling(self, file: str) -> Database:
        self.siblings.append(Postgres(self.address, SIBLING))
        return self.siblings[-1]

    def leader_lock(self) -> SharedLeaderLock:
        return SharedLeaderLock(self.address)

    def execute(self, sql: str, *values: object) -> list[Any]:
        current = self._current
        if sql.startswith("SELECT"):
            return self._fetch(sql, values) if current.is_open else self._fetch_alone(sql, values)
        with self.transaction(), self._errors():
            if not sql.startswith(("INSERT", "UPDATE", "DELETE")):
                return self._fetch(sql, values)
            self.lock()
            current.unsent.append((numbered(sql), stored(values)))
            if len(current.unsent) >= WRITES_AT_ONCE:
                self.connection()
            return []

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> int:
        changed = 0
        with self.transaction(), self._errors():
            for at in range(0, len(rows), WRITES_AT_ONCE):
                some = list(map(stored, rows[at : at + WRITES_AT_ONCE]))
                with (connection := self.connection()).deadline():
                    connection.raw.executemany(numbered(sql), some)
                changed += connection.raw.rowcount
        return changed

    def insert(self, table: str, columns: str, *values: object, key: str = "number") -> int:
        with self.transaction():
            return int(self._fetch(f"{inserting(table, columns)} RETURNING {key}", values)[0][0])

    def peek(self, sql: str, *values: object) -> Any:
        return (self._fetch if self._current.connection else self._fetch_alone)(sql, values)[0][0]

    def stream(self, sql: str) -> Iterator[Any]:
        self._fetch(f"DECLARE stream NO SCROLL CURSOR FOR {sql}", ())
        while rows := self._fetch("FETCH 256 FROM stream", ()):
            yield from rows
        self._fetch("CLOSE stream", ())

    def each(self, values: Iterable[str | int]) -> object:
        return stored(filter(can_match, values))

    def table_of(self, rows: Iterable[Sequence[object]], **types: type) -> tuple[str, list[object]]:
        columns = list(zip(*rows, strict=True)) or [()] * len(types)
        arrays = ", ".join("?::text[]" if kind is str else "?::bigint[]" for kind in types.values())
        select = f"(SELECT * FROM unnest({arrays}) AS given ({', '.join(types)}))"
        return select, list(map(stored, columns))

    def arrays(
        self, columns: Sequence[tuple[str, bool]], source: str, order: str, *values: object
    ) -> list[list[Any]]:
        terms = (f'round("{name}" * 1e6)' if fine else f'"{name}"' for name, fine in columns)
        arrays = ", ".join(f"json_agg({term})::text" for term in terms)
        names = quoted(", ".join(dict(columns)))
        select = f"SELECT {arrays} FROM (SELECT {names} FROM {source} ORDER BY {order}) AS found"
        return [
            [one and unescaped(one) for one in orjson.loads(text)]
            if "\\u0001" in (text or "")
            else orjson.loads(text or "[]")
            for text in self.execute(select, *values)[0]
        ]

    def tables(self) -> list[str]:
        return self.column("SELECT tablename::text FROM pg_tables WHERE schemaname = ?", SCHEMA)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        current = self._current
        if current.is_open:
            yield
            return
        current.is_open = True
        self.epoch += 1
        try:
            yield
            if current.connection or current.failure:
                with self._errors():
                    self.connection().run("COMMIT")
        except Exception:
            if current.connection and not current.failure:
                with suppress(psycopg.Error):
                    current.connection.run("ROLLBACK")
            raise
        finally:
            if current.connection:
                self._pool.give_back(current.connection)
            if current.is_writer:
                self._writer.release()
            current.reset()

    def lock(self) -> None:
        current = self._current
        if current.failure:  # though the caller caught it, the transaction is lost
            raise current.failure
        if current.connection:
            return
        if not (current.is_writer or self._writer.acquire(timeout=ANSWER_S)):
            raise Unavailable(f"cannot use {self.name}: another writer is taking too long")
        current.is_writer = True
        with self._errors():
            # A plan that was made while a table was small would be kept as it fills.
            current.connection, _ = self._start(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off"
            )
            try:
                current.connection.run(f"SELECT pg_advisory_xact_lock({LOCKS}, {self._lock})::text")
            except psycopg.errors.LockNotAvailable:
                current.connection.run("ROLLBACK")
                current.connection.run(_EVICT, [LOCKS, self._lock, float(STALLED_S)])
                raise
        self.epoch += 1

    def connection(self) -> Connection:
        """That of the thread's transaction, with all writes sent. Use it within `_errors`."""
        self.lock()
        connection, unsent = self._current.connection, self._current.unsent
        assert connection
        if len(unsent) == 1:
            connection.run(*unsent[0])
        elif unsent:
            with connection.deadline(), connection.pipeline():
                for sql, writes in groupby(unsent, lambda write: write[0]):
                    connection.raw.executemany(sql, [values for _, values in writes])
        unsent.clear()
        return connection

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        is_inner = self._current.is_open
        with self.transaction():
            if not is_inner:
                with self._errors():
                    self._current.connection, _ = self._start(
                        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
                        f"SET LOCAL idle_in_transaction_session_timeout = '{SNAPSHOT_S}s'"
                    )
            yield

    def copy(self, destination: Path) -> None:
        raise BadInput(f"the catalog is in {self.name}: back it up with pg_dump")

    def problems(self) -> list[str]:
        return []

    def close(self) -> None:
        self._pool.close()

    def _make_versions(self) -> None:
        if "versions" in self.tables():
            return
        with self.transaction():
            if "versions" not in self.tables():  # another server may have been first
                if not self.value("SELECT 1 FROM pg_namespace WHERE nspname = ?", SCHEMA):
                    self.execute(f"CREATE SCHEMA {SCHEMA}")
                for statement in _FUNCTIONS:
                    self.execute(statement)
                super()._make_versions()

    def _fetch(self, sql: str, values: Sequence[object]) -> list[Any]:
        with self._errors():
            return self.connection().run(numbered(sql), stored(values))

    def _fetch_alone(self, sql: str, values: Sequence[object]) -> list[Any]:
        with self._errors():
            connection, rows = self._start(numbered(sql), stored(values))
        self._pool.give_back(connection)
        return rows

    def _start(
        self, sql: str, values: Any = None, again: bool = True
    ) -> tuple[Connection, list[Any]]:
        """A connection that the database has closed since its last use is no failure."""
        connection = self._pool.take()
        try:
            return connection, connection.run(sql, values)
        except BaseException as error:
            is_stale = connection.broken and not connection.was_cut
            self._pool.give_back(connection)
            if not (again and is_stale and isinstance(error, psycopg.Error)):
                raise
        return self._start(sql, values, again=False)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeEncodeError, OverflowError) as error:
            raise UnstorableValue.of(error) from error
        except psycopg.Error as error:
            is_bug = isinstance(error, psycopg.ProgrammingError | psycopg.IntegrityError)
            is_bug &= not isinstance(error, psycopg.errors.InsufficientPrivilege)
            failure = error if is_bug else self.address.explained(error)
            if self._current.is_open:
                self._current.failure = failure
            raise failure from None
