"""A steady time beside the host's clock, and what each step of that clock makes of its dates.

Steady time is in epoch seconds too, and equals the clock until that is first stepped. An era is
the time between two steps. What is dated in one waits until a server's clock agrees with the
host's, in that era or a later one, and is then dated by the clock of the era that agreed.
"""

import logging
import math
import os
import threading
from collections.abc import Callable
from typing import NamedTuple

from fastcol import limits
from fastcol.agent import saved

log = logging.getLogger(__name__)

STATE_FILE = "clock"
FORMAT = b"FCC1"
STEP_MIN_S = 2  # a leap second is no step
READ_MAX_S = 0.25
ERAS_MAX = 256


class Era(NamedTuple):
    id: int
    boot: bytes
    earliest: int  # the step came between this steady time and `begin`
    begin: int
    offset: int  # the clock less steady time
    booted: float  # the steady time of the boot
    correction: int | None = None  # the right time less steady time, once that is settled
    by_server: int | None = None  # the same by a server that disagreed, for after a reboot


class Stretch(NamedTuple):
    """Steady time in which the right time has no step."""

    begin: float
    end: float
    correction: int


class Clock:
    """Any thread may use it. `reached` is a steady time that an earlier agent saw."""

    def __init__(
        self,
        wall: Callable[[], float],
        since_boot: Callable[[], float],
        path: str | None = None,
        boot: bytes = b"",
        reached: float = 0,
    ) -> None:
        self._wall, self._since_boot, self._path, self._boot = wall, since_boot, path, boot
        self._lock = threading.RLock()
        seen, rows = (path and saved.read(path, FORMAT)) or (0, [])
        self._eras = [Era(*row) for row in rows]
        self._seen: float = max(seen, reached) if rows else 0
        if not rows or self.era.boot != boot or self.era.booted + since_boot() < seen - STEP_MIN_S:
            self._begin_boot()
        self.wall()

    @property
    def era(self) -> Era:
        return self._eras[-1]

    def wall(self) -> float:
        """The host's clock. A step is noticed here."""
        with self._lock:
            wall, up = self._read()
            era = self.era
            steady = era.booted + up
            if abs(step_s := wall - era.offset - steady) >= STEP_MIN_S:
                log.warning("this host's clock was set by %+d s", round(step_s))
                self._add(int(self._seen), int(steady) + 1, round(wall - steady), era.booted)
            self._seen = steady
            return wall

    def now(self) -> float:
        """Steady time."""
        with self._lock:
            return self.wall() - self.era.offset

    def confirm(self, era: Era) -> None:
        """A server agrees with this era's clock. That also dates all earlier unsettled eras."""
        with self._lock:
            if era.correction is None:
                self._settle(era, era.offset)
                self.save()

    def dispute(self, era: Era, ahead_s: float) -> None:
        with self._lock:
            if era == self.era and era.correction is None and era.by_server is None:
                self._eras[-1] = era._replace(by_server=round(era.offset - ahead_s))
                self.save()

    def find(self, id: int) -> Era | None:
        return next((era for era in reversed(self._eras) if era.id == id), None)

    def era_of(self, wall: float) -> Era:
        """The era in which the clock showed this, or came nearest to it; of several, the last."""
        with self._lock:
            nearest, least, end = self.era, math.inf, self._seen
            for era in reversed(self._eras):
                if (distance := max(era.earliest - (at := wall - era.offset), at - end)) <= 0:
                    return era
                if distance < least:
                    nearest, least = era, distance
                end = era.begin
            return nearest

    def steady_of(self, wall: float, is_current: bool) -> float | None:
        """A moment since the boot, or None if it is none by any clock that the host has had.

        `is_current` says that it was probably worked out from the clock as it is now.
        """
        with self._lock:
            shown_in = self.era_of(wall)
            for era in (self.era, shown_in) if is_current else (shown_in, self.era):
                steady = wall - era.offset
                if self.era.booted - STEP_MIN_S <= steady <= self._seen + STEP_MIN_S:
                    return steady
            return None

    def timelines(self) -> list[list[Stretch]]:
        """All settled time, cut where the right time jumps too far for a job to run across."""
        timelines: list[list[Stretch]] = []
        for era in self._eras:
            last = timelines[-1][-1] if timelines else None
            if era.correction is None or (last and last.correction == era.correction):
                continue
            if last:
                timelines[-1][-1] = last._replace(end=era.begin)
            if not last or abs(era.correction - last.correction) > limits.FUTURE_S:
                timelines.append([])
            timelines[-1].append(
                Stretch(era.begin if last else -math.inf, math.inf, era.correction)
            )
        return timelines

    def save(self) -> None:
        if self._path:
            with self._lock:
                saved.write(self._path, FORMAT, (self._seen, self._eras))

    def _read(self) -> tuple[float, float]:
        """Both clocks at one moment: a pause between the two would look like a step."""
        while True:
            up, wall = self._since_boot(), self._wall()
            if self._since_boot() - up < READ_MAX_S:
                return wall, up

    def _begin_boot(self) -> None:
        """Nothing measures the time across a boot, so steady time only keeps from going back."""
        wall, up = self._read()
        offset = 0
        if self._eras:
            last = self.era
            self._settle(last, last.offset if last.by_server is None else last.by_server)
            offset = min(last.offset, math.floor(wall - up - self._seen - 1))
        booted = wall - offset - up
        self._add(int(booted), int(booted), offset, booted)

    def _settle(self, last: Era, correction: int) -> None:
        for at, era in enumerate(self._eras):
            if era.correction is None:
                self._eras[at] = era._replace(correction=correction)
            if era.id == last.id:
                return

    def _add(self, earliest: int, begin: int, offset: int, booted: float) -> None:
        # Spooled batches name their era, and must not match another if this file is lost.
        era = Era(1 + int.from_bytes(os.urandom(6)), self._boot, earliest, begin, offset, booted)
        self._eras = [*self._eras[1 - ERAS_MAX :], era]
        self.save()
