"""A time that has surely passed, whatever the machine's clock says."""

from fastcol_server.core.db.sql import replacing
from fastcol_server.core.db.tables import Tables

MIGRATIONS = ['CREATE TABLE steady_time ("only" $KEY, time $REAL NOT NULL)']
CATCH_UP = 2  # seconds that it may gain for each one that the server runs


class SteadyTime(Tables, name="steady_time", steps=MIGRATIONS):
    """It follows the clock, but never backward and never much faster than time can pass.

    So a clock that jumps ahead cannot expire the store, while the time that the server was
    stopped is made up little by little.
    """

    def after(self, elapsed_s: float, clock: float) -> float:
        """`elapsed_s` is monotonic time since the last `set`."""
        known: float | None = self._value("SELECT time FROM steady_time")
        return clock if known is None else max(known, min(clock, known + CATCH_UP * elapsed_s))

    def at_most(self, clock: float) -> int:
        """The time to delete by: the clock's, unless that is ahead of what has surely passed."""
        return int(min(clock, self.after(0, clock)))

    def set(self, time: float) -> None:
        self._run(replacing("steady_time", "only", "time"), 1, time)
