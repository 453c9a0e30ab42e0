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
from fastcol_server.core.db.postgres import connections
from fastcol_server.core.db.postgres.connections import SCHEMA, Address, Link, Pool
from fastcol_server.core.db.postgres.dialect import FUNCTIONS, spelled, stored, unescaped

LOCKS = 0x6663_6F6C  # the first half of each advisory lock's key
MAIN, RUNS, LEAD = 1, 2, 3  # and the second
CONNECTIONS = {MAIN: 4, RUNS: 3}  # in each process, at most
STALLED_S = 15.0  # a writer that is silent for this long loses the lock
LOCK_WAIT_S = 20.0
STATEMENT_S = 25
SNAPSHOT_S = 300
WRITES_AT_ONCE = 2000
# PostgreSQL's own timeout misses a writer that froze in the middle of a round trip.
_EVICT = (
    "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
    "WHERE locktype = 'advisory' AND granted AND classid::bigint = $1 AND objid::bigint = $2 "
    "AND datname = current_database() AND wait_event_type = 'Client' "
    "AND query_start < now() - make_interval(secs => $3)"
)


class _Work(threading.local):
    """A thread's transaction or snapshot."""

    def __init__(self) -> None:
        self.is_open = self.is_writer = False
        self.link: Link | None = None  # from its first statement on
        self.unsent: list[tuple[str, list[object]]] = []
        self.failure: BaseException | None = None


class Postgres(Database):
    is_shared = True
    among = "= ANY(?)"

    def __init__(self, address: Address, lock: int = MAIN) -> None:
        self.address, self.name, self._lock = address, address.name, lock
        timeouts = {
            "idle_in_transaction_session_timeout": STALLED_S,
            "lock_timeout": LOCK_WAIT_S,
            "statement_timeout": STATEMENT_S,
        }
        settings = {name: str(int(seconds * 1000)) for name, seconds in timeouts.items()}
        self._pool = Pool(address, CONNECTIONS[lock], settings)
        self._writer = threading.Lock()  # so that waiting writers leave connections to readers
        self._work = _Work()
        self._has_versions = lock != MAIN

    def execute(self, sql: str, *values: object) -> list[Any]:
        work = self._work
        if sql.startswith("SELECT"):
            return self._ask(sql, values) if work.is_open else self._ask_alone(sql, values)
        with self.transaction(), self._errors():
            if not sql.startswith(("INSERT", "UPDATE", "DELETE")):
                return self._ask(sql, values)
            self.lock()
            work.unsent.append((spelled(sql), stored(values)))
            if len(work.unsent) >= WRITES_AT_ONCE:
                self.link()
            return []

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> int:
        changed = 0
        with self.transaction(), self._errors():
            for at in range(0, len(rows), WRITES_AT_ONCE):
                link, some = self.link(), list(map(stored, rows[at : at + WRITES_AT_ONCE]))
                with link.waiting():
                    link.cursor.executemany(spelled(sql), some)
                changed += link.cursor.rowcount
        return changed

    def insert(self, key: str, sql: str, *values: object) -> int:
        with self.transaction():
            return int(self._ask(f"{sql} RETURNING {key}", values)[0][0])

    def peek(self, sql: str, *values: object) -> Any:
        return (self._ask if self._work.link else self._ask_alone)(sql, values)[0][0]

    def stream(self, sql: str) -> Iterator[Any]:
        self._ask(f"DECLARE stream NO SCROLL CURSOR FOR {sql}", ())
        while rows := self._ask("FETCH 256 FROM stream", ()):
            yield from rows
        self._ask("CLOSE stream", ())

    def each(self, values: Iterable[str | int]) -> object:
        return stored(filter(can_match, values))

    def table_of(self, rows: Iterable[Sequence[object]], **types: str) -> tuple[str, list[object]]:
        columns = list(zip(*rows, strict=True)) or [()] * len(types)
        arrays = ", ".join(
            f"CAST(? AS {kind.replace('TEXT', 'text')}[])" for kind in types.values()
        )
        select = f"(SELECT * FROM unnest({arrays}) AS given ({', '.join(types)}))"
        return select, list(map(stored, columns))

    def arrays(
        self, columns: Sequence[tuple[str, bool]], source: str, order: str, *values: object
    ) -> list[list[Any]]:
        terms = (f"round({name} * 1e6)" if fine else name for name, fine in columns)
        arrays = ", ".join(f"json_agg({term})::text" for term in terms)
        names = ", ".join(dict.fromkeys(name for name, _ in columns))
        select = f"SELECT {arrays} FROM (SELECT {names} FROM {source} ORDER BY {order}) AS found"
        return [
            [one and unescaped(one) for one in orjson.loads(text)]
            if "\\u0001" in (text or "")
            else orjson.loads(text or "[]")
            for text in self.execute(select, *values)[0]
        ]

    def tables(self) -> list[str]:
        select = "SELECT tablename::text FROM pg_tables WHERE schemaname = ?"
        return [name for (name,) in self.execute(select, SCHEMA)]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        work = self._work
        if work.is_open:
            yield
            return
        work.is_open = True
        self.epoch += 1
        try:
            yield
            if work.link or work.failure:
                with self._errors():
                    self.link().run("COMMIT")
        except Exception:
            if work.link and not work.failure:
                with suppress(psycopg.Error):
                    work.link.run("ROLLBACK")
            raise
        finally:
            if work.link:
                self._pool.give_back(work.link)
            if work.is_writer:
                self._writer.release()
            work.is_open, work.is_writer, work.link, work.failure = False, False, None, None
            work.unsent.clear()

    def lock(self) -> None:
        work = self._work
        if work.failure:  # though the caller caught it, the transaction is lost
            raise work.failure
        if work.link:
            return
        if not (work.is_writer or self._writer.acquire(timeout=connections.ANSWER_S)):
            raise Unavailable(f"cannot use {self.name}: another writer is taking too long")
        work.is_writer = True
        with self._errors():
            # A plan that was made while a table was small would be kept as it fills.
            work.link, _ = self._start(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off"
            )
            try:
                work.link.run(f"SELECT pg_advisory_xact_lock({LOCKS}, {self._lock})::text")
            except psycopg.errors.LockNotAvailable:
                work.link.run("ROLLBACK")
                work.link.run(_EVICT, [LOCKS, self._lock, float(STALLED_S)])
                raise
        self.epoch += 1

    def link(self) -> Link:
        """That of the thread's transaction, with all writes sent. Use it within `_errors`."""
        self.lock()
        link, unsent = self._work.link, self._work.unsent
        assert link
        if len(unsent) == 1:
            link.run(*unsent[0])
        elif unsent:
            with link.waiting(), link.connection.pipeline():
                for sql, writes in groupby(unsent, lambda write: write[0]):
                    link.cursor.executemany(sql, [values for _, values in writes])
        unsent.clear()
        return link

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        is_inner = self._work.is_open
        with self.transaction():
            if not is_inner:
                with self._errors():
                    self._work.link, _ = self._start(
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
        exists = f"SELECT 1 FROM pg_tables WHERE schemaname = '{SCHEMA}' AND tablename = 'versions'"
        if not self._has_versions and not self.value(exists):
            with self.transaction():
                if not self.value(exists):
                    if not self.value("SELECT 1 FROM pg_namespace WHERE nspname = ?", SCHEMA):
                        self.execute(f"CREATE SCHEMA {SCHEMA}")
                    for statement in FUNCTIONS:
                        self.execute(statement)
                    super()._make_versions()
        self._has_versions = True

    def _ask(self, sql: str, values: Sequence[object]) -> list[Any]:
        with self._errors():
            return self.link().run(spelled(sql), stored(values))

    def _ask_alone(self, sql: str, values: Sequence[object]) -> list[Any]:
        with self._errors():
            link, rows = self._start(spelled(sql), stored(values))
        self._pool.give_back(link)
        return rows

    def _start(self, sql: str, values: Any = None, again: bool = True) -> tuple[Link, list[Any]]:
        """A connection that the database has closed since its last use is no failure."""
        link = self._pool.take()
        try:
            return link, link.run(sql, values)
        except BaseException as error:
            is_stale = link.idle_since and link.connection.broken and not link.was_cut
            self._pool.give_back(link)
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
            if self._work.is_open:
                self._work.failure = failure
            raise failure from None
