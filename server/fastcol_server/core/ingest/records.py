"""The records that the core itself takes, beside samples: labels, events and heartbeats."""

from collections import Counter
from typing import Annotated, Any

from msgspec import Meta

from fastcol import limits
from fastcol.wire.records import Entity, Event, Labels, Source, Status
from fastcol_server.core.ingest.validation import CheckedBatch, RecordHandler, WireStruct
from fastcol_server.core.util.fields import (
    Key,
    Name,
    Scalars,
    Text,
    check_entity,
    check_time,
    convert,
)


class EntityRecord(WireStruct):
    """The first fields of a record on one entity at one time."""

    kind: str
    entity: Entity
    time: Any

    def checked_start(self, batch: CheckedBatch) -> tuple[str, Entity, int]:
        check_entity(self.kind, self.entity)
        return self.kind, self.entity, check_time(self.time, batch.now)


class _Labels(EntityRecord):
    labels: Annotated[dict[Name, Text], Meta(max_length=limits.LABELS_ON_ENTITY)]


class _Event(EntityRecord):
    name: Name
    key: Key
    fields: Scalars


class _Status(WireStruct):
    time: Annotated[int, Meta(ge=0, le=2**53)]
    fields: Scalars


class LabelRecords(RecordHandler[Labels]):
    record = Labels

    def parse(self, values: list[Any], batch: CheckedBatch) -> Labels:
        one = convert(values, _Labels)
        return Labels(*one.checked_start(batch), one.labels)

    def validate(self, records: list[Labels], batch: CheckedBatch) -> None:
        if binding := batch.binding:
            records[:] = (one._replace(time=binding.own_since(*one[:3])) for one in records)
        counts = Counter(one[:2] for one in records)
        batch.named += counts
        self.catalog.entities.expect(batch.host, batch.named)
        for (kind, name), count in counts.items():
            self.catalog.entities.require_room_for_labels(kind, name, batch.host, count)

    def apply(self, records: list[Labels], batch: CheckedBatch, now: int) -> None:
        entities = self.catalog.entities
        for kind, name, since, labels in records:
            entity = entities.id_of(kind, name, batch.host)
            entities.observe(entity, batch.source, since, {**labels, "host": batch.host})


class EventRecords(RecordHandler[Event]):
    record = Event

    def parse(self, values: list[Any], batch: CheckedBatch) -> Event:
        one = convert(values, _Event)
        return Event(*one.checked_start(batch), one.name, one.key, one.fields)

    def validate(self, records: list[Event], batch: CheckedBatch) -> None:
        batch.named += (one[:2] for one in records)
        if batch.binding:
            batch.binding.uses += ((*one[:3], one.time + 1) for one in records)

    def apply(self, records: list[Event], batch: CheckedBatch, now: int) -> None:
        for event in records:
            entity = self.catalog.entities.id_of(event.kind, event.entity, batch.host)
            self.catalog.events.add(entity, batch.host, *event[2:], batch.source == Source.FILE)


class StatusRecords(RecordHandler[Status]):
    """The pipeline keeps the last one with the sender's counts."""

    record = Status

    def parse(self, values: list[Any], batch: CheckedBatch) -> Status:
        one = convert(values, _Status)
        batch.status = Status(one.time, one.fields)
        return batch.status

    def validate(self, records: list[Status], batch: CheckedBatch) -> None:
        if batch.binding:
            batch.binding.hosts.require(batch.host)


CORE_HANDLERS = (LabelRecords, EventRecords, StatusRecords)
