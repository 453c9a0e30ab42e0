"""Who decided what about maintenance and the closed loop. Entries never change or expire."""

from typing import Any

from fastcol_server.core.db.sql import inserting
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.scope import Scope

MIGRATIONS = [
    """
    CREATE TABLE audit (
        entry $KEY, time $INT, who $TEXT, what $TEXT, host $TEXT, incident $INT,
        action $INT, detail $TEXT);
    CREATE INDEX audit_by_incident ON audit (incident) WHERE incident IS NOT NULL
    """
]
LOOP = "closed loop"  # in place of a person
_COLUMNS = ("entry", "time", "who", "what", "host", "incident", "action", "detail")


class Audit(Tables, name="audit", steps=MIGRATIONS):
    def add(
        self,
        time: int,
        who: str,
        what: str,
        detail: str,
        host: str | None = None,
        incident: int | None = None,
        action: int | None = None,
    ) -> None:
        """It belongs in the transaction of what it records."""
        insert = inserting("audit", ", ".join(_COLUMNS[1:]))
        self._run(insert, time, who, what, host, incident, action, detail)

    def find(
        self, scope: Scope, start: int, end: int, most: int, incident: int | None = None
    ) -> list[dict[str, Any]]:
        """Newest first."""
        clause = "incident = ?3" if incident else "?3 = 0"
        rows = self._run(
            f"SELECT * FROM audit WHERE time >= ?1 AND time < ?2 AND {clause} "
            "ORDER BY entry DESC LIMIT ?4",
            *(start, end, incident or 0, 0 if scope.is_private else most),
        )
        return [dict(zip(_COLUMNS, row, strict=True)) for row in rows]
