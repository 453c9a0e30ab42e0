"""Incidents, their alerts, and the notices about them that are to be delivered."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import orjson

from fastcol_server.core.db.sql import replacing
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.features.alerts.tables.repairs import Repairs

MIGRATIONS = [
    """
    CREATE TABLE incidents (
        number $SERIAL, opened $INT, resolved $INT, details $BLOB);
    CREATE INDEX incidents_by_end ON incidents (resolved);
    CREATE TABLE alerts (
        number $SERIAL, incident $INT, until $INT, details $BLOB);
    CREATE INDEX alerts_by_end ON alerts (until);
    CREATE INDEX alerts_by_incident ON alerts (incident);
    CREATE TABLE alert_notices (number $SERIAL, time $INT, body $BLOB);
    CREATE TABLE alert_state (name $TEXT PRIMARY KEY, value $BLOB)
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


T = TypeVar("T", Incident, Alert)
_TABLES: dict[type, str] = {Incident: "incidents", Alert: "alerts"}


class Incidents(Tables, name="incidents", steps=MIGRATIONS):
    """A private scope sees none of this."""

    def _setup(self) -> None:
        self.repairs = Repairs(self._database)

    def open(self, scope: Scope) -> list[Incident]:
        return self._select(Incident, scope, "resolved IS NULL ORDER BY number")

    def resolved(self, scope: Scope, start: int, end: int, most: int) -> list[Incident]:
        """Those that overlap a range, the latest first."""
        clause = "resolved >= ? AND opened < ? ORDER BY resolved DESC, number DESC LIMIT ?"
        return self._select(Incident, scope, clause, start, end, most)

    def one(self, scope: Scope, number: int) -> Incident | None:
        return next(iter(self._select(Incident, scope, "number = ?", number)), None)

    def firing(self, scope: Scope) -> list[Alert]:
        return self._select(Alert, scope, "until IS NULL ORDER BY number")

    def ended_after(self, scope: Scope, time: int) -> list[Alert]:
        return self._select(Alert, scope, "until > ? ORDER BY until, number", time)

    def alerts_of(self, scope: Scope, incident: int, most: int) -> list[Alert]:
        clause = "incident = ? ORDER BY until IS NOT NULL, number LIMIT ?"
        return self._select(Alert, scope, clause, incident, most)

    def save(self, incident: Incident) -> None:
        """A new one gets its number."""
        self._save(incident, "opened, resolved, details", incident.opened, incident.resolved)

    def save_alerts(self, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            self._save(alert, "incident, until, details", alert.incident, alert.until)

    def _save(self, one: Incident | Alert, columns: str, *values: object) -> None:
        table, row = _TABLES[type(one)], (*values, orjson.dumps(one))
        if one.number:
            self._run(replacing(table, "number", columns), one.number, *row)
        else:
            one.number = self._database.insert(table, columns, *row)

    def add_notice(self, time: int, body: Json) -> None:
        self._run("INSERT INTO alert_notices (time, body) VALUES (?, ?)", time, orjson.dumps(body))

    def notices(self, after: int, most: int) -> list[Json]:
        select = "SELECT number, body FROM alert_notices WHERE number > ? ORDER BY number LIMIT ?"
        return [{"notice": n, **orjson.loads(body)} for n, body in self._run(select, after, most)]

    def last_notice(self) -> int:
        return int(self._value("SELECT max(number) FROM alert_notices") or 0)

    def state(self, name: str) -> Json:
        stored = self._value("SELECT value FROM alert_state WHERE name = ?", name)
        return dict(orjson.loads(stored)) if stored else {}

    def set_state(self, name: str, value: Json) -> None:
        self._run(replacing("alert_state", "name", "value"), name, orjson.dumps(value))

    def expire(self, incidents_before: int, notices_before: int) -> None:
        old = "SELECT number FROM incidents WHERE resolved < ?"
        self._run(f"DELETE FROM alerts WHERE incident IN ({old})", incidents_before)
        self._run("DELETE FROM incidents WHERE resolved < ?", incidents_before)
        self._run("DELETE FROM alert_notices WHERE time < ?", notices_before)

    def _select(self, kind: type[T], scope: Scope, clause: str, *values: object) -> list[T]:
        if scope.is_private:
            return []
        rows = self._run(f"SELECT number, details FROM {_TABLES[kind]} WHERE {clause}", *values)
        return [kind(**{**orjson.loads(details), "number": number}) for number, details in rows]
