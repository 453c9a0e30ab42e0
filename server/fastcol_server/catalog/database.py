"""The catalog's SQLite file. Each feature brings its own tables and migrations."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fastcol.errors import FastcolError, Unavailable


class Database:
    """Each thread gets a connection of its own."""

    def __init__(self, path: Path, durable: bool = True) -> None:
        self.path = path
        self._durable = durable
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []

    def migrate(self, feature: str, steps: Sequence[str]) -> None:
        """Run the steps that this file has not had yet. Released steps never change."""
        self.execute("CREATE TABLE IF NOT EXISTS versions (feature TEXT PRIMARY KEY, version INT)")
        if self._version(feature, len(steps)) == len(steps):
            return
        with self.transaction():
            self.execute("INSERT OR IGNORE INTO versions VALUES (?, 0)", feature)
            for step in steps[self._version(feature, len(steps)) :]:
                for statement in step.split(";\n"):
                    self.execute(statement)
            self.execute("UPDATE versions SET version = ? WHERE feature = ?", len(steps), feature)

    def execute(self, sql: str, *values: object) -> list[Any]:
        with self._errors():
            return self._connection().execute(sql, values).fetchall()

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        with self._errors():
            self._connection().executemany(sql, rows)

    def value(self, sql: str, *values: object) -> Any:
        rows = self.execute(sql, *values)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commits the writes inside as one, durably. It costs nothing if there are none."""
        with self._errors(), self._connection():
            yield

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

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()
        self._local = threading.local()

    def _version(self, feature: str, newest: int) -> int:
        version: int = self.value("SELECT version FROM versions WHERE feature = ?", feature) or 0
        if version > newest:
            raise FastcolError(
                f"{self.path} has format {version} of '{feature}', and this release reads up to "
                f"{newest}: upgrade fastcol"
            )
        return version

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
