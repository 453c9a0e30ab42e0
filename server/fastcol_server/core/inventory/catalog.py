"""The core's tables and each feature's, on one database."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar, cast

from fastcol.errors import BadInput
from fastcol.extras import require
from fastcol_server.core.db import contents
from fastcol_server.core.db.database import Database, LeaderLock
from fastcol_server.core.db.key_values import KeyValueStore
from fastcol_server.core.db.steady_time import SteadyTime
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.entities import Entities
from fastcol_server.core.inventory.events import Events
from fastcol_server.core.inventory.metric_names import MetricNames
from fastcol_server.core.inventory.senders import Senders
from fastcol_server.core.util.feature import Features

_MARKS = "CREATE TABLE marks (name $TEXT PRIMARY KEY)"
_IDENTITY = "CREATE TABLE identity (id $TEXT PRIMARY KEY);\nINSERT INTO identity VALUES ('{}')"
_CORE = (KeyValueStore, Entities, MetricNames, Events, Senders, SteadyTime)

T = TypeVar("T", bound=Tables)


class Catalog:
    """`catalog[Jobs]` gives a feature's tables."""

    def __init__(self, place: Path | str, features: Features, folder: Path | None = None) -> None:
        """`place` is an SQLite file or PostgreSQL's URL, and `folder` this server's data folder."""
        self.features = features
        self.folder = folder or (place.parent if isinstance(place, Path) else Path())
        self.database = database = Database(place) if isinstance(place, Path) else _postgres(place)
        self.is_shared = database.is_shared
        kinds: list[type[Tables]] = [*_CORE, *features.load("tables")]
        self._seeded = {"identity", *(table for kind in kinds for table in kind.seeded)}
        own = {"marks": [_MARKS], "identity": [_IDENTITY.format(secrets.token_hex(16))]}
        theirs = {name: steps for kind in kinds for name, steps in kind.migrations.items()}
        try:
            database.migrate_all({**own, **theirs})
            # What else holds entities' numbers is tied to this. A copy has the same.
            self.identity: str = database.value("SELECT id FROM identity")
            self._opened = {kind: kind(database, self.folder) for kind in kinds}
        except BaseException:
            self.close()
            raise
        self.notes, self.steady_time = self[KeyValueStore], self[SteadyTime]
        self.entities, self.metrics = self[Entities], self[MetricNames]
        self.events, self.senders = self[Events], self[Senders]

    def __getitem__(self, kind: type[T]) -> T:
        if kind not in self._opened:
            raise BadInput(f"this server is built without the tables of {kind.__name__}")
        return cast(T, self._opened[kind])

    def __contains__(self, kind: type[Tables]) -> bool:
        return kind in self._opened

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self.database.transaction():
                yield
                for tables in self._opened.values():
                    tables.flush()
        except BaseException:
            self._drop_caches()  # ids that were handed out inside will be handed out again
            raise

    def _drop_caches(self) -> None:
        for tables in self._opened.values():
            tables.on_rollback()

    def lead(self) -> LeaderLock:
        return self.database.leader_lock()

    @property
    def simulated(self) -> bool:
        return bool(self.database.value("SELECT 1 FROM marks WHERE name = 'simulated'"))

    def mark_simulated(self) -> None:
        self.database.commit("INSERT INTO marks VALUES ('simulated') ON CONFLICT DO NOTHING")

    def copy_to(self, other: "Catalog", replace: bool = False) -> None:
        """All or nothing, into an empty one. An earlier copy is left as it is, unless `replace`."""
        if self.is_shared or not other.is_shared:
            raise BadInput("a catalog can be copied only from a data folder to PostgreSQL")
        from fastcol_server.core.db.postgres import database, filling

        assert isinstance(other.database, database.Postgres)
        other._require_all_tables()
        with self._snapshot() as tables:
            filling.fill(other.database, tables, self._seeded, self.identity, replace)
        other.identity = self.identity
        other._drop_caches()

    def fingerprint(self) -> dict[str, tuple[int, str]]:
        """Each table's count of rows and a hash of them, the same in either kind of database."""
        with self._snapshot() as tables:
            return {name: contents.fingerprint(tables[name], name) for name in sorted(tables)}

    def is_empty(self) -> bool:
        """Whether it is as new, and so can take a copy."""
        with self._snapshot() as tables:
            return not any(contents.has_data(tables[t], t, t in self._seeded) for t in tables)

    def unknown_tables(self) -> str | None:
        """A sentence that names the tables of features that are left out, if it holds any."""
        known = self.database.migrated.union(*(one.migrated for one in self.database.siblings))
        names = ", ".join(sorted(set(self.database.column("SELECT feature FROM versions")) - known))
        text = f"this server is built without a feature whose tables {self.database.name} holds"
        return f"{text} ({names})" if names else None

    @contextmanager
    def _snapshot(self) -> Iterator[dict[str, Database]]:
        """The database that holds each table."""
        self._require_all_tables()
        databases = [self.database, *self.database.siblings]
        with ExitStack() as snapshots:
            for one in databases:
                snapshots.enter_context(one.snapshot())
            yield {t: one for one in reversed(databases) for t in one.tables() if t != "versions"}

    def _require_all_tables(self) -> None:
        for tables in self._opened.values():
            tables.create_all()
        if unknown := self.unknown_tables():
            raise BadInput(f"{unknown}, so it cannot copy or compare that catalog")

    def expire(self, now: int, before: int) -> None:
        with self.transaction():
            for tables in self._opened.values():
                tables.on_expiry(now, before)

    def problems(self) -> list[str]:
        found = self.database.problems() or [
            line for tables in self._opened.values() for line in tables.problems()
        ]
        return [f"{Path(self.database.name).name}: {line}" for line in found]

    def close(self) -> None:
        for database in *self.database.siblings, self.database:
            database.close()


def _postgres(url: str) -> Database:
    for module in "psycopg", "psycopg_pool":
        require(module, "scale-out", "a catalog in PostgreSQL")
    from fastcol_server.core.db.postgres import connections, database

    return database.Postgres(connections.Address(url))
