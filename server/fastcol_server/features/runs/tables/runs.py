"""Which training runs there are, whose they are, and who may read or write each."""

import threading
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, Self

from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.db.database import Database, replacing
from fastcol_server.core.inventory.catalog import Catalog, Tables
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.features.runs.tables.log import FILE, RunLog

MIGRATIONS = [
    """
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
        user TEXT, account TEXT, by_ingest INT NOT NULL);
    CREATE INDEX runs_by_user ON runs (user);
    CREATE TABLE deleted_runs (id TEXT PRIMARY KEY, time REAL NOT NULL) WITHOUT ROWID
    """
]


class Writer(NamedTuple):
    role: str
    user: str | None = None


ADMIN = Writer("admin")


class Entry(NamedTuple):
    number: int  # never used again, though an id may be once its run is deleted
    id: str
    name: str
    user: str | None
    account: str | None
    by_ingest: bool  # an ingest token has begun it

    def is_open_to(self, writer: Writer) -> bool:
        if writer.role == "viewer":
            return writer.user is not None and writer.user == self.user
        return writer.role == "admin" or (writer.role == "ingest" and bool(self.by_ingest))


class Runs(Tables):
    """Each write commits by itself."""

    @classmethod
    def from_catalog(cls, catalog: Catalog) -> Self:
        return cls(catalog.database, catalog.second_database(FILE), catalog.folder)

    def __init__(self, database: Database, of_log: Database, folder: Path) -> None:
        database.migrate("runs", MIGRATIONS)
        self._database, self._of_log = database, of_log
        self._run = database.execute
        self.folder = folder
        self._log: RunLog | None = None
        self._opening = threading.Lock()

    @property
    def has_log(self) -> bool:
        return self._of_log.is_shared or self._of_log.path.exists()

    @property
    def log(self) -> RunLog:
        """Opened on first use, so that nothing else depends on that file. It knows no scopes:
        ask it only for the numbers of runs that were found here."""
        with self._opening:
            self._log = self._log or RunLog(self._of_log)
            return self._log

    def create_all(self) -> None:
        self.log  # noqa: B018 (makes its tables)

    def find(self, scope: Scope, ids: Collection[str] | None = None) -> list[Entry]:
        clauses, values = ["1 = 1"], list[object]()
        if scope.is_private:
            clauses.append(f"(user = ? OR account {self._database.among})")
            values += [scope.user, self._database.each(scope.accounts)]
        if ids is not None:
            clauses.append(f"id {self._database.among}")
            values.append(self._database.each(ids))
        rows = self._run(f"SELECT * FROM runs WHERE {' AND '.join(clauses)}", *values)
        return list(map(Entry._make, sorted(rows)))

    def get(self, scope: Scope, id: str) -> Entry:
        """Another's run gets the same error as one that does not exist."""
        if not (found := self.find(scope, [id])):
            named = [entry.id for entry in self.find(scope) if entry.name == id]
            hint = f"; the latest with that name is {named[-1]}" if named else ""
            raise BadInput(f"no run has the id '{id}'{hint}")
        return found[0]

    def may_read(self, scope: Scope, id: str) -> bool:
        return bool(self.find(scope, [id]))

    def may_write(self, writer: Writer, id: str) -> bool:
        """False also where there is no such run."""
        return any(entry.is_open_to(writer) for entry in self.find(Scope(), [id]))

    def begin(
        self, writer: Writer, id: str, name: str, user: str | None, account: str | None
    ) -> Entry:
        """Gives the run of this id, which may be another's. A user's token names the user."""
        if not (found := self.find(Scope(), [id])):
            user = writer.user if writer.role == "viewer" else user
            with self._database.transaction():
                row = id, name, user, account, writer.role == "ingest"
                self._run(
                    "INSERT INTO runs (id, name, user, account, by_ingest) VALUES (?, ?, ?, ?, ?) "
                    "ON CONFLICT DO NOTHING",
                    *row,
                )
                found = self.find(Scope(), [id])
        return found[0]

    def remove(self, id: str, now: float) -> None:
        with self._database.transaction():
            self._run("DELETE FROM runs WHERE id = ?", id)
            self._run(replacing("deleted_runs", "id", "time"), id, now)

    def deleted_at(self, id: str) -> float | None:
        time: float | None = self._database.value("SELECT time FROM deleted_runs WHERE id = ?", id)
        return time

    def sweep(self) -> None:
        """Removes what is left of deleted runs."""
        if self.has_log:
            # In this order, since a run gets its entry before anything is logged for it.
            for number in self.log.numbers() - {entry.number for entry in self.find(Scope())}:
                self.log.drop(number)

    def log_problems(self) -> list[str]:
        ids = {entry.number: entry.id for entry in self.find(Scope())}
        if not self.has_log:
            return [f"{FILE} is missing, and {len(ids)} runs with it"] if ids else []
        try:
            return [
                f"{FILE}: {what} of run {ids.get(run)} are damaged" if run else f"{FILE}: {what}"
                for run, what in self.log.problems()
            ]
        except Unavailable as error:
            return [str(error)]
