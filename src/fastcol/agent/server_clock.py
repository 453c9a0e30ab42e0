"""Compares the host's clock with the server's."""

import logging

from fastcol import limits
from fastcol.agent.clock import Clock

log = logging.getLogger(__name__)

TOLERANCE_S = 5
APART_MAX_S = limits.FUTURE_S - 60  # short of what the server refuses
# Only a greeting tells the server's time, and it may be the server's clock that is then set.
ASK_APART_S = 60
ASK_SKEWED_S = 600


class ServerClock:
    def __init__(self, clock: Clock) -> None:
        self.ahead_s = 0  # the host's clock less the server's, where that is over the tolerance
        self.is_apart = False
        self.earliest = float("-inf")
        self._clock = clock
        self._server_offset_s = 0.0  # the server's clock less steady time
        self._uncertainty_s = 0.0  # how far the server's clock may have jumped ahead
        self._heard_at, self._heard_in = 0.0, 0
        self._compared = 0, 0.0, 0.0

    @property
    def is_stale(self) -> bool:
        if not self.ahead_s:
            return False
        wait_s = ASK_APART_S if self.is_apart else ASK_SKEWED_S
        return self._clock.now() - self._heard_at >= wait_s or self._heard_in != self._clock.era.id

    def update(self, time: float | None, earliest: float | None) -> None:
        """Takes the time in a server's answer. A server that gives none agrees with any clock."""
        time = self._clock.wall() if time is None else time
        self._heard_at, self._heard_in = self._clock.now(), self._clock.era.id
        self.earliest = min(earliest or time, time)
        self._server_offset_s, self._uncertainty_s = time - self._heard_at, time - self.earliest
        self.compare()

    def compare(self) -> None:
        """Call it after reading the clock, while the server that told its time is connected."""
        era = self._clock.era
        if self._compared == (era.id, self._server_offset_s, self._uncertainty_s):
            return
        self._compared = era.id, self._server_offset_s, self._uncertainty_s
        ahead_s = era.offset - self._server_offset_s
        # A server whose own clock may have jumped ahead vouches only for its earliest.
        is_apart = not -APART_MAX_S - self._uncertainty_s <= ahead_s <= APART_MAX_S
        if is_apart:
            self._clock.dispute(era, ahead_s)
        else:
            self._clock.confirm(era)
        before = bool(self.ahead_s), self.is_apart
        self.ahead_s, self.is_apart = round(ahead_s) * (abs(ahead_s) > TOLERANCE_S), is_apart
        if self.ahead_s and before != (True, is_apart):
            log.warning(
                "this host's clock is %d s %s the server's%s",
                abs(self.ahead_s),
                "ahead of" if ahead_s > 0 else "behind",
                "; data waits until one of them is set right" * is_apart,
            )
