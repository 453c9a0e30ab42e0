"""The catalog's features, on one database."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from fastcol.errors import BadInput
from fastcol.extras import require
from fastcol_server.catalog import contents, run_log
from fastcol_server.catalog.actions import Actions
from fastcol_server.catalog.artefacts import Artefacts
from fastcol_server.catalog.audit import Audit
from fastcol_server.catalog.database import Database
from fastcol_server.catalog.entities import Entities
from fastcol_server.catalog.events import Events
from fastcol_server.catalog.hour_parts import HourParts
from fastcol_server.catalog.incidents import Incidents
from fastcol_server.catalog.inventory import InventoryTable
from fastcol_server.catalog.job_intake import JobIntake
from fastcol_server.catalog.jobs import Jobs
from fastcol_server.catalog.lead import Lead
from fastcol_server.catalog.links import LinkTables
from fastcol_server.catalog.maintenance import Maintenance
from fastcol_server.catalog.metric_names import MetricNames
from fastcol_server.catalog.notes import Notes
from fastcol_server.catalog.recent_events import RecentEvents
from fastcol_server.catalog.runs import Runs
from fastcol_server.catalog.senders import Senders
from fastcol_server.catalog.steady_time import SteadyTime
from fastcol_server.catalog.tokens import Tokens

MIGRATIONS = ["CREATE TABLE marks (name TEXT PRIMARY KEY)"]
_IDENTITY = "CREATE TABLE identity (id TEXT PRIMARY KEY);\nINSERT INTO identity VALUES ('{}')"


class Catalog:
    def __init__(self, place: Path | str, folder: Path | None = None) -> None:
        """`place` is an SQLite file or PostgreSQL's URL, and `folder` this server's data folder."""
        self._new_lead: Callable[[], Lead] = Lead
        if isinstance(place, Path):
            self._database, self._of_runs = Database(place), Database(place.parent / run_log.FILE)
            folder = folder or place.parent
        else:
            self._connect(place)
        self.is_shared = self._database.is_shared
        try:
            self._open(self._database, folder or Path())
        except BaseException:
            self.close()
            raise

    def _connect(self, url: str) -> None:
        require("psycopg", "scale-out", "a catalog in PostgreSQL")
        from fastcol_server.catalog.postgres import connections, database, lead

        address = connections.Address(url)
        self._database = database.Postgres(address)
        self._of_runs = database.Postgres(address, database.RUNS)
        self._new_lead = partial(lead.SharedLead, address)

    def _open(self, database: Database, folder: Path) -> None:
        database.migrate("marks", MIGRATIONS)
        database.migrate("identity", [_IDENTITY.format(secrets.token_hex(16))])
        # What else holds entities' numbers is tied to this. A copy has the same.
        self.identity: str = database.value("SELECT id FROM identity")
        self.notes = Notes(database)
        self.entities = Entities(database)
        self.metrics = MetricNames(database)
        self.events = Events(database)
        self.recent_events = RecentEvents(database)
        self.incidents = Incidents(database)
        self.audit = Audit(database)
        self.maintenance = Maintenance(database, self.audit)
        self.actions = Actions(database, self.audit)
        self.senders = Senders(database)
        self.steady_time = SteadyTime(database)
        self.jobs = Jobs(database)
        self.job_intake = JobIntake(database)
        self.hour_parts = HourParts(database)
        self.inventory = InventoryTable(database)
        self.links = LinkTables(database)
        self.tokens = Tokens(database)
        self.runs = Runs(database, self._of_runs, folder)
        self.artefacts = Artefacts(database, folder)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self._database.transaction():
                yield
                self.entities.flush()
                self.job_intake.flush()
        except BaseException:
            # Ids that were handed out inside are void, and will be handed out again.
            self.entities.forget()
            self.metrics.forget()
            raise

    def lead(self) -> Lead:
        return self._new_lead()

    @property
    def simulated(self) -> bool:
        return bool(self._database.value("SELECT 1 FROM marks WHERE name = 'simulated'"))

    def mark_simulated(self) -> None:
        with self.transaction():
            self._database.execute("INSERT INTO marks VALUES ('simulated') ON CONFLICT DO NOTHING")

    def copy(self, destination: Path) -> None:
        self._database.copy(destination)

    def copy_to(self, other: "Catalog", replace: bool = False) -> None:
        """All or nothing, into an empty one. An earlier copy is left as it is, unless `replace`."""
        if self.is_shared or not other.is_shared:
            raise BadInput("a catalog can be copied only from a data folder to PostgreSQL")
        from fastcol_server.catalog.postgres import database, filling

        assert isinstance(other._database, database.Postgres)
        other.runs.log  # noqa: B018 (makes its tables)
        with self._tables() as tables:
            filling.fill(other._database, tables, self.identity, replace)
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
        self.runs.log  # noqa: B018 (makes its tables)
        with self._database.snapshot(), self._of_runs.snapshot():
            tables = {name: one for one in (self._of_runs, self._database) for name in one.tables()}
            del tables["versions"]
            yield tables

    def problems(self) -> list[str]:
        found = self._database.problems() or self.hour_parts.problems()
        return [f"{Path(self._database.name).name}: {line}" for line in found]

    def close(self) -> None:
        self._of_runs.close()
        self._database.close()
