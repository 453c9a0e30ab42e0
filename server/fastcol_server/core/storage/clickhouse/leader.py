"""Terms, which keep two leaders from undoing each other's work, and the change log.

What a leader writes has a version from its term, and a later term's is greater. It marks work as
done only if its term is still the latest after the writing. A successor therefore either finds
the work done and all of it stored, or does it again and wins.
"""

import secrets
from collections.abc import Sequence

import numpy as np

from fastcol_server.core.storage.clickhouse.database import Database
from fastcol_server.core.storage.clickhouse.watermarks import (
    LEADER,
    TERM,
    Cells,
    Mark,
    Stage,
    Watermarks,
    put_marks,
    ranges_of,
)
from fastcol_server.core.storage.interface import ALL_TIME, Changes, Range

_RANDOM_BITS = 16  # so that two who claim at once get different terms
_STEP_BITS = 24
_CHANGE = np.dtype("<u8, <u4, <u4")


class Leader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.term = -1
        self._steps = 0

    def claim(self, marks: Watermarks) -> Watermarks | None:
        """Watermarks that were read within this leader's term; None if another has just claimed."""
        if marks.term != self.term or self._steps >> _STEP_BITS - 1:
            number = (marks.term >> _RANDOM_BITS) + 1
            self.term = number << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)
            self._steps = 0
            put_marks(self._database, [(LEADER, 0, TERM, Stage.WRITTEN, self.term, 0)])
            marks = Watermarks(self._database)
        return marks if marks.term == self.term else None

    def next_version(self) -> int:
        self._steps += 1
        return self.term << _STEP_BITS | self._steps

    def finish(self, changed: Sequence[Range], marks: Sequence[Mark]) -> bool:
        """Log what has changed, and then set the marks. False if the term is over."""
        version = self.next_version()
        entry = np.array([(version, *part) for part in changed], _CHANGE)
        self._database.insert("changes", entry.tobytes())
        if Watermarks.of_leader(self._database).term != self.term:
            return False
        put_marks(self._database, marks)
        return True

    def note(self, cells: Cells, more: Sequence[Mark] = ()) -> bool:
        """Hand cells to the change log, so that they may be cached."""
        cells = cells[cells["written"] > cells["noted"]]
        rows = cells[["writer", "hourly", "cell", "written"]].tolist()
        marks = [(who, hourly, cell, Stage.NOTED, last, 0) for who, hourly, cell, last in rows]
        return self.finish(ranges_of(cells), [*marks, *more])


def changes_since(database: Database, since: int) -> Changes:
    # A cell is logged before it stops being open, so in this order none slips between the two.
    still_open = ranges_of(Watermarks(database, Stage.NOTED).cells)
    source = f"FROM {database.table('changes')}"
    if since > 0:
        rows = database.numbers(["version", "since", "until"], f"{source} WHERE version >= {since}")
        if (rows[:, 0] == since).any():
            changed = {(start, end) for version, start, end in rows.tolist() if version > since}
            return Changes(int(rows[:, 0].max()), sorted(changed), still_open)
    version = int(database.column("max(version)", "changes").sum())
    return Changes(version, [] if version == since else [ALL_TIME], still_open)
