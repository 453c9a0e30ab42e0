"""The `marks` table: how far each writer has written, and how far the leader has followed.

A writer numbers its commits and makes one at a time, so one number says how far a stage has come
for a window or an hour. Nothing that must be right rests on a clock.
"""

from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcol.metrics import WINDOW_S
from fastcol_server.core.storage.clickhouse.database import Database
from fastcol_server.core.storage.clickhouse.sql import Integers, lookup
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.interface import SPAN, Range
from fastcol_server.core.storage.spans import union

TIME_MAX = 2**32 - 2 * DAY_S
LEADER = 0  # in place of a writer. Its cell is a tier, for that one's horizon, or TERM
TERM = 0


class Stage(IntEnum):
    WRITTEN = 0
    NOTED = 1  # in the change log
    SEALED = 2


Mark = tuple[int, int, int, int, int, int]  # writer, hourly, cell, stage, serial, time
_MARK = np.dtype("<u8, u1, <u4, u1, <u8, <u4")
_NAMES = ["writer", "hourly", "cell", "written", "noted", "sealed", "time"]
Cells = NDArray[Any]  # with those fields


def put_marks(database: Database, marks: Iterable[Mark]) -> None:
    database.insert("marks", np.array(list(marks), _MARK).tobytes())


def ranges_of(cells: Cells) -> list[Range]:
    spans = np.zeros(len(cells), SPAN)
    spans["start"] = cells["cell"]
    spans["end"] = cells["cell"] + np.where(cells["hourly"], HOUR_S, WINDOW_S)
    return union(spans, 1) if len(spans) else []


class Watermarks:
    """A database at one moment. `cells` are those in a range that have yet to reach a stage."""

    def __init__(
        self, database: Database, stage: Stage = Stage.SEALED, within: Range = (0, TIME_MAX)
    ) -> None:
        self.database = database
        reached = [f"maxIf(serial, stage = {one})" for one in Stage]
        start, end = within[0] - within[0] % HOUR_S, within[1] + -within[1] % HOUR_S
        rows = database.numbers(
            ["writer", "hourly", "cell", *reached, f"maxIf(time, stage = {Stage.WRITTEN})"],
            f"FROM {database.table('marks')} "
            f"WHERE writer = {LEADER} OR cell >= {start} AND cell < {end} "
            "GROUP BY writer, hourly, cell "
            f"HAVING writer = {LEADER} OR {reached[Stage.WRITTEN]} > {reached[stage]}",
        )
        found = rows.view([(name, "<i8") for name in _NAMES]).reshape(-1)
        self.cells: Cells = found[found["writer"] != LEADER]
        self._leaders = {int(row["cell"]): row for row in found[found["writer"] == LEADER]}

    @classmethod
    def of_leader(cls, database: Database) -> "Watermarks":
        """Only its term and the horizons."""
        return cls(database, within=(0, 0))

    @property
    def term(self) -> int:
        return self.horizon(TERM)

    def horizon(self, tier: int, stage: Stage = Stage.WRITTEN) -> int:
        """A tier's rows have expired if they are kept from this time or an earlier one."""
        return int(self._leaders[tier][stage.name.lower()]) if tier in self._leaders else 0

    def unexpired(self, tier: int) -> str:
        return f"kept_from > {self.horizon(tier)}"

    @cached_property
    def periods(self) -> Integers:
        """Of each cell. A period is known by its start, plus 1 if it is a day of hourly rollups."""
        time, hourly = self.cells["cell"], self.cells["hourly"]
        periods: Integers = time - time % np.where(hourly, DAY_S, BLOCK_S) + hourly
        return periods

    def waiting(self, periods: Integers) -> str:
        """The condition for those rows of `arrivals` that are committed and not sealed."""
        inside = np.isin(self.periods, periods)
        conditions = []
        for writer in np.unique(self.cells["writer"][inside]):
            is_own = inside & (self.cells["writer"] == writer)
            own = self.cells[is_own]
            keys, places = np.unique(self.periods[is_own], return_index=True)
            last = int(own["written"].max())
            sealed = lookup("start + hourly", keys, own["sealed"][places], last)
            conditions.append(f"writer = {writer} AND serial <= {last} AND serial > {sealed}")
        return f"({' OR '.join(conditions)})"
