"""Keeps one event for an XID that an agent, an exporter and an imported log may each report."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import orjson

from fastcol.sources.logs.faults import pci_address
from fastcol.wire.records import Source
from fastcol_server.core.db.database import Database
from fastcol_server.core.db.tables import placeholders

XID_KEY = "exporter/"
XIDS_AT_ONCE = 16  # from one reading of an exporter's count
XID_LAG_S = 120  # the most by which an exporter is later than an agent
COMPARED = 32  # logged or live reports with each new one, so that a storm does not hold up ingest

# An event's code, with a comma after it, and the route by which an exporter sent it, or "".
_AFTER_NAME = "replace(substr(fields, instr(fields, '\"xid\": ') + 7, 12), '}', ',')"
_CODE = f"substr({_AFTER_NAME}, 1, instr({_AFTER_NAME}, ','))"
_ROUTE = f"CASE WHEN instr(key, '{XID_KEY}') = 1 THEN substr(key, 10, 4) ELSE '' END"
_ROUTES = [source.name.lower()[:4] for source in Source]
# Each XID looks for its duplicates, which in a storm must not mean reading the storm.
XID_INDEX = (
    f"CREATE INDEX xids_by_code ON events (entity, ({_CODE}), ({_ROUTE}), time) WHERE name = 'xid'"
)
_DELETE = "DELETE FROM events WHERE time = ? AND entity = ? AND name = ? AND key = ?"


class Error(NamedTuple):
    """An XID or SXid event."""

    time: int
    entity: int
    name: str
    key: str
    fields: Mapping[str, object]


def exporter_key(source: Source, code: int, number: int, since: int) -> str:
    """For one of the XIDs, numbered from 0, that came after the reading at `since`."""
    return f"{XID_KEY}{source.name.lower()}/{code}/{number}/{since}"


def _number_and_since(key: str, time: int) -> tuple[int, int]:
    match = re.fullmatch(r"(?:[^/]*/){3}(\d{1,4})(?:/(\d{1,10}))?", key, re.A)
    return (int(match[1]), min(int(match[2] or time), time - 1)) if match else (0, time - 1)


def is_repeated_xid(database: Database, error: Error) -> bool:
    """Where the better report comes second, the other is removed. An agent's is the best."""
    time, entity, _, key, fields = error
    code = fields.get("xid")
    if not isinstance(code, int) or abs(code) >= 2**31:
        return False

    def reported(routes: list[str], first: int, last: int, rest: str = "") -> list[tuple[int, str]]:
        return database.execute(
            f"SELECT time, key FROM events {database.dialect.indexed_by('xids_by_code')} "
            f"WHERE name = 'xid' AND entity = ? AND {_CODE} = ? "
            f"AND {_ROUTE} IN ({placeholders(routes)}) AND time BETWEEN ? AND ? {rest}",
            *(entity, f"{code},", *routes, first, last),
        )

    def remove(events: list[tuple[int, str]]) -> None:
        for at, other in events:
            database.execute(_DELETE, at, entity, "xid", other)

    if not key.startswith(XID_KEY):
        remove(reported(_ROUTES, time - XID_LAG_S, time + XID_LAG_S))
        return False
    route, (number, since) = key[9:13], _number_and_since(key, time)
    others = ["", *(other for other in _ROUTES if other != route)]
    if reported(others, min(since, time - XID_LAG_S), time + XID_LAG_S, "LIMIT 1"):
        return True
    # Servers that take a series in turn each see the change, between readings of their own.
    if len(reported([route], since + 1, time, f"LIMIT {number + 1}")) > number:
        return True
    later = reported([route], time + 1, 2**32, f"ORDER BY time LIMIT {XIDS_AT_ONCE}")
    spanning = [(at, other) for at, other in later if _number_and_since(other, at)[1] < time]
    remove(sorted(spanning, key=lambda one: (one[0], -_number_and_since(one[1], one[0])[0]))[:1])
    return False


def is_known_live(database: Database, host: str, error: Error, imported: bool) -> bool:
    """Whether an import repeats a live report. Where the live one comes second, it stays alone."""
    code = error.fields.get(name := error.name)
    if type(code) is not int or error.key.startswith(XID_KEY):
        return False
    index = database.dialect.indexed_by("errors_by_host")
    select = (
        f"SELECT entity, time, key, fields FROM events {index} "
        "WHERE name IN ('xid', 'sxid') AND host = ? AND imported = ? AND time BETWEEN ? AND ? "
        "AND name = ? AND instr(fields, ?) > 0 ORDER BY time LIMIT ?"
    )
    period = error.time - XID_LAG_S, error.time + XID_LAG_S
    words = f'"{name}": {code}'
    rows = database.execute(select, host, not imported, *period, name, words, COMPARED)
    for entity, time, key, text in rows:
        other = Error(time, entity, name, key, orjson.loads(text))
        if key.startswith(XID_KEY) or other.fields[name] != code:
            continue
        logged, live = (error, other) if imported else (other, error)
        # A log that tells a severity which NVML could not is worth keeping.
        adds_nothing = logged.fields.get("fatal") in (None, live.fields.get("fatal"))
        if adds_nothing and _same_device(database, logged, live):
            if imported:
                return True
            database.execute(_DELETE, *other[:4])
    return False


def _same_device(database: Database, logged: Error, live: Error) -> bool:
    if logged.entity == live.entity:
        return logged.fields.get("bus_id") == live.fields.get("bus_id")
    return not _addresses(database, logged).isdisjoint(_addresses(database, live))


def _addresses(database: Database, error: Error) -> set[str]:
    found = [error.fields]
    if "bus_id" not in error.fields:
        rows = database.column("SELECT labels FROM labels WHERE entity = ?", error.entity)
        found = list(map(orjson.loads, rows))
    texts = (str(one.get("bus_id")) for one in found)
    return {pci_address(text) for text in texts if text.partition(".")[0].count(":") == 2}
