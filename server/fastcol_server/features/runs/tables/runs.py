"""Which training runs there are, whose they are, and who may read or write each."""

import threading
from collections.abc import Collection
from typing import NamedTuple

from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.db.sql import inserting, replacing
from fastcol_server.core.db.tables import Conditions, Tables
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.features.jobs.tables.filters import add_filters
from fastcol_server.features.runs.tables.log import FILE, RunLog

MIGRATIONS = [
    """
    CREATE TABLE runs (
        number $SERIAL, id $TEXT NOT NULL UNIQUE, name $TEXT NOT NULL,
        "user" $TEXT, account $TEXT, by_ingest $INT NOT NULL);
    CREATE INDEX runs_by_user ON runs ("user");
    CREATE TABLE deleted_runs (id $TEXT PRIMARY KEY, time $REAL NOT NULL) $CLUSTERED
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


class Runs(Tables, name="runs", steps=MIGRATIONS):
    """Each write commits by itself."""

    def _setup(self) -> None:
        self._of_log = self._database.sibling(FILE)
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
        add_filters(where := Conditions(self._database), scope, {})  # runs have owners as jobs do
        where.among("id", ids)
        rows = self._run(f"SELECT * FROM runs WHERE {where}", *where.values)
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
            insert = inserting("runs", "id, name, user, account, by_ingest")
            with self._database.transaction():
                row = id, name, user, account, writer.role == "ingest"
                self._run(f"{insert} ON CONFLICT DO NOTHING", *row)
                found = self.find(Scope(), [id])
        return found[0]

    def remove(self, id: str, now: float) -> None:
        with self._database.transaction():
            self._run("DELETE FROM runs WHERE id = ?", id)
            self._run(replacing("deleted_runs", "id", "time"), id, now)

    def deleted_at(self, id: str) -> float | None:
        time: float | None = self._value("SELECT time FROM deleted_runs WHERE id = ?", id)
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
                for run, what in self.log.damage()
            ]
        except Unavailable as error:
            return [str(error)]
