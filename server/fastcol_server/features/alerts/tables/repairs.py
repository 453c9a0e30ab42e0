"""The latest reboot of each host, reset of each GPU, and operator's word on each alert."""

from collections.abc import Iterable
from typing import NamedTuple

from fastcol_server.core.db.database import Database, replacing

MIGRATIONS = [
    """
    CREATE TABLE repairs (
        subject TEXT, rule TEXT, time INT, how TEXT, mark TEXT,
        PRIMARY KEY (subject, rule)) WITHOUT ROWID
    """
]
EVERY_RULE = ""


class Repair(NamedTuple):
    """What was seen of the subject up to `time` is over."""

    subject: str  # as an alert's key
    rule: str
    time: int
    how: str
    mark: str = ""  # a reboot's id, or the number of the alert that an operator has resolved


class Repairs:
    """Writes belong inside a transaction."""

    def __init__(self, database: Database) -> None:
        database.migrate("repairs", MIGRATIONS)
        self._database = database

    def save(self, repairs: Iterable[Repair]) -> None:
        insert = replacing("repairs", "subject, rule", "time, how, mark")
        self._database.execute_many(insert, list(repairs))

    def all(self) -> list[Repair]:
        return list(
            map(Repair._make, self._database.execute("SELECT * FROM repairs ORDER BY 1, 2"))
        )

    def expire(self, before: int) -> None:
        """A host's boot stays, to tell the next one by."""
        delete = "DELETE FROM repairs WHERE rule != ? AND time < ?"
        self._database.execute(delete, EVERY_RULE, before)
