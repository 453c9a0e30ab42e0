"""The catalog's features, on one database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastcol_server.catalog.actions import Actions
from fastcol_server.catalog.artefacts import Artefacts
from fastcol_server.catalog.audit import Audit
from fastcol_server.catalog.database import Database
from fastcol_server.catalog.entities import Entities
from fastcol_server.catalog.events import Events
from fastcol_server.catalog.incidents import Incidents
from fastcol_server.catalog.job_intake import JobIntake
from fastcol_server.catalog.jobs import Jobs
from fastcol_server.catalog.links import LinkTables
from fastcol_server.catalog.maintenance import Maintenance
from fastcol_server.catalog.metric_names import MetricNames
from fastcol_server.catalog.recent_events import RecentEvents
from fastcol_server.catalog.runs import Runs
from fastcol_server.catalog.senders import Senders
from fastcol_server.catalog.steady_time import SteadyTime
from fastcol_server.catalog.tokens import Tokens

MIGRATIONS = ["CREATE TABLE marks (name TEXT PRIMARY KEY)"]


class Catalog:
    def __init__(self, path: Path) -> None:
        self._database = Database(path)
        self._database.migrate("marks", MIGRATIONS)
        self.entities = Entities(self._database)
        self.metrics = MetricNames(self._database)
        self.events = Events(self._database)
        self.recent_events = RecentEvents(self._database)
        self.incidents = Incidents(self._database)
        self.audit = Audit(self._database)
        self.maintenance = Maintenance(self._database, self.audit)
        self.actions = Actions(self._database, self.audit)
        self.senders = Senders(self._database)
        self.steady_time = SteadyTime(self._database)
        self.jobs = Jobs(self._database)
        self.job_intake = JobIntake(self._database)
        self.links = LinkTables(self._database)
        self.tokens = Tokens(self._database)
        self.runs = Runs(self._database)
        self.artefacts = Artefacts(self._database)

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

    @property
    def simulated(self) -> bool:
        return bool(self._database.value("SELECT 1 FROM marks WHERE name = 'simulated'"))

    def mark_simulated(self) -> None:
        with self.transaction():
            self._database.execute("INSERT OR IGNORE INTO marks VALUES ('simulated')")

    def copy(self, destination: Path) -> None:
        self._database.copy(destination)

    def problems(self) -> list[str]:
        found = self._database.execute("PRAGMA quick_check")
        return [f"{self._database.path.name}: {line}" for (line,) in found if line != "ok"]

    def close(self) -> None:
        self.runs.close()
        self._database.close()
