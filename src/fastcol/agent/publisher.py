"""The whole sending side without its socket: from the collector's records to bytes."""

import logging
import random
from collections.abc import Callable, Mapping, Sequence

from fastcol import limits
from fastcol.agent.collector import Collector
from fastcol.agent.courier import TIMEOUT_S, Courier
from fastcol.agent.outbox import Outbox
from fastcol.agent.parcel import Parcel, Rank
from fastcol.wire.records import Batch, Record, Scalar, Source, Status
from fastcol.wire.sending import Welcome

log = logging.getLogger(__name__)

RELABEL_S = 600
CLOCK_TOLERANCE_S = 5
CLOCK_BEHIND_MAX_S = 365 * 86_400


class Publisher:
    """`clock` gives epoch seconds; each `now` is monotonic."""

    def __init__(
        self,
        collector: Collector,
        outbox: Outbox,
        clock: Callable[[], float],
        jitter: random.Random,
        timeout_s: float = TIMEOUT_S,
    ) -> None:
        self.courier = Courier(collector.host.id, outbox, jitter, self._welcomed, timeout_s)
        self._collector, self._outbox, self._clock = collector, outbox, clock
        self._relabel_at = float("inf")
        self._clock_ahead_s = self._misdated = 0
        self._earliest = float("-inf")

    def publish(self, now: float, status: Mapping[str, Scalar], final: bool = False) -> None:
        """Queue all that is new, with a heartbeat. `final` closes the open windows."""
        harvest = self._collector.collect(final)
        # Stored years back, these would pass for history. The heartbeat tells that they are gone.
        notes = [note for note in harvest.notes if note.time >= self._earliest]
        rollups = [record for record in harvest.rollups if record.start >= self._earliest]
        samples = [record for record in harvest.samples if record.start >= self._earliest]
        self._misdated += len(harvest.notes) + len(harvest.rollups) + len(harvest.samples)
        self._misdated -= len(notes) + len(rollups) + len(samples)
        if notes:
            self._queue(Rank.NOTES, len(notes), notes, now)
        if now >= self._relabel_at:
            self._relabel(now)
        heartbeat = Status(int(self._clock()), {**status, **self._counts()})
        if samples:
            values = sum(
                len(record.metrics) * record.rows
                for record in samples
                if isinstance(record.rows, int)
            )
            self._queue(Rank.SAMPLES, values, [*samples, heartbeat], now)
        elif self.courier.is_welcome:
            self._queue(Rank.REPEAT, 0, [heartbeat], now)
        if rollups:
            self._queue(Rank.ROLLUPS, sum(len(record.metrics) for record in rollups), rollups, now)
        self._outbox.spill(now)

    def shelve(self, now: float) -> None:
        """At shutdown, once the connection is gone: spool whatever is unanswered."""
        self.courier.disconnected()
        self._outbox.spill(now, everything=True)

    def _counts(self) -> dict[str, int]:
        """Only those that are not zero, to keep the heartbeat small."""
        spool, losses = self._outbox.spool, self._outbox.losses
        counts = {
            "spooled_bytes": spool.bytes,
            "damaged_files": spool.damaged_files,
            "dropped_batches": losses.batches,
            "dropped_samples": losses.items[Rank.SAMPLES],
            "dropped_rollups": losses.items[Rank.ROLLUPS],
            "dropped_events": losses.items[Rank.NOTES] + self._collector.dropped_events,
            "dropped_rows": self._collector.overflowed_rows,
            "dropped_misdated": self._misdated,
            "refused_batches": self.courier.refused,
            "rejected_by_server": self.courier.rejected,
            "clock_ahead_s": self._clock_ahead_s,
        }
        return {name: count for name, count in counts.items() if count}

    def _queue(self, rank: Rank, items: int, records: Sequence[Record], now: float) -> None:
        body = Batch(self._collector.host.id, Source.AGENT, records).encode()
        self._outbox.put(Parcel(rank, items, body), now)

    def _relabel(self, now: float) -> None:
        self._relabel_at = now + RELABEL_S
        if labels := self._collector.labels():
            self._queue(Rank.REPEAT, 0, labels, now)

    def _welcomed(self, welcome: Welcome, now: float) -> None:
        self._relabel(now)
        if welcome.earliest:
            self._earliest = welcome.earliest - CLOCK_BEHIND_MAX_S
        ahead_s = 0 if welcome.server_time is None else self._clock() - welcome.server_time
        self._clock_ahead_s = round(ahead_s) if abs(ahead_s) > CLOCK_TOLERANCE_S else 0
        if self._clock_ahead_s:
            log.warning(
                "this host's clock is %d s %s the server's, which refuses times over %d s ahead",
                abs(ahead_s),
                "ahead of" if ahead_s > 0 else "behind",
                limits.FUTURE_S,
            )
