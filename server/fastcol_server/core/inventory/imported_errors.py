"""An XID or SXid that an agent has told may come again in an imported log, dated otherwise."""

from collections.abc import Mapping
from typing import NamedTuple

import orjson

from fastcol.sources.logs.faults import pci_address
from fastcol_server.core.db.database import Database
from fastcol_server.core.inventory.exporter_xids import XID_KEY, XID_LAG_S

NAMES = ("xid", "sxid")
COMPARED = 32  # with each report, so that a storm does not hold up ingest


class Error(NamedTuple):
    entity: int
    time: int
    key: str
    fields: Mapping[str, object]


def is_known_live(database: Database, host: str, name: str, error: Error, imported: bool) -> bool:
    """Whether an import repeats a live report. Where the live one comes second, it stays alone."""
    code = error.fields.get(name)
    if type(code) is not int or error.key.startswith(XID_KEY):
        return False
    select = (
        "SELECT entity, time, key, fields FROM events INDEXED BY errors_by_host "
        "WHERE name IN ('xid', 'sxid') AND host = ? AND imported = ? AND time BETWEEN ? AND ? "
        "AND name = ? AND instr(fields, ?) > 0 ORDER BY time LIMIT ?"
    )
    period = error.time - XID_LAG_S, error.time + XID_LAG_S
    words = f'"{name}": {code}'
    rows = database.execute(select, host, not imported, *period, name, words, COMPARED)
    for entity, time, key, text in rows:
        other = Error(entity, time, key, orjson.loads(text))
        if key.startswith(XID_KEY) or other.fields[name] != code:
            continue
        logged, live = (error, other) if imported else (other, error)
        # A log that tells a severity which NVML could not is worth keeping.
        if logged.fields.get("fatal") in (None, live.fields.get("fatal")) and _same_device(
            database, logged, live
        ):
            if imported:
                return True
            delete = "DELETE FROM events WHERE time = ? AND entity = ? AND name = ? AND key = ?"
            database.execute(delete, time, entity, name, key)
    return False


def _same_device(database: Database, logged: Error, live: Error) -> bool:
    if logged.entity == live.entity:
        return logged.fields.get("bus_id") == live.fields.get("bus_id")
    return not _addresses(database, logged).isdisjoint(_addresses(database, live))


def _addresses(database: Database, error: Error) -> set[str]:
    found = [error.fields]
    if "bus_id" not in error.fields:
        rows = database.execute("SELECT labels FROM labels WHERE entity = ?", error.entity)
        found = [orjson.loads(text) for (text,) in rows]
    texts = (str(one.get("bus_id")) for one in found)
    return {pci_address(text) for text in texts if text.partition(".")[0].count(":") == 2}
