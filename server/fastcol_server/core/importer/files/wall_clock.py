"""Local times, with their skipped and repeated hours."""

from datetime import timedelta, tzinfo

import numpy as np

from fastcol_server.core.importer.files.numbers import Floats, Ints
from fastcol_server.core.importer.files.stamps import EPOCH, utc_offsets


class WallClock:
    """Puts local times on UTC. Row order tells the two passes through a repeated hour apart."""

    _SPAN_S = 900  # no zone changes its offset within a quarter of an hour
    _JITTER_S = 300

    def __init__(self, zone: tzinfo, starts_in_second_pass: bool) -> None:
        self._zone = zone
        self._starts_late = starts_in_second_pass
        self._direction = 0  # -1 where the newest row comes first
        self._last: dict[int, tuple[float, float]] = {}  # by series: time, and the step before it
        self._opening = True  # every row so far is in the first pass, and the log began there
        self.met_repeated_hour = False
        self.began_in_second_pass = False  # known only once the hour is over

    def to_utc(self, wall: Floats, series: Ints) -> Floats:
        """NaN for a time that the zone skips."""
        if not self._direction:
            steps = np.diff(wall)
            self._direction = -1 if (steps < 0).sum() > 2 + (steps > 0).sum() else 1
        spans, span_of = np.unique(wall // self._SPAN_S, return_inverse=True)
        starts = (EPOCH + timedelta(seconds=span * self._SPAN_S) for span in spans)
        offsets = np.array([utc_offsets(start, self._zone) for start in starts])[span_of]
        early, late = wall - offsets[:, 0], wall - offsets[:, 1]
        times: Floats = np.where(early <= late, early, np.nan)
        if (early < late).any():
            self.met_repeated_hour = True
            usual, other = (early, late)[:: self._direction]
            for row, key in enumerate(series.tolist()):
                if early[row] <= late[row]:
                    times[row] = self._choose(key, usual[row], other[row])
            return times
        self._leave_opening()
        keys, from_end = np.unique(series[::-1], return_index=True)
        for key, time in zip(keys.tolist(), times[::-1][from_end].tolist(), strict=True):
            self._last[key] = time, 0
        return times

    def _choose(self, key: int, usual: float, other: float) -> float:
        if usual == other:
            self._leave_opening()
        time = other if self._starts_late and self._opening else usual
        last, step = self._last.get(key, (time, 0))
        ahead = (time - last) * self._direction
        if usual != other and (ahead < -self._JITTER_S or (ahead == 0 and step >= 3600)):
            time, self._opening = other, False
        self._last[key] = time, abs(time - last)
        return time

    def _leave_opening(self) -> None:
        self.began_in_second_pass |= self._opening and bool(self._last)
        self._opening = False
