"""Gathers what the sources report, and makes records of it."""

import threading
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from fastcol.agent.hostname import renamed
from fastcol.agent.series import Series
from fastcol.metrics import BY_ID, Metric
from fastcol.sources._sampler import Channel
from fastcol.sources.sink import Subject
from fastcol.wire.records import Event, Job, Labels, Links, Member, Rollups, Samples, Scalar

XIDS_BETWEEN_SENDS = 256  # of each origin; `Signals` holds them, so a storm hides no other event
EVENTS_BETWEEN_SENDS = 512
NOTES_BETWEEN_SENDS = 8192


class PendingRecords(NamedTuple):
    notes: list[Labels | Event | Job | Links | Member]
    rollups: list[Rollups]
    samples: list[Samples]


class OpenWindows(NamedTuple):
    """Of one series."""

    kind: str
    entity: str
    interval: int
    metrics: Sequence[int]
    rows: bytes


class _Feed:
    """A series outlives its channel, so that a window across a detach has one rollup."""

    def __init__(self, subject: Subject, metrics: Sequence[Metric], interval: int) -> None:
        self.subject = subject
        self.series = Series(subject, metrics, interval)
        self.channel: Channel | None = None
        self.last_row = array("q")


class Collector:
    """The sources' sink. `clock` gives epoch seconds."""

    def __init__(
        self, host: str, labels: Mapping[str, str], with_samples: bool, clock: Callable[[], float]
    ) -> None:
        self.host = Subject("host", host)
        self.host_name = host  # differs from `host` where the name came later; empty until then
        self.with_samples = with_samples
        self.dropped_events = 0
        self.last_xids: dict[Subject, tuple[int, int]] = {}  # time and code
        self._site_labels, self._clock = labels, clock
        self._lock = threading.Lock()
        self._labels: dict[Subject, Labels] = {}
        self._feeds: dict[tuple[Subject, int, tuple[int, ...]], _Feed] = {}
        self._pending = PendingRecords([], [], [])
        self._events = self._pending_events = self._former_overflow = 0

    @property
    def overflowed_rows(self) -> int:
        """Rows lost because the rings were not drained in time."""
        with self._lock:
            channels = (feed.channel for feed in self._feeds.values())
            return self._former_overflow + sum(channel.dropped for channel in channels if channel)

    def track(
        self, subject: Subject, labels: Mapping[str, str], channels: Sequence[Channel]
    ) -> None:
        with self._lock:
            self._release(subject)
            self._label(Labels(*subject, int(self._clock()), {**self._site_labels, **labels}))
            for channel in channels:
                self._feed(subject, channel.metrics, channel.interval).channel = channel

    def untrack(self, subject: Subject) -> None:
        with self._lock:
            self._release(subject)

    def event(self, subject: Subject, name: str, **fields: Scalar) -> None:
        with self._lock:
            self._events += 1
            self._pending_events += 1
            event = Event(*subject, int(self._clock()), name, str(self._events), fields)
            self._add_note(event, has_room=self._pending_events <= EVENTS_BETWEEN_SENDS)

    def add(self, records: Sequence[Job | Event | Links | Member | Samples]) -> None:
        """Records that a source has made whole."""
        with self._lock:
            for record in records:
                if isinstance(record, Samples):
                    self._pending.samples.append(record)
                else:
                    self._add_note(record, has_room=len(self._pending.notes) < NOTES_BETWEEN_SENDS)

    def labels(self) -> list[Labels]:
        """The records in force, as first sent."""
        with self._lock:
            return list(self._labels.values())

    def latest(self) -> list[tuple[Subject, Channel, Sequence[int]]]:
        """Each channel's last row."""
        with self._lock:
            for feed in self._feeds.values():
                self._drain(feed)
            feeds = self._feeds.values()
            return [(f.subject, f.channel, f.last_row) for f in feeds if f.channel and f.last_row]

    def collect(self, final: bool = False) -> PendingRecords:
        """All that is new. `final` adds the open windows as they are so far."""
        now = self._clock()
        with self._lock:
            pending = self._pending
            for key, feed in list(self._feeds.items()):
                self._drain(feed)
                if not feed.series.is_empty:
                    pending.rollups.extend(feed.series.rollups(now, final))
                elif feed.channel is None and not feed.series.awaits(now):
                    del self._feeds[key]
            self._pending, self._pending_events = PendingRecords([], [], []), 0
            return pending

    def open_windows(self) -> list[OpenWindows]:
        with self._lock:
            if not self.with_samples:  # else a rollup might have seconds that no samples have
                for feed in self._feeds.values():
                    self._drain(feed)
            return [
                OpenWindows(*subject, interval, ids, rows)
                for (subject, interval, ids), feed in self._feeds.items()
                if (rows := feed.series.open_rows)
            ]

    def resume(self, windows: Sequence[OpenWindows]) -> None:
        """Call it before any source is tracked."""
        for kind, entity, interval, ids, rows in windows:
            if BY_ID.keys() >= set(ids):  # a newer release may have more metrics
                subject = Subject(kind, renamed(entity, self.host.id))
                self._feed(subject, [BY_ID[id] for id in ids], interval).series.resume(rows)

    def _feed(self, subject: Subject, metrics: Sequence[Metric], interval: int) -> _Feed:
        key = subject, interval, tuple(metric.id for metric in metrics)
        return self._feeds.setdefault(key, _Feed(subject, metrics, interval))

    def _drain(self, feed: _Feed) -> None:
        if feed.channel is None or not (rows := feed.channel.drain()):
            return
        feed.last_row = rows[-feed.channel.width :]
        labels = self._labels[feed.subject]
        earliest = min(rows[:: feed.channel.width])
        if earliest < labels.time:  # the clock has stepped back
            self._label(labels._replace(time=earliest))
        self._pending.samples.extend(feed.series.add(rows, self.with_samples))

    def _add_note(self, record: Job | Event | Links | Member, has_room: bool) -> None:
        if isinstance(record, Event) and record.name == "xid":
            code = int(record.fields["xid"] or 0)
            self.last_xids[Subject(record.kind, str(record.entity))] = record.time, code
        if has_room:
            self._pending.notes.append(record)
        else:
            self.dropped_events += 1

    def _label(self, labels: Labels) -> None:
        self._labels[Subject(labels.kind, str(labels.entity))] = labels
        self._pending.notes.append(labels)

    def _release(self, subject: Subject) -> None:
        for feed in self._feeds.values():
            if feed.subject == subject and feed.channel:
                self._drain(feed)
                self._former_overflow += feed.channel.dropped
                feed.channel = None
        self._labels.pop(subject, None)
