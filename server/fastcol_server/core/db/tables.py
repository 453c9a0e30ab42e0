"""What all parts of the catalog have in common."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from fastcol_server.core.db.database import Database


class Tables:
    """Some tables and their SQL, as in `class Jobs(Tables, name="jobs", steps=MIGRATIONS)`.

    `name` and the number of `steps` are stored, so a released step never changes. `seeded` names
    the tables that have one row in a new catalog. Unless a class says otherwise, its writes belong
    inside a transaction.
    """

    migrations: ClassVar[Mapping[str, Sequence[str]]]
    seeded: ClassVar[Sequence[str]]

    def __init_subclass__(
        cls, name: str = "", steps: Sequence[str] = (), seeded: Sequence[str] = ()
    ) -> None:
        cls.migrations, cls.seeded = {name: steps} if steps else {}, seeded

    def __init__(self, database: Database, folder: Path = Path()) -> None:
        """`folder` is this server's data folder."""
        database.migrate_all(self.migrations)
        self.folder, self._database, self._dialect = folder, database, database.dialect
        self._run, self._run_many = database.execute, database.execute_many
        self._value, self._column = database.value, database.column
        self._among, self._each = database.among, database.each
        self._setup()

    def _setup(self) -> None:
        """Makes the state that it keeps in memory."""

    def create_all(self) -> None:
        """Makes the tables that are otherwise made at their first use."""

    def flush(self) -> None:
        """Writes what it has buffered, just before a transaction commits."""

    def on_rollback(self) -> None:
        """Empties its caches."""

    def on_expiry(self, now: int, before: int) -> None:
        """`before` is the start of the oldest data that the store keeps."""

    def problems(self) -> Iterable[str]:
        return ()


class Conditions:
    """A WHERE clause that is built in steps. `values` are its parameters."""

    def __init__(self, database: Database, clause: str = "1 = 1", *values: object) -> None:
        self.database, self._clause, self.values = database, clause, list(values)

    def __str__(self) -> str:
        return self._clause

    def add(self, clause: str, *values: object) -> None:
        self._clause += f" AND {clause}"
        self.values += values

    def among(self, column: str, allowed: Iterable[str | int] | None) -> None:
        """None allows any value."""
        if allowed is not None:
            self.add(f"{column} {self.database.among}", self.database.each(allowed))


def placeholders(values: Collection[object]) -> str:
    """For `IN (...)`, with a list that is short."""
    return ", ".join("?" * len(values)) or "NULL"
