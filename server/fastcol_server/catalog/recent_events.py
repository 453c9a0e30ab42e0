"""The events that alerts rest on: the latest of each entity, from live senders alone."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from fastcol_server.catalog.database import Database
from fastcol_server.catalog.scope import Scope

LATEST = 20
Values = Mapping[str, Sequence[object] | None]  # by field; None stands for any


class Seen(NamedTuple):
    entity: int
    kind: str
    key: str
    host: str | None
    time: int
    name: str
    fields: dict[str, Any]


class RecentEvents:
    def __init__(self, database: Database) -> None:
        self._run = database.execute

    def find(
        self,
        scope: Scope,
        names: Collection[str],
        period: tuple[int, int],
        match: Values,
        unless: Values,
    ) -> list[Seen]:
        """Oldest first. Each entity has its own limit, so a storm on one hides no other."""
        clauses = ["name IN (SELECT value FROM json_each(?))"]
        values: list[str | None] = [json.dumps(list(names))]
        for word, wanted in (("", match), ("NOT", unless)):
            for name, allowed in wanted.items():
                among = "json_extract(fields, ?) IN (SELECT value FROM json_each(?))"
                if allowed is None:
                    among = "json_extract(fields, ?) IS NOT ?"
                clauses.append(f"{word} coalesce({among}, 0)")
                values += [f'$."{name}"', None if allowed is None else json.dumps(allowed)]
        rows = self._run(
            "SELECT entity, coalesce(kind, 'site'), coalesce(entities.key, ''), found.host, time, "
            "name, fields FROM (SELECT *, row_number() OVER (PARTITION BY entity ORDER BY time "
            "DESC) AS age FROM events WHERE time >= ? AND time < ? AND NOT imported AND "
            f"{' AND '.join(clauses)}) AS found LEFT JOIN entities ON id = entity "
            "WHERE age <= ? ORDER BY time, length(found.key), found.key",
            *(*period, *values, 0 if scope.is_private else LATEST),
        )
        return [Seen._make((*row, orjson.loads(fields))) for *row, fields in rows]
