"""The events that alerts rest on: the latest of each entity, from live senders alone."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from fastcol_server.core.db.tables import Conditions, Tables
from fastcol_server.core.inventory.duplicate_xids import XID_KEY
from fastcol_server.core.inventory.scope import Scope

LATEST = 20
WORDS_MAX = 32
Values = Mapping[str, Sequence[object] | None]  # by field; None stands for any


class Seen(NamedTuple):
    entity: int
    kind: str
    key: str
    host: str | None
    time: int
    name: str
    fields: dict[str, Any]
    is_scraped: bool  # an XID that was read from an exporter's series


class RecentEvents(Tables):
    def find(
        self,
        scope: Scope,
        names: Collection[str],
        period: tuple[int, int],
        match: Values,
        unless: Values,
        or_match: Values | None = None,
    ) -> list[Seen]:
        """Oldest first. Each entity has its own limit, so a storm on one hides no other."""
        where = Conditions(self._database, "time >= ? AND time < ? AND imported = 0", *period)
        where.among("name", names)
        if match or unless:  # the databases' JSON functions disagree on types and on NUL
            ways = [match, or_match] if or_match else [match]
            words = _needed_words(ways)
            has_word = " OR ".join(["instr(fields, ?) > 0"] * len(words)) or "1 = 1"
            select = f"SELECT DISTINCT fields FROM events WHERE {where} AND ({has_word})"
            texts = self._column(select, *where.values, *words)
            if not (fitting := [text for text in texts if _fits(orjson.loads(text), ways, unless)]):
                return []
            where.among("fields", fitting)
        rows = self._run(
            "SELECT entity, coalesce(kind, 'site'), coalesce(entities.key, ''), found.host, time, "
            "name, fields, found.key FROM (SELECT *, row_number() OVER (PARTITION BY entity ORDER "
            f"BY time DESC, name, key) AS age FROM events WHERE {where}) AS found "
            "LEFT JOIN entities ON id = entity WHERE age <= ?",
            *(*where.values, 0 if scope.is_private else LATEST),
        )
        rows.sort(key=lambda row: (row[4], len(row[7]), row[7], row[0], row[5]))  # keys may count
        return [
            Seen._make((*row, orjson.loads(fields), key.startswith(XID_KEY)))
            for *row, fields, key in rows
        ]


def _needed_words(ways: Sequence[Values]) -> list[str]:
    """Texts of which each fitting event has one, so that a storm of another code is not parsed."""
    words: list[str] = []
    for match in ways:
        name, allowed = next(iter(match.items()), ("", None))
        # 0 and 1 equal false and true, which are spelt otherwise.
        if not allowed or not all(type(one) is int and 1 < one < 2**31 for one in allowed):
            return []
        words += (f'"{name}": {one}' for one in allowed)
    return words if len(words) <= WORDS_MAX else []


def _fits(fields: Mapping[str, object], ways: Sequence[Values], unless: Values) -> bool:
    def has(name: str, allowed: Sequence[object] | None) -> bool:
        return fields.get(name) is not None and (allowed is None or fields[name] in allowed)

    matches = any(all(has(*one) for one in match.items()) for match in ways)
    return matches and not any(has(*one) for one in unless.items())
