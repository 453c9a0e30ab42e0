"""The records that the core itself takes, beside samples: labels, events and heartbeats."""

from collections import Counter
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from fastcol import limits
from fastcol.wire.records import Event, Labels, Links, Source, Status
from fastcol_server.core.ingest.validation import CheckedBatch, RecordHandler, wire_parser
from fastcol_server.core.util import fields
from fastcol_server.core.util.fields import Key, Name, Scalars, Text

_parse_labels = wire_parser(
    Labels, labels=Annotated[dict[Name, Text], Meta(max_length=limits.LABELS_ON_ENTITY)]
)
_parse_event = wire_parser(Event, name=Name, key=Key, fields=Scalars)
_parse_status = wire_parser(Status, time=Annotated[int, Meta(ge=0, le=2**53)], fields=Scalars)

OnEntity = TypeVar("OnEntity", Labels, Event, Links)


def check_entity_and_time(record: OnEntity, now: int) -> OnEntity:
    fields.check_entity(record.kind, record.entity)
    fields.check_time(record.time, now)
    return record


class LabelRecords(RecordHandler[Labels]):
    record = Labels

    def parse(self, values: list[Any], batch: CheckedBatch) -> Labels:
        return check_entity_and_time(_parse_labels(values), batch.now)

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
        return check_entity_and_time(_parse_event(values), batch.now)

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
        batch.status = _parse_status(values)
        return batch.status

    def validate(self, records: list[Status], batch: CheckedBatch) -> None:
        if batch.binding:
            batch.binding.hosts.require(batch.host)


CORE_HANDLERS = (LabelRecords, EventRecords, StatusRecords)
