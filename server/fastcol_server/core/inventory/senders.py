"""What the server last heard from each sender."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastcol_server.core.db.database import Database
from fastcol_server.core.inventory.scope import Scope

MIGRATIONS = [
    """
    CREATE TABLE senders (
        host TEXT, source TEXT, last_seen INT, batches INT, rejected INT, skipped INT, refused INT,
        last_error TEXT, skew INT, status TEXT, PRIMARY KEY (host, source)) WITHOUT ROWID
    """
]
LATE_S = 3600  # a tally that is further behind is taken for a clock that was set back
_COLUMNS = "host source last_seen batches rejected skipped refused last_error skew status"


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


class Senders:
    def __init__(self, database: Database) -> None:
        database.migrate("senders", MIGRATIONS)
        self._database = database

    def save(self, tallies: Mapping[tuple[str, str], SenderStats]) -> None:
        # A server that an agent has left may save its tally after the one that it went to.
        is_old = f"senders.last_seen - excluded.last_seen BETWEEN 1 AND {LATE_S}"
        sums = (f"{name} = senders.{name} + excluded.{name}" for name in _COLUMNS.split()[3:7])
        latest = (
            f"{name} = CASE WHEN {is_old if self._database.is_shared else '1 = 0'} "
            f"THEN coalesce(senders.{name}, excluded.{name}) "
            f"ELSE coalesce(excluded.{name}, senders.{name}) END"
            for name in ("last_seen", "last_error", "skew", "status")
        )
        self._database.execute_many(
            "INSERT INTO senders VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
            f"ON CONFLICT (host, source) DO UPDATE SET {', '.join([*sums, *latest])}",
            [
                (
                    *sender,
                    *(t.last_seen, t.batches, t.rejected, t.skipped, t.refused, t.last_error),
                    *(t.skew, None if t.status is None else json.dumps(t.status)),
                )
                for sender, t in tallies.items()
            ],
        )

    def find(self, scope: Scope) -> list[dict[str, Any]]:
        return [
            dict(zip(_COLUMNS.split(), (*row, json.loads(status or "{}")), strict=True))
            for *row, status in self._database.execute("SELECT * FROM senders ORDER BY 1, 2")
            if not scope.is_private
        ]
