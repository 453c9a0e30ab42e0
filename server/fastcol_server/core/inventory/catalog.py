"""The core's tables and each feature's, on one database."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from fastcol.errors import BadInput
from fastcol.extras import require
from fastcol_server.core.db import contents
from fastcol_server.core.db.database import Database
from fastcol_server.core.db.key_values import KeyValueStore
from fastcol_server.core.db.leader_lock import LeaderLock
from fastcol_server.core.db.steady_time import SteadyTime
from fastcol_server.core.inventory.entities import Entities
from fastcol_server.core.inventory.events import Events
from fastcol_server.core.inventory.metric_names import MetricNames
from fastcol_server.core.inventory.recent_events import RecentEvents
from fastcol_server.core.inventory.senders import Senders
from fastcol_server.core.util.feature import Features

MIGRATIONS = ["CREATE TABLE marks (name TEXT PRIMARY KEY)"]
_IDENTITY = "CREATE TABLE identity (id TEXT PRIMARY KEY);\nINSERT INTO identity VALUES ('{}')"


class Tables:
    """A feature's part of the catalog. It migrates its own tables when it is made."""

    @classmethod
    def from_catalog(cls, catalog: "Catalog") -> Self:
        return cast(Any, cls)(catalog.database)  # type: ignore[no-any-return]

    def create_all(self) -> None:
        """Makes the tables that are otherwise made at their first use."""

    def flush(self) -> None:
        """Writes what it has gathered, just before a transaction commits."""

    def on_expiry(self, now: int, before: int) -> None:
        """`before` is the start of the oldest data that the store keeps."""

    def problems(self) -> Iterable[str]:
        return ()


T = TypeVar("T", bound=Tables)


class Catalog:
    """`catalog[Jobs]` gives a feature's tables."""

    def __init__(self, place: Path | str, features: Features, folder: Path | None = None) -> None:
        """`place` is an SQLite file or PostgreSQL's URL, and `folder` this server's data folder."""
        self.features = features
        self.folder = folder or (place.parent if isinstance(place, Path) else Path())
        self._new_lead: Callable[[], LeaderLock] = LeaderLock
        self._new_database: Callable[[str], Database]
        if isinstance(place, Path):
            self.database = Database(place)
            self._new_database = lambda file: Database(place.parent / file)
        else:
            self._connect(place)
        self._databases = [self.database]
        self._opened: dict[type[Tables], Tables] = {}
        self.is_shared = self.database.is_shared
        try:
            self._open(self.database)
        except BaseException:
            self.close()
            raise

    def __getitem__(self, kind: type[T]) -> T:
        if kind not in self._opened:
            raise BadInput(f"this server is built without the tables of {kind.__name__}")
        return cast(T, self._opened[kind])

    def __contains__(self, kind: type[Tables]) -> bool:
        return kind in self._opened

    def second_database(self, file: str) -> Database:
        """One with a writers' lock of its own, which ingest never waits for."""
        self._databases.insert(0, self._new_database(file))
        return self._databases[0]

    def _connect(self, url: str) -> None:
        require("psycopg", "scale-out", "a catalog in PostgreSQL")
        from fastcol_server.core.db.postgres import connections, database, leader_lock

        address = connections.Address(url)
        self.database = database.Postgres(address)
        self._new_database = lambda _: database.Postgres(address, database.RUNS)
        self._new_lead = partial(leader_lock.SharedLeaderLock, address)

    def _open(self, database: Database) -> None:
        database.migrate("marks", MIGRATIONS)
        database.migrate("identity", [_IDENTITY.format(secrets.token_hex(16))])
        # What else holds entities' numbers is tied to this. A copy has the same.
        self.identity: str = database.value("SELECT id FROM identity")
        self.notes = KeyValueStore(database)
        self.entities = Entities(database)
        self.metrics = MetricNames(database)
        self.events = Events(database)
        self.recent_events = RecentEvents(database)
        self.senders = Senders(database)
        self.steady_time = SteadyTime(database)
        for kind in self.features.load("tables"):
            self._opened[kind] = kind.from_catalog(self)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self.database.transaction():
                yield
                self.entities.flush()
                for tables in self._opened.values():
                    tables.flush()
        except BaseException:
            # Ids that were handed out inside are void, and will be handed out again.
            self.entities.forget()
            self.metrics.forget()
            raise

    def lead(self) -> LeaderLock:
        return self._new_lead()

    @property
    def simulated(self) -> bool:
        return bool(self.database.value("SELECT 1 FROM marks WHERE name = 'simulated'"))

    def mark_simulated(self) -> None:
        with self.transaction():
            self.database.execute("INSERT INTO marks VALUES ('simulated') ON CONFLICT DO NOTHING")

    def copy(self, destination: Path) -> None:
        self.database.copy(destination)

    def copy_to(self, other: "Catalog", replace: bool = False) -> None:
        """All or nothing, into an empty one. An earlier copy is left as it is, unless `replace`."""
        if self.is_shared or not other.is_shared:
            raise BadInput("a catalog can be copied only from a data folder to PostgreSQL")
        from fastcol_server.core.db.postgres import database, filling

        assert isinstance(other.database, database.Postgres)
        other._create_all()
        with self._tables() as tables:
            filling.fill(other.database, tables, self.identity, replace)
        other.identity = self.identity
        other.entities.forget()
        other.metrics.forget()

    def fingerprint(self) -> dict[str, tuple[int, str]]:
        """Each table's count of rows and a hash of them, the same in either kind of database."""
        with self._tables() as tables:
            return {name: contents.fingerprint(tables[name], name) for name in sorted(tables)}

    def is_empty(self) -> bool:
        """Whether it is as new, and so can take a copy."""
        with self._tables() as tables:
            return not any(contents.has_data(one, name) for name, one in tables.items())

    @contextmanager
    def _tables(self) -> Iterator[dict[str, Database]]:
        self._create_all()
        with ExitStack() as snapshots:
            for one in reversed(self._databases):
                snapshots.enter_context(one.snapshot())
            tables = {name: one for one in self._databases for name in one.tables()}
            del tables["versions"]
            yield tables

    def _create_all(self) -> None:
        for tables in self._opened.values():
            tables.create_all()

    def expire(self, now: int, before: int) -> None:
        with self.transaction():
            self.events.expire(before)
            for tables in self._opened.values():
                tables.on_expiry(now, before)

    def problems(self) -> list[str]:
        found = self.database.problems() or [
            line for tables in self._opened.values() for line in tables.problems()
        ]
        return [f"{Path(self.database.name).name}: {line}" for line in found]

    def close(self) -> None:
        for database in self._databases:
            database.close()
