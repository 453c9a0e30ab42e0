"""Checks a decoded batch whole, before any of it is stored."""

from collections.abc import Callable
from typing import Any

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire import records
from fastcol.wire.records import (
    Event,
    Inventory,
    Job,
    Labels,
    Links,
    Member,
    Outage,
    Source,
    Status,
)
from fastcol_server.core.ingest import fields
from fastcol_server.core.ingest._tables import Tables
from fastcol_server.features.fabric.records import check_links, check_member
from fastcol_server.features.jobs.records import check_inventory, check_job, check_outage

_SOURCES = {source.name.lower(): source for source in Source}


class CheckedBatch:
    def __init__(self, message: Any, now: int) -> None:
        """Checks who sent it. `check_records` does the rest."""
        if type(message) is not list or len(message) < 3:
            raise BadInput("a batch must be the array [host, source, records]")
        self.host = fields.identifier(message[0], "the host")
        self.source_name = message[1]
        if type(self.source_name) is not str or self.source_name not in _SOURCES:
            known = ", ".join(_SOURCES)
            raise BadInput(f"the source must be one of {known}, not {fields.shown(message[1])}")
        self.source = _SOURCES[self.source_name]
        self.tables = Tables(now)
        self.labels: list[Labels] = []
        self.events: list[Event] = []
        self.jobs: list[Job] = []
        self.outages: list[Outage] = []
        self.inventory: list[Inventory] = []
        self.links: list[Links] = []
        self.members: list[Member] = []
        self.status: Status | None = None
        self.skipped = 0  # records
        self._records = message[2]
        self._now = now

    def check_records(self) -> None:
        if type(self._records) is not list or len(self._records) > limits.RECORDS_IN_BATCH:
            raise BadInput(f"records must be an array of up to {limits.RECORDS_IN_BATCH}")
        take_table = self.tables.take
        for place, record in enumerate(self._records):
            try:
                if not take_table(record):
                    self._check(record)
            except BadInput as error:
                raise BadInput(f"record {place}: {error}") from None

    def _check(self, record: Any) -> None:
        if type(record) is not list or not record or type(record[0]) is not int:
            raise BadInput("it must be an array that starts with its type, an integer")
        known = _CHECKS.get(record[0])
        if known is None:
            if record[0] < records.FIRST_OPTIONAL_TYPE:
                raise BadInput(f"type {record[0]} is unknown and not optional: upgrade the server")
            self.skipped += 1
            return
        names, check = known
        if len(record) <= len(names) or check is None:
            raise BadInput(f"it must be the array [{record[0]}, {', '.join(names)}]")
        check(self, *record[1 : len(names) + 1])

    def _labels(self, kind: Any, entity: Any, time: Any, labels: Any) -> None:
        fields.entity(kind, entity)
        for name, value in fields.scalars(labels, "the labels").items():
            fields.text(value, f"the label '{fields.name(name, 'a label')}'")
        self.labels.append(Labels(kind, entity, fields.moment(time, self._now), labels))

    def _event(self, kind: Any, entity: Any, time: Any, name: Any, key: Any, more: Any) -> None:
        fields.entity(kind, entity)
        fields.moment(time, self._now)
        fields.name(name, "an event's name")
        fields.text(key, "an event's key", limits.NAME_CHARS)
        self.events.append(Event(kind, entity, time, name, key, fields.scalars(more, "the fields")))

    def _job(self, *values: Any) -> None:
        self.jobs.append(check_job(Job(*values), self.source == Source.AGENT, self._now))

    def _outage(self, *values: Any) -> None:
        self.outages.append(check_outage(Outage(*values), self._now))

    def _inventory(self, *values: Any) -> None:
        self.inventory.append(check_inventory(Inventory(*values)))

    def _links(self, *values: Any) -> None:
        self.links.append(check_links(Links(*values), self._now))

    def _member(self, *values: Any) -> None:
        self.members.append(check_member(Member(*values), self.host, self._now))

    def _status(self, time: Any, more: Any) -> None:
        fields.integer(time, "a status' time", 0, 2**53)
        self.status = Status(time, fields.scalars(more, "the fields"))


_CHECKS: dict[int, tuple[tuple[str, ...], Callable[..., None] | None]] = {
    records.RECORD_TYPES[record]: (record._fields, check)
    for record, check in (
        (records.Samples, None),  # `Tables` takes those that are whole
        (records.Rollups, None),
        (Labels, CheckedBatch._labels),
        (Event, CheckedBatch._event),
        (Job, CheckedBatch._job),
        (Outage, CheckedBatch._outage),
        (Inventory, CheckedBatch._inventory),
        (Links, CheckedBatch._links),
        (Member, CheckedBatch._member),
        (Status, CheckedBatch._status),
    )
}
