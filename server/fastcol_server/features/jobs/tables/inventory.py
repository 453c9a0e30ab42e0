"""The GPUs that a site says its hosts have, whether or not they report."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import orjson

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import Inventory
from fastcol_server.core.db.sql import replacing
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.util.hostnames import short_name

MIGRATIONS = [
    """
    CREATE TABLE inventory (
        host $TEXT, cluster $TEXT, start $INT, "end" $INT, gpus $TEXT NOT NULL,
        PRIMARY KEY (host, cluster, start)) $CLUSTERED
    """
]
FOR_EVER = 2**40
_ADD = replacing("inventory", "host, cluster, start", "end, gpus")


class InventoryRow(NamedTuple):
    host: str
    cluster: str | None
    model: str | None
    gpus: int
    start: int
    end: int


class InventoryTable(Tables, name="inventory", steps=MIGRATIONS):
    def require_room(self, records: Sequence[Inventory]) -> None:
        known = set(self._run("SELECT host, cluster, start FROM inventory"))
        if len(known.union(map(_key, records))) > limits.INVENTORY_ROWS:
            raise BadInput(f"the inventory is over the limit of {limits.INVENTORY_ROWS} rows")

    def add(self, records: Iterable[Inventory]) -> None:
        rows = [
            (*_key(one), one.end or FOR_EVER, orjson.dumps(one.gpus).decode()) for one in records
        ]
        self._run_many(_ADD, rows)

    def stock(self) -> list[InventoryRow]:
        """A host's later row ends its earlier one."""
        rows = self._run("SELECT * FROM inventory ORDER BY host, cluster, start")
        stock = []
        for (host, cluster), own in groupby(rows, lambda row: row[:2]):
            history = [row[2:] for row in own]
            following = [*(row[0] for row in history[1:]), FOR_EVER]
            for (start, end, gpus), until in zip(history, following, strict=True):
                stock += [
                    InventoryRow(
                        host, cluster or None, model or None, count, start, min(end, until)
                    )
                    for model, count in sorted(orjson.loads(gpus).items())
                    if count
                ]
        return stock


def _key(record: Inventory) -> tuple[str, str, int]:
    return short_name(record.host), record.cluster or "", record.start or 0
