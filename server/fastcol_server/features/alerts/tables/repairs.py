"""The latest reboot of each host, reset of each GPU, and alert that an operator has resolved."""

from collections.abc import Iterable
from typing import NamedTuple

from fastcol_server.core.db.sql import replacing
from fastcol_server.core.db.tables import Tables

MIGRATIONS = [
    """
    CREATE TABLE repairs (
        subject $TEXT, rule $TEXT, time $INT, how $TEXT, mark $TEXT,
        PRIMARY KEY (subject, rule)) $CLUSTERED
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


class Repairs(Tables, name="repairs", steps=MIGRATIONS):
    def save(self, repairs: Iterable[Repair]) -> None:
        self._run_many(replacing("repairs", "subject, rule", "time, how, mark"), list(repairs))

    def all(self) -> list[Repair]:
        return list(map(Repair._make, self._run("SELECT * FROM repairs ORDER BY 1, 2")))

    def expire(self, before: int) -> None:
        """A host's boot stays, to tell the next one by."""
        self._run("DELETE FROM repairs WHERE rule != ? AND time < ?", EVERY_RULE, before)
