"""Remembers a sender's series, and makes each request's samples into batches, host by host."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import NamedTuple

from fastcol import limits
from fastcol.batching import batched
from fastcol.errors import BadInput, Unavailable
from fastcol.metrics import BY_NAME
from fastcol.sources.exporters import naming
from fastcol.sources.exporters.naming import Meaning, Owner, Role, Tags, host_of, meaning_of
from fastcol.wire.frames import FrameType
from fastcol.wire.records import Batch, Event, Labels, Record, Samples, Scalar, Source, Status
from fastcol_server.core.ingest.client import Send
from fastcol_server.core.ingest.pipeline import Answer
from fastcol_server.core.inventory.duplicate_xids import XIDS_AT_ONCE, exporter_key
from fastcol_server.features.prometheus.inputs._tracks import (
    Claim,
    Column,
    Device,
    SampleBuffer,
    Track,
)
from fastcol_server.features.prometheus.inputs.batches import (
    VALUES_IN_BATCH,
    Outcome,
    PendingBatch,
    values_in,
    weight_of,
)
from fastcol_server.features.prometheus.inputs.cardinality import CardinalityLimiter
from fastcol_server.features.prometheus.inputs.job_labels import JobLabelTracker

FORGET_AFTER_S = 2 * limits.INTERVAL_S
RELABEL_AFTER_S = 600  # a card that was silent so long may have been in another host
REFUSAL_SHOWN_S = 3600
OTHER_RECORDS_MAX = 4096
CLAIMS_SHARED = 16
UNTIMELY = f"its time is before 2000, or over {limits.FUTURE_S} s ahead of the server's clock"
CROWDED = "another sender has a series of that name for the host"
_UNSHARED = nullcontext()


class TrackInfo(NamedTuple):
    """What a track stands for: whose it is, and why its samples are refused, if they are."""

    host: str
    name: str
    refusal: str = ""
    role: Role | None = None
    card: "_Card | None" = None
    xid: str = ""


class _Host:
    def __init__(self, name: str) -> None:
        self.name, self.jobs = name, JobLabelTracker()
        self.cards: dict[tuple[str, object], _Card] = {}
        self.latest = self.interval = self.weight = 0
        self.known: list[Samples] = []
        self.custom: list[Samples] = []
        self.others: list[Record] = []  # labels, events and jobs that have yet to be stored
        self.refused, self.refusal, self.refused_at = 0, "", 0.0
        self.reported: object = None


class _Card:
    """An entity in one host."""

    def __init__(self, host: _Host, owner: Owner) -> None:
        self.host, self.kind, self.entity = host, owner.kind, owner.entity
        self.device = Device(owner.kind, owner.entity, self)
        self.columns: dict[str, Column] = {}
        self.claims: dict[str, Claim] = {}
        self.labels: dict[str, str] = {}
        self.labelled = self.first = self.end = 0  # `labelled` is 0 while its labels are unsent
        self.xids: dict[str, tuple[int, int]] = {}  # the time and value of each last reading

    def column(self, name: str) -> Column:
        if name not in self.columns:
            self.columns[name] = Column(self.device, name, BY_NAME.get(name))
        return self.columns[name]


class SeriesAppender:
    """One thread at a time may use it. `sender` is where series that name no host are counted."""

    def __init__(
        self,
        source: Source,
        sender: str,
        limiter: CardinalityLimiter,
        labels: Tags | None = None,
        clock: Callable[[], float] = time.time,
        has_room: Callable[[], bool] | None = None,
    ) -> None:
        self.tracks: dict[Hashable, Track] = {}
        self._source, self._sender, self._limiter = source, sender, limiter
        self._labels, self._clock = labels or {}, clock
        self._has_room = has_room or (lambda: len(self.tracks) < limits.SERIES_REMEMBERED)
        self._hosts: dict[str, _Host] = {}
        self._swept = clock()

    @property
    def cards(self) -> Iterator[tuple[str, str, object]]:
        """The host, kind and name of each entity that has had samples."""
        for host in self._hosts.values():
            yield from ((host.name, *key) for key, card in host.cards.items() if card.first)

    def begin(self, interval: int = 0) -> SampleBuffer:
        self.sweep()
        return SampleBuffer(int(self._clock()), interval)

    def sweep(self) -> None:
        """Forgets the series that have stopped, as those with a job's labels do."""
        if abs(self._clock() - self._swept) > FORGET_AFTER_S:
            self._swept = self._clock()
            self.forget_idle()

    def forget_idle(self) -> None:
        self.tracks = {key: track for key, track in self.tracks.items() if track.is_fresh}
        for track in self.tracks.values():
            track.is_fresh = False
        names = {track.info.host for track in self.tracks.values()}
        self._hosts = {name: host for name, host in self._hosts.items() if name in names}

    def track(
        self,
        key: Hashable,
        name: str,
        labels: Tags,
        default_host: str | None = None,
        context: Tags | None = None,
        unit: str = "",
        refusal: str | Callable[[Meaning], str] = "",
    ) -> Track:
        """Makes the track for a series that `tracks` lacks."""
        if not self._has_room():
            cause = f"it is over the limit of {limits.SERIES_REMEMBERED} series at a time"
            return Track(TrackInfo(self._sender, name[:80], cause))
        try:
            if refusal and isinstance(refusal, str):
                raise BadInput(refusal)
            meaning = meaning_of(name, labels, default_host, context, unit)
            if callable(refusal) and (cause := refusal(meaning)):
                raise BadInput(cause)
            track = self._track(meaning, labels.get("xid", ""))
        except naming.Echo as error:  # and no sign that its host is alive
            track = Track(TrackInfo(self._sender, name[:80], str(error)))
        except BadInput as error:
            host = host_of(name, {**(context or {}), **labels}, default_host) or self._sender
            track = Track(TrackInfo(host, name[:80], str(error)))
        self.tracks[key] = track
        return track

    def _track(self, meaning: Meaning, xid: str) -> Track:
        host, spelling, role = self._host(meaning.host), meaning.spelling, meaning.role
        card, column, claim = self._card(host, meaning.owner), None, None
        name = spelling.metric.name if spelling else meaning.name
        tells_job = role in (Role.JOB_ID, Role.JOB_UID)
        # An XID is an event, also where there is no room for its series as a custom metric.
        with suppress(naming.Refusal) if role else nullcontext():
            if not (spelling or tells_job):
                self._limiter.take(name, host.name)
            column = None if tells_job else card.column(name)
        holder = self._card(host, meaning.holder)
        if meaning.job and isinstance(holder.entity, str):
            job, fields = meaning.job
            fields = {**fields, **{k: text for k, text in self._labels.items() if k == "cluster"}}
            claim = holder.claims.get(job)
            if not claim or claim.info[2] != fields:
                if len(holder.claims) >= CLAIMS_SHARED:
                    holder.claims.clear()
                claim = Claim((host.jobs, job, fields, (holder.kind, holder.entity)))
                holder.claims[job] = claim
        info = TrackInfo(host.name, meaning.name[:80], "", role, holder if tells_job else card, xid)
        track = Track(
            info,
            column,
            factor=spelling.factor if spelling else 1,
            rank=spelling.rank if spelling else 0,
            origin=meaning.origin,
            has_blanks=meaning.has_blanks,
            has_role=role is not None,
            tells_changes=role in (Role.LAST_XID, Role.XID_COUNT),
            claim=claim,
            is_recovery=meaning.name in naming.RECOVERY_ACTIONS,
        )
        if name == "mem_used":
            track.tell_memory(1)
        elif name in naming.FREE_MEMORY and card.kind != "host":
            size = Track(info, card.column("mem_total"), rank=len(naming.SPELLINGS))
            track.tell_memory(naming.FREE_MEMORY[name], size)
        elif name in naming.RESERVED_MEMORY:
            track.tell_memory(naming.RESERVED_MEMORY[name], is_reserved=True)
        return track

    def _host(self, name: str) -> _Host:
        return self._hosts.get(name) or self._hosts.setdefault(name, _Host(name))

    def _card(self, host: _Host, owner: Owner) -> _Card:
        card = host.cards.get(owner[:2]) or host.cards.setdefault(owner[:2], _Card(host, owner))
        if (labels := {**card.labels, **owner.labels, **self._labels}) != card.labels:
            card.labels, card.labelled = labels, 0
        return card

    def finish(self, buffer: SampleBuffer, final: bool = False) -> Outcome:
        """With `final`, jobs are reported up to the last sample."""
        outcome, now = Outcome(buffer.samples, rejected=buffer.impossible), self._clock()
        records, claims, told = buffer.finish()
        touched = dict.fromkeys(self._hosts.values() if final else ())
        for device, known, custom, weight in records:
            card: _Card = device.info
            host = card.host
            touched[host] = None
            host.known += known
            host.custom += custom
            host.weight += weight
            if not 0 < card.labelled <= device.start <= card.end + RELABEL_AFTER_S:
                self._label(card, device.start)
            if device.end > card.end:
                card.end = device.end
            if device.latest > host.latest and card.kind != "host":
                host.latest, host.interval = device.latest, device.interval
        for (jobs, job, fields, subject), start, end in claims:
            jobs.see(job, fields, subject, start, end)
        for info, readings in sorted(told, key=lambda one: one[0].role == Role.JOB_UID):
            touched[info.card.host] = None
            self._interpret(info, readings)
        for counts, cause in (
            (buffer.refused, ""),
            (buffer.untimely, UNTIMELY),
            (buffer.crowded, CROWDED),
        ):
            for track, count in counts.items():
                host, why = self._host(track.info.host), cause or track.info.refusal
                touched[host] = None
                outcome.refused[why] += count
                outcome.examples.setdefault(why, track.info.name)
                host.refused += count
                host.refusal, host.refused_at = f"{track.info.name}: {why}", now
        for host in touched:
            outcome.batches += self._batches(host, now, final)
        return outcome

    def _label(self, card: _Card, start: int) -> None:
        card.host.others.append(Labels(card.kind, card.entity, start, card.labels))
        card.labelled, card.first = start, card.first or start

    def _interpret(self, info: TrackInfo, readings: list[tuple[int, int, int]]) -> None:
        card = info.card
        assert card
        if info.role in (Role.LAST_XID, Role.XID_COUNT):
            self._find_xids(card, info.xid if info.role == Role.XID_COUNT else "", readings)
        elif isinstance(card.entity, str):
            host, subject = card.host, (card.kind, card.entity)
            fields = {name: text for name, text in card.labels.items() if name == "cluster"}
            for start, end, value in readings:
                host.latest = max(host.latest, start)
                if value and info.role == Role.JOB_ID:
                    host.jobs.see(str(value), fields, subject, start, end)
                    if not card.labelled:
                        self._label(card, start)
                elif value:
                    host.jobs.name_user(subject, start, value)

    def _find_xids(self, card: _Card, counted: str, readings: list[tuple[int, int, int]]) -> None:
        """The readings are the last code, or else the recent count of the code `counted`."""
        for start, end, value in readings:
            # What is there from the first happened at some time before. Some exporters leave the
            # series out until there is an XID.
            is_late = card.first and start > card.first + 2 * (end - start)
            at, before = card.xids.get(counted, (0, 0 if is_late else value))
            if start <= at:
                continue
            card.xids[counted] = start, value
            code, count = value, int(value not in (0, before))
            if counted:
                code = int(counted) if counted.isdecimal() and len(counted) < 9 else 0
                count = min(value - before, XIDS_AT_ONCE) if code else 0
            for number in range(count):
                key = exporter_key(self._source, code, number, at or card.first)
                event = Event(card.kind, card.entity, start, "xid", key, {"xid": code})
                card.host.others.append(event)

    def status_of(self, name: str) -> dict[str, Scalar]:
        host = self._hosts.get(name)
        if not host or not host.refused:
            return {}
        is_recent = self._clock() - host.refused_at < REFUSAL_SHOWN_S
        return {"refused_samples": host.refused, "error": host.refusal if is_recent else None}

    def _batches(self, host: _Host, now: float, final: bool) -> Iterator[PendingBatch]:
        others, known, custom = host.others, host.known, host.custom
        host.others, host.known, host.custom = [], [], []
        others += host.jobs.reports(host.latest, host.interval, int(now), final)
        if self._source == Source.PUSH and (status := self.status_of(host.name)) != host.reported:
            host.reported = status
            others.append(Status(int(now), status))
        # Apart, so that a refusal of custom metrics takes nothing else with it.
        name, source, is_light = host.name, self._source, host.weight <= VALUES_IN_BATCH
        host.weight = 0
        if is_light and len(others) <= OTHER_RECORDS_MAX:
            if others or known:
                yield PendingBatch(Batch(name, source, [*others, *known]))
            if custom:
                yield PendingBatch(Batch(name, source, custom), True)
            return
        for at in range(0, len(others), OTHER_RECORDS_MAX):
            yield PendingBatch(Batch(name, source, others[at : at + OTHER_RECORDS_MAX]))
        for records in known, custom:
            for part in batched(records, weight_of, VALUES_IN_BATCH):
                yield PendingBatch(Batch(name, source, part), records is custom)

    def deliver(
        self, outcome: Outcome, send: Send, lock: AbstractContextManager[object] = _UNSHARED
    ) -> None:
        """Sends the outcome's batches to ingest, and adds its refusals. Raises Unavailable if all
        must be sent again. `lock` guards this appender, and is not held while ingest is awaited."""
        batches, cause = outcome.batches, None
        try:
            answers = send([pending.encode() for pending in batches]) if batches else []
        except Unavailable as error:
            answers = [Answer(FrameType.RETRY, {"reason": str(error)})] * len(batches)
        with lock:
            for pending, (kind, details) in zip(batches, answers, strict=True):
                if kind == FrameType.REFUSED and details:
                    self.note_refusal(pending, str(details["reason"]), outcome)
                elif kind != FrameType.STORED and details:
                    # The sender repeats its samples, but their other records arise only once.
                    cause, others = details["reason"], self._host(pending.batch.host).others
                    others += (one for one in pending.batch.records if type(one) is not Samples)
                    del others[:-OTHER_RECORDS_MAX]
        if cause:
            raise Unavailable(cause)

    def note_refusal(self, pending: PendingBatch, reason: str, outcome: Outcome) -> None:
        lost = sum(values_in(one) for one in pending.batch.records if isinstance(one, Samples))
        outcome.refused[reason] += lost
        host = self._host(pending.batch.host)
        host.refused += lost
        host.refusal, host.refused_at = reason, self._clock()
        if pending.is_custom:
            self._limiter.forget()  # the room that it took is still free
        if pending.is_custom and "custom metrics" in reason:  # another process has used up room
            self.tracks = {k: one for k, one in self.tracks.items() if one.info.host != host.name}
        for record in pending.batch.records:
            if isinstance(record, Labels) and (card := host.cards.get(record[:2])):
                card.labelled = 0
