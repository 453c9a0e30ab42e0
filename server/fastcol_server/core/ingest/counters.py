"""Corrects two habits of counters that other programs keep: a reading that dips for a moment, and
one that is refreshed less often than it is read."""

import math
from collections import deque
from typing import Generic, TypeVar

DIP_S = 300
REFRESH_MAX_S = 65
LEARNING_S = 3 * REFRESH_MAX_S  # the first readings are kept so long, to be given again corrected
RELEARN_S = 600
RISE_MIN = 4  # a smaller one may stand still only because it is rounded

Tag = TypeVar("Tag")


class Dips:
    """A counter that is back where it was at its first rise after a drop was never reset."""

    __slots__ = "_fell_at", "_fell_from", "_last"

    def __init__(self, last: float = -math.inf) -> None:
        self._last, self._fell_from, self._fell_at = last, math.inf, 0.0

    def is_rebound(self, time: float, value: float) -> bool:
        last, self._last = self._last, value
        if value < last and self._fell_from == math.inf:
            self._fell_from = last
        if value < last:
            self._fell_at = time
        if value <= last:
            return False
        fell_from, self._fell_from = self._fell_from, math.inf
        return value >= fell_from and time - self._fell_at <= DIP_S


class Refresh:
    """The seconds between refreshes of counters that change together: the busiest one shows it."""

    def __init__(self, time: float) -> None:
        self.period: float | None = None
        self._began, self._learnt_at = time, -math.inf
        self._source: object = None

    def is_known(self, time: float) -> bool:
        if self.period is None and abs(time - self._began) > LEARNING_S:
            self.period = 0
        return self.period is not None

    def note(self, source: object, period: float, gaps: int, time: float) -> None:
        """`period` is the mean of so many like gaps between one counter's changes."""
        if gaps > 1 and (
            abs(time - self._learnt_at) > RELEARN_S
            or source is self._source
            or (gaps > 2 and period < (self.period or 0))
        ):
            self.period, self._source, self._learnt_at = period, source, time


class Spread(Generic[Tag]):
    """Spreads each rise of one counter over the time since the refresh before. Readings come back
    with their tags; one that repeats the last may have to wait for the next rise. Until the period
    is known they come back as they are, and later again: the store keeps the larger."""

    def __init__(self, refresh: Refresh, teaches: bool) -> None:
        self._refresh, self._teaches = refresh, teaches
        self._unread: list[tuple[float, float, float, Tag]] = []
        self._early = 0  # of those, the ones that have been given back as they are
        self._held: deque[tuple[float, Tag]] = deque()
        self._last = self._changed_at = -math.inf
        self._period, self._gaps = 0.0, 0
        # The value at the latest refresh, when that was, and the last value given back.
        self._value = self._refreshed_at = self._given = -math.inf

    def add(self, time: float, value: float, interval: float, tag: Tag) -> list[tuple[Tag, float]]:
        if self._teaches and value != self._last:
            self._learn(time, value, interval)
        self._unread.append((time, value, interval, tag))
        if self._refresh.is_known(time):
            return self._read()
        self._early += 1
        return [(tag, value)]

    def finish(self) -> list[tuple[Tag, float]]:
        """At a gap. What the counter did after its last refresh is not known, so is left out."""
        ready = self._read() + self._cut()
        self._last = self._changed_at = self._value = -math.inf
        return ready

    def _learn(self, time: float, value: float, interval: float) -> None:
        rise, gap = value - self._last, time - self._changed_at
        self._last, self._changed_at = value, time if 0 < rise < math.inf else -math.inf
        if rise < RISE_MIN or gap > REFRESH_MAX_S:
            self._gaps = 0
            return
        self._gaps = self._gaps + 1 if abs(gap - self._period) <= 1.5 * interval else 1
        self._period += (gap - self._period) / min(self._gaps, 20)
        self._refresh.note(self, self._period, self._gaps, time)

    def _cut(self) -> list[tuple[Tag, float]]:
        is_owed = self._held and self._given != self._value
        ready = [(self._held[0][1], self._value)] if is_owed else []
        self._held.clear()
        self._refreshed_at = self._given = -math.inf
        return ready

    def _read(self) -> list[tuple[Tag, float]]:
        ready: list[tuple[Tag, float]] = []
        period, held = self._refresh.period or 0, self._held
        for place, (time, value, interval, tag) in enumerate(self._unread):
            if period <= 1.1 * interval:
                while held:
                    ready.append((held.popleft()[1], self._value))
                if place >= self._early:
                    ready.append((tag, value))
                self._value, self._given, self._refreshed_at = value, value, time
                continue
            if value < self._value or self._value == -math.inf:
                ready += self._cut()
                self._value = value
            held.append((time, tag))
            since, until = self._refreshed_at, time - period - interval
            if value > self._value:
                # It was refreshed after the last reading, and at its usual time if that fits.
                if since + period < time - 1.5 * interval:
                    since = time - period
                until = self._refreshed_at = max(time - interval, min(since + period, time))
            rate = (value - self._value) / (until - since) if value > self._value else 0
            while held and held[0][0] <= until:
                at, own = held.popleft()
                self._given = value - rate * (until - max(at, since)) if rate else value
                ready.append((own, self._given))
            self._value = value
        self._unread.clear()
        self._early = 0
        return ready
