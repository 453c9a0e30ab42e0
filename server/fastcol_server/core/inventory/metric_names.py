"""Numbers for the series that the metric table does not know."""

from collections.abc import Iterable

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import FIRST_CUSTOM_ID, METRICS, Metric, custom_metric
from fastcol.sources.exporters.naming import MEMORY_PARTS
from fastcol.sources.exporters.processes import names_process
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.scope import EVERYTHING, Scope

MIGRATIONS = [
    "CREATE TABLE custom_metrics (id $KEY, name $TEXT NOT NULL UNIQUE, host $TEXT)",
    "ALTER TABLE custom_metrics ADD COLUMN checked $INT NOT NULL DEFAULT 0",
]
NO_HOST = ""  # of a name that counts towards no limit


class MetricNames(Tables, name="metrics", steps=MIGRATIONS):
    def _setup(self) -> None:
        self._ids: dict[str, int] = {}
        self._withhold_processes()

    def _withhold_processes(self) -> None:
        """Release 0.1.0 let pids and command lines into names. The values stay, by a new name."""
        unchecked = "SELECT id, name FROM custom_metrics WHERE checked = 0"
        if not self._run(f"{unchecked} LIMIT 1"):
            return
        if not self._database.is_shared:  # or SQLite would leave the old names in its free space
            self._run("PRAGMA secure_delete = ON")
        with self._database.transaction():
            renamed = [
                (f"{name.partition('/')[0][:200]}/withheld:{number}", NO_HOST, number)
                for number, name in self._run(unchecked)
                if names_process(name)
            ]
            rename = "UPDATE custom_metrics SET name = ?, host = ? WHERE id = ?"
            self._run_many(rename, renamed)
            self._run("UPDATE custom_metrics SET checked = 1")

    def on_rollback(self) -> None:
        self._ids.clear()

    def register(self, names: Iterable[str], host: str) -> dict[str, int]:
        """The id of every custom metric, with these among them. It adds all of them or none."""
        if not (unknown := set(names) - self._ids.keys()):
            return self._ids
        # Another server may have added some.
        select = "SELECT name, id FROM custom_metrics WHERE id >= ?"
        self._ids.update(self._run(select, FIRST_CUSTOM_ID + len(self._ids)))
        adding = sorted(unknown - self._ids.keys())
        new = [name for name in adding if name not in MEMORY_PARTS]
        others = "SELECT count(*) FROM custom_metrics WHERE host <> ?"
        if new and len(new) + self._value(others, NO_HOST) > limits.CUSTOM_METRICS:
            raise BadInput(
                f"'{new[0]}' is over the limit of {limits.CUSTOM_METRICS} custom metrics"
            )
        own = "SELECT count(*) FROM custom_metrics WHERE host = ?"
        if new and len(new) + self._value(own, host) > limits.CUSTOM_METRICS_OF_HOST:
            most = limits.CUSTOM_METRICS_OF_HOST
            raise BadInput(f"'{new[0]}' is over the limit of {most} new custom metrics from a host")
        for name in adding:
            number = self._ids[name] = FIRST_CUSTOM_ID + len(self._ids)
            row = number, name, NO_HOST if name in MEMORY_PARTS else host
            self._run("INSERT INTO custom_metrics VALUES (?, ?, ?, 1)", *row)
        return self._ids

    def first_senders(self) -> dict[str, str]:
        select = "SELECT name, host FROM custom_metrics WHERE host <> ?"
        return dict(self._run(select, NO_HOST))

    def all(self, scope: Scope = EVERYTHING) -> list[Metric]:
        if scope.is_private:  # a custom metric's name may tell what somebody else works on
            return list(METRICS)
        rows = self._run("SELECT id, name FROM custom_metrics ORDER BY name")
        return [*METRICS, *(custom_metric(*row) for row in rows)]
