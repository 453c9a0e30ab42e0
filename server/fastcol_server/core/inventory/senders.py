"""What the server last heard from each sender."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastcol_server.core.db.sql import inserting, quoted
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.scope import Scope

MIGRATIONS = [
    """
    CREATE TABLE senders (
        host $TEXT, source $TEXT, last_seen $INT, batches $INT, rejected $INT, skipped $INT,
        refused $INT, last_error $TEXT, skew $INT, status $TEXT, PRIMARY KEY (host,
        source)) $CLUSTERED
    """
]
LATE_S = 3600  # stats that are further behind are taken for a clock that was set back
_SUMS = "batches, rejected, skipped, refused"
_COLUMNS = f"host, source, last_seen, {_SUMS}, last_error, skew, status"


@dataclass
class SenderStats:
    """What has happened since the last save."""

    last_seen: int = 0
    batches: int = 0
    rejected: int = 0
    skipped: int = 0
    refused: int = 0
    last_error: str | None = None
    skew: int | None = None
    status: Mapping[str, object] | None = None

    def row(self) -> tuple[object, ...]:
        *values, status = vars(self).values()
        return *values, None if status is None else json.dumps(status)


class Senders(Tables, name="senders", steps=MIGRATIONS):
    def save(self, stats: Mapping[tuple[str, str], SenderStats]) -> None:
        # A server that an agent has left may save its stats after the one that it went to.
        is_old = f"senders.last_seen - excluded.last_seen BETWEEN 1 AND {LATE_S}"
        sums = quoted(_SUMS, "{0} = senders.{0} + excluded.{0}")
        latest = quoted(
            "last_seen, last_error, skew, status",
            f"{{0}} = CASE WHEN {is_old if self._database.is_shared else '1 = 0'} "
            "THEN coalesce(senders.{0}, excluded.{0}) ELSE coalesce(excluded.{0}, senders.{0}) END",
        )
        insert = f"{inserting('senders', _COLUMNS)} ON CONFLICT (host, source)"
        rows = [(*sender, *one.row()) for sender, one in stats.items()]
        self._run_many(f"{insert} DO UPDATE SET {sums}, {latest}", rows)

    def find(self, scope: Scope) -> list[dict[str, Any]]:
        return [
            dict(zip(_COLUMNS.split(", "), (*row, json.loads(status or "{}")), strict=True))
            for *row, status in self._run("SELECT * FROM senders ORDER BY 1, 2")
            if not scope.is_private
        ]
