"""A database in an SQLite file. `Postgres` has the same methods, and takes the same SQL."""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from string import Template
from typing import Any

import orjson

from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol_server.core.db.sql import SQLITE, inserting, replacing


class UnstorableValue(BadInput):
    """A value that the database cannot hold."""

    @classmethod
    def of(cls, error: UnicodeEncodeError | OverflowError) -> "UnstorableValue":
        if isinstance(error, OverflowError):
            return cls("a whole number does not fit in 64 bits")
        return cls(f"{error.object[:64]!a} is not valid Unicode")


def can_match(value: object) -> bool:
    """No stored name has a NUL, at which SQLite's JSON would cut it, or a lone surrogate."""
    if isinstance(value, str):
        return value.isprintable() or not any(c == "\0" or "\ud800" <= c < "\ue000" for c in value)
    return not isinstance(value, int) or -(2**63) <= value < 2**63


class LeaderLock:
    """The right to do what only one server may. The one server of a file always has it."""

    def try_acquire(self) -> bool:
        """Whether this process leads. Ask every second or so, from one thread at a time.

        It never waits for another holder, and a lead that was lost gives False at least once.
        """
        return True

    def release(self) -> None:
        pass


class Database:
    """Each thread gets a connection of its own."""

    dialect = SQLITE
    is_shared = False  # whether other servers write too
    among = "IN (SELECT value FROM json_each(?))"  # its parameter comes from `each`
    # It changes whenever another server may have written since the last statement.
    epoch = 0

    def __init__(self, path: Path, durable: bool = True) -> None:
        self.path, self.name = path, str(path)
        self._durable = durable
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []
        self._versions: dict[str, int] = {}  # as last read
        self.migrated: set[str] = set()  # the names that `migrate` has been given
        self.siblings: list[Database] = []

    def sibling(self, file: str) -> "Database":
        """A database with a writers' lock of its own, which ingest never waits for."""
        self.siblings.append(Database(self.path.parent / file))
        return self.siblings[-1]

    def leader_lock(self) -> LeaderLock:
        return LeaderLock()

    def migrate(self, name: str, steps: Sequence[str]) -> None:
        self.migrate_all({name: steps})

    def migrate_all(self, migrations: Mapping[str, Sequence[str]]) -> None:
        """Runs the steps that this database has not had yet, in one transaction."""
        self.migrated.update(migrations)
        if all(self._versions.get(name) == len(steps) for name, steps in migrations.items()):
            return
        self._make_versions()
        if not self._pending(migrations):
            return
        with self.transaction():
            self.lock()
            for name, steps in self._pending(migrations).items():
                for statement in ";\n".join(steps).split(";\n"):
                    self.execute(Template(statement).substitute(self.dialect.types))
                version = len(migrations[name])
                self.execute(replacing("versions", "feature", "version"), name, version)

    def execute(self, sql: str, *values: object) -> list[Any]:
        with self._errors():
            return self._connection().execute(sql, values).fetchall()

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> int:
        """Gives the number of rows that it changed."""
        with self._errors():
            return self._connection().executemany(sql, rows).rowcount

    def commit(self, sql: str, *values: object) -> None:
        """Runs one statement in a transaction of its own."""
        with self.transaction():
            self.execute(sql, *values)

    def insert(self, table: str, columns: str, *values: object, key: str = "number") -> int:
        """Gives the number that the new row got in its column `key`."""
        with self._errors():
            return self._connection().execute(inserting(table, columns), values).lastrowid or 0

    def column(self, sql: str, *values: object) -> list[Any]:
        return [value for (value,) in self.execute(sql, *values)]

    def value(self, sql: str, *values: object) -> Any:
        rows = self.execute(sql, *values)
        return rows[0][0] if rows else None

    def peek(self, sql: str, *values: object) -> Any:
        """As `value`, but it does not make a transaction take the writers' lock."""
        return self.value(sql, *values)

    def stream(self, sql: str) -> Iterator[Any]:
        """Rows that need not fit in memory together. It belongs inside a snapshot."""
        with self._errors():
            yield from self._connection().execute(sql)

    def each(self, values: Iterable[str | int]) -> object:
        """The parameter of `among`, for a column of names or numbers."""
        return json.dumps(list(filter(can_match, values)))

    def table_of(self, rows: Iterable[Sequence[object]], **types: type) -> tuple[str, list[object]]:
        """A subquery that has these rows in columns of these names, and its parameters."""
        columns = (f"json_extract(value, '$[{i}]') AS {name}" for i, name in enumerate(types))
        return f"(SELECT {', '.join(columns)} FROM json_each(?))", [json.dumps(list(rows))]

    def arrays(
        self, columns: Sequence[tuple[str, bool]], source: str, order: str, *values: object
    ) -> list[list[Any]]:
        """Whole columns, in the order of the table's key. Those marked are in millionths."""
        # As JSON they cost half of what rows do, if no float has to be printed.
        terms = (f'CAST(round("{n}" * 1e6) AS INT)' if fine else f'"{n}"' for n, fine in columns)
        arrays = ", ".join(f"json_group_array({term})" for term in terms)
        return list(map(orjson.loads, self.execute(f"SELECT {arrays} FROM {source}", *values)[0]))

    def tables(self) -> list[str]:
        select = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        return self.column(select)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits the writes inside as one, durably. It costs nothing if there are none."""
        with self._errors(), self._connection():
            yield

    def lock(self) -> None:
        """As a transaction's first act: what it reads from now on, no other writer changes."""
        self.execute("BEGIN IMMEDIATE")

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """The reads inside see one state."""
        self.execute("SAVEPOINT snapshot")
        try:
            yield
        finally:
            self.execute("RELEASE snapshot")

    def copy(self, destination: Path) -> None:
        self.execute("VACUUM INTO ?", str(destination))

    def problems(self) -> list[str]:
        return [line for line in self.column("PRAGMA quick_check") if line != "ok"]

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()
        self._local, self._versions = threading.local(), {}

    def _make_versions(self) -> None:
        create = "CREATE TABLE IF NOT EXISTS versions (feature $TEXT PRIMARY KEY, version $INT)"
        self.execute(Template(create).substitute(self.dialect.types))

    def _pending(self, migrations: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
        self._versions, pending = dict(self.execute("SELECT * FROM versions")), {}
        for name, steps in migrations.items():
            if (version := self._versions.get(name, 0)) > len(steps):
                raise FastcolError(
                    f"{self.name} has format {version} of '{name}', and this release reads up to "
                    f"{len(steps)}: upgrade fastcol"
                )
            if version < len(steps):
                pending[name] = steps[version:]
        return pending

    def _connection(self) -> sqlite3.Connection:
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            connection = sqlite3.connect(
                self.path, timeout=30, isolation_level="IMMEDIATE", check_same_thread=False
            )
            self._connections.append(connection)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
            self._local.connection = connection
        return connection

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
            raise
        except sqlite3.DatabaseError as error:
            raise Unavailable(f"cannot use {self.path}: {error}") from error
        except (UnicodeEncodeError, OverflowError) as error:
            raise UnstorableValue.of(error) from error
