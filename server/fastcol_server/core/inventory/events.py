"""Things that happened at one moment: XIDs, lost GPUs, and the server's own notices."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fastcol.sources.logs.faults import grade
from fastcol_server.core.db.tables import Conditions, Tables
from fastcol_server.core.inventory.duplicate_xids import (
    XID_INDEX,
    Error,
    is_known_live,
    is_repeated_xid,
)
from fastcol_server.core.inventory.scope import Scope

MIGRATIONS = [
    """
    CREATE TABLE events (
        time $INT, entity $INT, name $TEXT, key $TEXT, host $TEXT, fields $TEXT NOT NULL,
        PRIMARY KEY (time, entity, name, key)) $CLUSTERED
    """,
    "ALTER TABLE events ADD imported $INT NOT NULL DEFAULT 0",
    XID_INDEX,
    "CREATE INDEX errors_by_host ON events (host, imported, time) WHERE name IN ('xid', 'sxid')",
]
SERVER = 0  # in place of an entity
_COLUMNS = "time, name, events.host AS host, kind, entities.key AS named, slot, fields"
# Of two reports of one event the fuller one stays, in whichever order they come.
_IS_FULLER = "(length(excluded.fields), excluded.fields) > (length(events.fields), events.fields)"
# Events are alike if their entity, name, XID and severity are. Fields are sorted by name.
_ALIKE = (
    "PARTITION BY entity, name, events.host, substr(fields, instr(fields, '\"xid\": ')), "
    "instr(fields, '\"fatal\": true') > 0, instr(fields, '\"recovery_action\": 0') > 0"
)


class Events(Tables, name="events", steps=MIGRATIONS):
    def add(
        self,
        entity: int,
        host: str | None,
        time: int,
        name: str,
        key: str,
        fields: Mapping[str, object],
        imported: bool = False,
    ) -> None:
        if name == "xid":
            if is_repeated_xid(self._database, Error(time, entity, name, key, fields)):
                return
            fields = grade(fields)
        if host and name in ("xid", "sxid"):
            error = Error(time, entity, name, key, fields)
            if is_known_live(self._database, host, error, imported):
                return
        self._run(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (time, entity, name, key) "
            f"DO UPDATE SET fields = CASE WHEN {_IS_FULLER} THEN excluded.fields "
            "ELSE events.fields END, imported = min(events.imported, excluded.imported) "
            f"WHERE {_IS_FULLER} OR excluded.imported < events.imported",
            *(time, entity, name, key, host, json.dumps(fields, sort_keys=True), imported),
        )

    def find(
        self,
        scope: Scope,
        start: int,
        end: int,
        equal: Mapping[str, Collection[str]],
        most: int,
        held: Sequence[Sequence[int]] = (),
        of_each_kind: bool = False,
    ) -> list[dict[str, Any]]:
        """Newest first. `equal` may list values of `host`, `entity` and `name`.

        A private scope gets only those within `held`: entity, start and end. Past `most`
        the oldest are left out, or with `of_each_kind` the latest of those that repeat most.
        """
        columns = {"host": "events.host", "entity": "entities.key", "name": "events.name"}
        where = Conditions(self._database, "time >= ? AND time < ?", start, end)
        for name, values in equal.items():
            if values:
                where.among(columns[name], values)
        if scope.is_private:
            given, ranges = self._database.table_of(held, own=int, since=int, until=int)
            where.add(
                f"(time, entity) IN (SELECT time, entity FROM {given} AS held CROSS JOIN events "
                "WHERE time >= since AND time < until AND entity = own)",
                *ranges,
            )
        source = f"events LEFT JOIN entities ON id = entity WHERE {where} "
        if of_each_kind:
            rows = self._spread(source, where.values, most)[::-1]
        else:
            order = "ORDER BY time DESC, entity DESC, name DESC, events.key DESC LIMIT ?"
            rows = self._run(f"SELECT {_COLUMNS} FROM {source}{order}", *where.values, most)
        return [_described(*row[:7]) for row in rows]

    def xids(self, held: Mapping[str, tuple[int, int]], most: int) -> list[dict[str, Any]]:
        """On each entity from its start up to and at its end, oldest first.

        Past `most`, the latest of those that repeat most are left out. The first of each kind
        has their whole count as `stands_for`, and the others 0.
        """
        if not held:
            return []
        ranges = [(key, *times) for key, times in held.items()]
        given, values = self._database.table_of(ranges, own=str, since=int, until=int)
        source = (
            f"events CROSS JOIN entities JOIN {given} AS held ON own = entities.key "
            "WHERE id = entity AND time >= ? AND time <= ? AND name = 'xid' "
            "AND time >= since AND time <= until "
        )
        values += min(one[1] for one in ranges), max(one[2] for one in ranges)
        return [
            {**_described(*row), "stands_for": alike if place == 1 else 0}
            for *row, place, alike in self._spread(source, values, most)
        ]

    def _spread(self, source: str, values: Sequence[object], most: int) -> list[Any]:
        """Oldest first, each with its place among its like, and their count."""
        return self._run(
            "SELECT time, name, host, kind, named, slot, fields, place, alike FROM ("
            f"SELECT {_COLUMNS}, entity, events.key AS own_key, count(*) OVER ({_ALIKE}) AS alike, "
            f"row_number() OVER ({_ALIKE} ORDER BY time, events.key) AS place FROM {source}"
            "ORDER BY place, time, entity, name, own_key LIMIT ?) AS kept "
            "ORDER BY time, entity, name, own_key",
            *(*values, most),
        )

    def on_expiry(self, now: int, before: int) -> None:
        self._run("DELETE FROM events WHERE time < ?", before)


def _described(
    time: int, name: str, host: str | None, kind: str | None, key: str, slot: object, fields: str
) -> dict[str, Any]:
    return {
        "time": time,
        "name": name,
        "host": host,
        "kind": kind or "server",
        "entity": key if slot is None else slot,
        "fields": json.loads(fields),
    }
