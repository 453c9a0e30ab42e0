"""The whole sending side without its socket: from the collector's records to bytes."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fastcol.agent import corrections
from fastcol.agent.batch_sender import TIMEOUT_S, BatchSender
from fastcol.agent.clock import Clock, Era
from fastcol.agent.collector import Collector
from fastcol.agent.corrections import Dated
from fastcol.agent.encoded_batch import EncodedBatch, Priority
from fastcol.agent.hostname import UNNAMED
from fastcol.agent.send_queue import SendQueue
from fastcol.agent.server_clock import ServerClock
from fastcol.metrics import WINDOW_S
from fastcol.wire import records as wire
from fastcol.wire.frames import Body
from fastcol.wire.records import Batch, Job, Record, Rollups, Samples, Scalar, Source, Status
from fastcol.wire.sending import Welcome

RELABEL_S = 600
CLOCK_BEHIND_MAX_S = 365 * 86_400
SPILL_AFTER_S = 2.5
_READINGS = Samples, Rollups


class Publisher:
    """Each `now` is monotonic. A batch with no answer for `spill_after_s` goes to disk."""

    def __init__(
        self,
        collector: Collector,
        queue: SendQueue,
        clock: Clock,
        jitter: random.Random,
        timeout_s: float = TIMEOUT_S,
        spill_after_s: float = SPILL_AFTER_S,
    ) -> None:
        self.sender = BatchSender(collector.host.id, queue, jitter, self, timeout_s)
        self._collector, self._queue, self._clock = collector, queue, clock
        self._server_clock = ServerClock(clock)
        self._spill_after_s = spill_after_s
        self._relabel_at = math.inf
        self._published_at = 0.0  # by the host's clock
        self._misdated = 0

    @property
    def wants_greeting(self) -> bool:
        return self._server_clock.is_stale

    def publish(self, now: float, status: Mapping[str, Scalar], final: bool = False) -> None:
        """Queue all that is new, with a heartbeat. `final` adds the open windows."""
        pending = self._collector.collect(final)
        # The clock is read after collecting, so that every record's era is known.
        self._published_at, is_welcome = self._clock.wall(), self.sender.is_welcome
        if is_welcome:
            self._server_clock.compare()
            self._queue.is_paused = self._server_clock.is_apart
        self._enqueue(Priority.NOTES, pending.notes, now)
        if now >= self._relabel_at:
            self._relabel(now)
        # A heartbeat that waited would pass for a clock that is behind.
        beat = [Status(int(self._published_at), {**status, **self._counts()})] if is_welcome else []
        if not self._enqueue(Priority.SAMPLES, pending.samples, now, beat) and beat:
            self._queue.put(EncodedBatch(Priority.REPEAT, 0, self._encode(beat)), now)
        self._enqueue(Priority.ROLLUPS, pending.rollups, now)
        self.spill(now)

    def spill(self, now: float) -> bool:
        """Put on disk what has had no answer in time. True during an outage."""
        sender, unanswered = self.sender, self.sender.unanswered
        queued_by = now if sender.has_failed else now - self._spill_after_s
        self._queue.spill(queued_by, unanswered)
        is_late = any(item.is_queued_by(queued_by) for item in unanswered)
        return is_late or sender.has_failed or self._queue.is_paused or not sender.is_welcome

    def spool_all(self, now: float) -> None:
        """At shutdown, once the connection is gone: spool whatever is unanswered."""
        self.sender.disconnected()
        self._queue.spill(now, everything=True)

    def welcomed(self, welcome: Welcome, now: float) -> None:
        self._server_clock.update(welcome.server_time, welcome.earliest)
        self._queue.is_paused = self._server_clock.is_apart
        self._relabel(now)

    def refused_at(self, server_time: float) -> None:
        self._server_clock.update(server_time, self._server_clock.earliest)
        self._queue.is_paused = self._server_clock.is_apart

    def corrected(self, batch: EncodedBatch) -> Body | None:
        """The body to send for a batch that had to wait for its times or its host's name."""
        host, records = wire.decode_trusted(batch.body)
        records = self._correct(records, self._clock.find(batch.era), host)
        return self._encode(records, None if host == UNNAMED else host) if records else None

    def _counts(self) -> dict[str, int]:
        """Only those that are not zero, to keep the heartbeat small."""
        spool, losses = self._queue.spool, self._queue.losses
        counts = {
            "spooled_bytes": spool.bytes,
            "damaged_files": spool.damaged_files,
            "dropped_batches": losses.batches,
            "dropped_samples": losses.items[Priority.SAMPLES],
            "dropped_rollups": losses.items[Priority.ROLLUPS],
            "dropped_events": losses.items[Priority.NOTES] + self._collector.dropped_events,
            "dropped_rows": self._collector.overflowed_rows,
            "dropped_misdated": self._misdated,
            "refused_batches": self.sender.refused,
            "rejected_by_server": self.sender.rejected,
            "clock_ahead_s": self._server_clock.ahead_s,
        }
        return {name: count for name, count in counts.items() if count}

    def _enqueue(
        self, priority: Priority, records: Sequence[Dated], now: float, beat: Sequence[Status] = ()
    ) -> bool:
        """True if the heartbeat has gone with them."""
        has_beat = False
        for some, era in self._ready(records) if records else ():
            extra = () if era or has_beat or self._queue.is_paused else beat
            body = self._encode([*some, *extra], self._collector.host.id if era else None)
            self._queue.put(EncodedBatch(priority, _items(some), body, era), now)
            has_beat |= bool(extra)
        return has_beat

    def _ready(self, records: Sequence[Dated]) -> Iterator[tuple[Sequence[Dated], int]]:
        """Corrected where that can be done now, and else with the id of their era."""
        clock, collector = self._clock, self._collector
        if self._is_usual(records):
            yield records, 0
            return
        current, groups = clock.era, defaultdict[int, list[Dated]](list)
        for record in records:
            is_steady = isinstance(record, Job)
            own = current if is_steady else clock.era_of(corrections.time_of(record))
            groups[own.id].append(record)
        for id, some in groups.items():
            era = clock.find(id)
            if (era and era.correction is None) or not collector.host_name:
                yield some, id
            elif some := self._correct(some, era, collector.host.id):
                yield some, 0

    def _is_usual(self, records: Sequence[Dated]) -> bool:
        """Readings from a named host, by a clock that was right when they were taken."""
        collector, era = self._collector, self._clock.era
        if era.correction != era.offset or collector.host_name != collector.host.id:
            return False
        since, until = era.begin + era.offset, self._published_at
        return all(isinstance(one, _READINGS) and since <= one.start <= until for one in records)

    def _correct(self, records: list[Dated], era: Era | None, host: str) -> list[Dated]:
        shift_s = era.correction - era.offset if era and era.correction is not None else 0
        if shift_s % WINDOW_S and self._collector.with_samples:
            # The server makes them from the samples, in the right windows.
            records = [record for record in records if not isinstance(record, Rollups)]
        if shift_s or any(isinstance(record, Job) for record in records):
            records = list(corrections.redated(records, shift_s, self._clock.timelines()))
        if host == UNNAMED != self._collector.host_name:
            records = [corrections.named(record, self._collector.host_name) for record in records]
        # Stored years back, these would pass for history. The heartbeat tells that they are gone.
        earliest = self._server_clock.earliest - CLOCK_BEHIND_MAX_S
        kept = [record for record in records if corrections.time_of(record) >= earliest]
        self._misdated += len(records) - len(kept)
        return kept

    def _encode(self, records: Sequence[Record], host: str | None = None) -> Body:
        return Batch(host or self._collector.host_name, Source.AGENT, records).encode()

    def _relabel(self, now: float) -> None:
        if not self._queue.is_paused and self.sender.is_welcome:
            self._relabel_at = now + RELABEL_S
            self._enqueue(Priority.REPEAT, self._collector.labels(), now)


def _items(records: Iterable[Dated]) -> int:
    count = 0
    for record in records:
        if isinstance(record, _READINGS):
            rows = record.rows
            count += len(record.metrics) * (rows if isinstance(rows, int) else len(rows))
        else:
            count += 1
    return count
