"""Incidents, their alerts, and the notices about them that are to be delivered."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from fastcol_server.core.db.database import Database, replacing
from fastcol_server.core.inventory.catalog import Tables
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.features.alerts.tables.repairs import Repairs

MIGRATIONS = [
    """
    CREATE TABLE incidents (
        number INTEGER PRIMARY KEY AUTOINCREMENT, opened INT, resolved INT, details BLOB);
    CREATE INDEX incidents_by_end ON incidents (resolved);
    CREATE TABLE alerts (
        number INTEGER PRIMARY KEY AUTOINCREMENT, incident INT, until INT, details BLOB);
    CREATE INDEX alerts_by_end ON alerts (until);
    CREATE INDEX alerts_by_incident ON alerts (incident);
    CREATE TABLE alert_notices (number INTEGER PRIMARY KEY AUTOINCREMENT, time INT, body BLOB);
    CREATE TABLE alert_state (name TEXT PRIMARY KEY, value BLOB)
    """
]

Json = dict[str, Any]


@dataclass
class Alert:
    """One rule holding for one subject. Stored by field name: new fields need a default."""

    rule: str
    title: str
    severity: str
    key: str  # the subject's
    kind: str  # an entity's, or job, or site
    entity: int | None
    place: str  # the subject in words
    host: str | None
    labels: dict[str, str]
    summary: str
    since: int
    layer: str | None = None  # where the rule itself says that the cause is
    metric: str | None = None
    events: list[Json] = field(default_factory=list)
    peer: str | None = None  # the host or switch at the other end of its cable
    jobs: list[Json] = field(default_factory=list)
    muted: str | None = None  # why it does not notify
    until: int | None = None
    ended: str | None = None  # how
    incident: int = 0
    number: int = 0


@dataclass
class Incident:
    opened: int
    # Of its leading alert, and kept while the severity stays:
    rule: str = ""
    title: str = ""
    place: str = ""
    host: str | None = None
    cluster: str | None = None
    severity: str = "warning"
    summary: str = ""
    muted: str | None = None
    firing: int = 0
    alerts: int = 0
    verdict: Json | None = None
    jobs: list[Json] = field(default_factory=list)
    actions: list[Json] = field(default_factory=list)
    resolved: int | None = None
    explained: int | None = None  # when its job's verdict was last asked for
    told: Json | None = None  # its last notice
    number: int = 0

    def described(self) -> Json:
        fields = {k: v for k, v in vars(self).items() if k not in ("explained", "told", "number")}
        return {"incident": self.number, **fields}


class Incidents(Tables):
    """Writes belong inside a transaction. A private scope sees none of this."""

    def __init__(self, database: Database) -> None:
        database.migrate("incidents", MIGRATIONS)
        self._database = database
        self._run = database.execute
        self.repairs = Repairs(database)

    def open(self, scope: Scope) -> list[Incident]:
        return self._incidents(scope, "resolved IS NULL ORDER BY number")

    def resolved(self, scope: Scope, start: int, end: int, most: int) -> list[Incident]:
        """Those that overlap a range, the latest first."""
        clause = "resolved >= ? AND opened < ? ORDER BY resolved DESC, number DESC LIMIT ?"
        return self._incidents(scope, clause, start, end, most)

    def one(self, scope: Scope, number: int) -> Incident | None:
        return next(iter(self._incidents(scope, "number = ?", number)), None)

    def firing(self, scope: Scope) -> list[Alert]:
        return self._alerts(scope, "until IS NULL ORDER BY number")

    def ended_after(self, scope: Scope, time: int) -> list[Alert]:
        return self._alerts(scope, "until > ? ORDER BY until, number", time)

    def alerts_of(self, scope: Scope, incident: int, most: int) -> list[Alert]:
        clause = "incident = ? ORDER BY until IS NOT NULL, number LIMIT ?"
        return self._alerts(scope, clause, incident, most)

    def save(self, incident: Incident) -> None:
        """A new one gets its number."""
        values = incident.opened, incident.resolved, orjson.dumps(incident)
        incident.number = self._save("incidents", "opened, resolved", incident.number, values)

    def save_alerts(self, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            values = alert.incident, alert.until, orjson.dumps(alert)
            alert.number = self._save("alerts", "incident, until", alert.number, values)

    def _save(self, table: str, columns: str, number: int, values: Sequence[object]) -> int:
        if number:
            self._run(replacing(table, "number", f"{columns}, details"), number, *values)
            return number
        insert = f"INSERT INTO {table} ({columns}, details) VALUES (?, ?, ?)"
        return self._database.insert("number", insert, *values)

    def add_notice(self, time: int, body: Json) -> None:
        self._run("INSERT INTO alert_notices (time, body) VALUES (?, ?)", time, orjson.dumps(body))

    def notices(self, after: int, most: int) -> list[Json]:
        select = "SELECT number, body FROM alert_notices WHERE number > ? ORDER BY number LIMIT ?"
        return [{"notice": n, **orjson.loads(body)} for n, body in self._run(select, after, most)]

    def last_notice(self) -> int:
        return int(self._database.value("SELECT max(number) FROM alert_notices") or 0)

    def state(self, name: str) -> Json:
        stored = self._database.value("SELECT value FROM alert_state WHERE name = ?", name)
        return dict(orjson.loads(stored)) if stored else {}

    def set_state(self, name: str, value: Json) -> None:
        self._run(replacing("alert_state", "name", "value"), name, orjson.dumps(value))

    def expire(self, incidents_before: int, notices_before: int) -> None:
        old = "SELECT number FROM incidents WHERE resolved < ?"
        self._run(f"DELETE FROM alerts WHERE incident IN ({old})", incidents_before)
        self._run("DELETE FROM incidents WHERE resolved < ?", incidents_before)
        self._run("DELETE FROM alert_notices WHERE time < ?", notices_before)

    def _incidents(self, scope: Scope, clause: str, *values: object) -> list[Incident]:
        return [Incident(**row) for row in self._rows(scope, "incidents", clause, values)]

    def _alerts(self, scope: Scope, clause: str, *values: object) -> list[Alert]:
        return [Alert(**row) for row in self._rows(scope, "alerts", clause, values)]

    def _rows(self, scope: Scope, table: str, clause: str, values: Sequence[object]) -> list[Json]:
        if scope.is_private:
            return []
        rows = self._run(f"SELECT number, details FROM {table} WHERE {clause}", *values)
        return [{**orjson.loads(details), "number": number} for number, details in rows]
