"""Maintenance windows: times at which some hosts' alerts notify nobody."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fastcol.errors import BadInput
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.util.wording import first_few
from fastcol_server.features.alerts.tables.audit import Audit

MIGRATIONS = [
    """
    CREATE TABLE maintenance (
        number $SERIAL, start $INT, "end" $INT, hosts $TEXT, labels $TEXT,
        reason $TEXT, who $TEXT);
    CREATE INDEX maintenance_by_end ON maintenance ("end")
    """
]
NAMED = 8


class Window(NamedTuple):
    """With neither hosts nor labels it covers the site."""

    number: int
    start: int
    end: int
    hosts: Sequence[str]
    where: Mapping[str, str]
    reason: str
    who: str

    def fits(self, labels: Mapping[str, str]) -> bool:
        """Whether they have all of its own. A window on a GPU covers its MIG instances."""
        return all(
            labels.get(name) == value
            or (name == "uuid" and labels.get(name, "").partition("/")[0] == value)
            for name, value in self.where.items()
        )

    @property
    def covers(self) -> str:
        labels = (f"{name}={value}" for name, value in self.where.items())
        parts = [first_few(self.hosts, NAMED), *labels]
        return ", ".join(filter(None, parts)) or "the whole site"


class Maintenance(Tables, name="maintenance", steps=MIGRATIONS):
    def _setup(self) -> None:
        self._audit = Audit(self._database)

    def add(self, window: Window, now: int) -> Window:
        row = window.start, window.end, json.dumps(window.hosts), json.dumps(window.where)
        columns = "start, end, hosts, labels, reason, who"
        number = self._database.insert("maintenance", columns, *row, window.reason, window.who)
        window = window._replace(number=number)
        detail = f"window {window.number} for {window.covers}: {window.reason}"
        self._audit.add(now, window.who, "window set", detail)
        return window

    def end(self, number: int, who: str, now: int) -> Window:
        found = self._select('number = ? AND "end" > max(start, ?)', number, now)
        if not found:
            raise BadInput(f"there is no maintenance window {number} that has yet to end")
        window = found[0]._replace(end=max(now, found[0].start))
        self._run('UPDATE maintenance SET "end" = ? WHERE number = ?', window.end, number)
        self._audit.add(now, who, "window ended", f"window {number} for {window.covers}")
        return window

    def find(self, scope: Scope, ending_after: int) -> list[Window]:
        return [] if scope.is_private else self._select('"end" > ? AND "end" > start', ending_after)

    def _select(self, clause: str, *values: int) -> list[Window]:
        rows = self._run(f"SELECT * FROM maintenance WHERE {clause}", *values)
        return [
            Window(number, start, end, json.loads(hosts), json.loads(where), reason, who)
            for number, start, end, hosts, where, reason, who in sorted(rows)
        ]
