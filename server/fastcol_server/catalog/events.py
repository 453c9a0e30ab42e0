"""Things that happened at one moment: XIDs, lost GPUs, and the server's own notices."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fastcol_server.catalog.database import Database
from fastcol_server.catalog.scope import Scope
from fastcol_server.catalog.second_hand import is_repeated_xid

MIGRATIONS = [
    """
    CREATE TABLE events (
        time INT, entity INT, name TEXT, key TEXT, host TEXT, fields TEXT NOT NULL,
        PRIMARY KEY (time, entity, name, key)) WITHOUT ROWID
    """,
    "ALTER TABLE events ADD imported INT NOT NULL DEFAULT 0",
]
SERVER = 0  # in place of an entity


class Events:
    def __init__(self, database: Database) -> None:
        database.migrate("events", MIGRATIONS)
        self._database = database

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
        if name == "xid" and is_repeated_xid(self._database, entity, time, key, fields):
            return
        self._database.execute(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (time, entity, name, key) "
            "DO UPDATE SET fields = max(events.fields, excluded.fields), "
            "imported = min(events.imported, excluded.imported) "
            "WHERE excluded.fields > events.fields OR excluded.imported < events.imported",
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
    ) -> list[dict[str, Any]]:
        """Newest first. `equal` may list values of `host`, `entity` and `name`.

        A private scope gets only those within `held`: entity, start and end.
        """
        columns = {"host": "events.host", "entity": "entities.key", "name": "events.name"}
        conditions = [(columns[name], values) for name, values in equal.items() if values]
        clauses = [f"AND {column} {self._database.among} " for column, _ in conditions]
        lists = [self._database.each(values) for _, values in conditions]
        if scope.is_private:
            given, ranges = self._database.table_of(held, own="INT", since="INT", until="INT")
            clauses.append(
                f"AND (time, entity) IN (SELECT time, entity FROM {given} AS held CROSS JOIN "
                "events ON time >= since AND time < until AND entity = own) "
            )
            lists += ranges
        rows = self._database.execute(
            "SELECT time, name, events.host, kind, entities.key, slot, fields FROM events "
            "LEFT JOIN entities ON id = entity WHERE time >= ? AND time < ? "
            + "".join(clauses)
            + "ORDER BY time DESC, entity DESC, name DESC, events.key DESC LIMIT ?",
            *(start, end, *lists, most),
        )
        return [
            {
                "time": time,
                "name": name,
                "host": host,
                "kind": kind or "server",
                "entity": key if slot is None else slot,
                "fields": json.loads(fields),
            }
            for time, name, host, kind, key, slot, fields in rows
        ]

    def expire(self, before: int) -> None:
        self._database.execute("DELETE FROM events WHERE time < ?", before)
