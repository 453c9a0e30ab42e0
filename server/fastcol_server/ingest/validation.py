"""Checks a decoded batch whole, before any of it is stored."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import ENTITY_KINDS
from fastcol.wire import records
from fastcol.wire.records import Entity, Event, Job, Labels, Outage, Source, Status
from fastcol_server.ingest import fields
from fastcol_server.ingest.columns import Columns, check_metrics, check_values
from fastcol_server.ingest.job_checks import check_job, check_outage

_SOURCES = {source.name.lower(): source for source in Source}


class Table(NamedTuple):
    """Samples or rollups that have passed."""

    kind: str
    entity: Entity
    start: int
    end: int
    interval: int
    width: int
    rows: int
    spans: Sequence[int] | None
    columns: Columns
    values: "array[int]"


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
        self.tables: list[Table] = []
        self.labels: list[Labels] = []
        self.events: list[Event] = []
        self.jobs: list[Job] = []
        self.outages: list[Outage] = []
        self.status: Status | None = None
        self.rejected = 0  # values
        self.skipped = 0  # records
        self._records = message[2]
        self._now = now
        self._values = 0

    def check_records(self) -> None:
        if type(self._records) is not list or len(self._records) > limits.RECORDS_IN_BATCH:
            raise BadInput(f"records must be an array of up to {limits.RECORDS_IN_BATCH}")
        for place, record in enumerate(self._records):
            try:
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
        if len(record) <= len(names):
            raise BadInput(f"it must be the array [{record[0]}, {', '.join(names)}]")
        check(self, *record[1 : len(names) + 1])

    def _samples(
        self, kind: Any, entity: Any, start: Any, interval: Any, rows: Any, names: Any, values: Any
    ) -> None:
        fields.integer(interval, "the interval", 1, limits.INTERVAL_S)
        if type(rows) is list:
            spans = [fields.integer(span, "a row's seconds", 1, 2 * interval) for span in rows]
            self._table(kind, entity, start, interval, 0, len(spans), spans, names, values)
        else:
            self._table(kind, entity, start, interval, 0, rows, None, names, values)

    def _rollups(self, kind: Any, entity: Any, start: Any, interval: Any, *rest: Any) -> None:
        width, rows, names, values = rest
        fields.integer(interval, "the interval", 1, limits.INTERVAL_S)
        if type(width) is not int or width not in records.ROLLUP_WIDTHS:
            raise BadInput(f"the width must be 30 or 3600, not {fields.shown(width)}")
        if fields.moment(start, self._now) % width:
            raise BadInput(f"rollups must start at a multiple of their width, not at {start}")
        self._table(kind, entity, start, interval, width, rows, None, names, values)

    def _table(
        self,
        kind: Any,
        entity: Any,
        start: Any,
        interval: int,
        width: int,
        rows: Any,
        spans: list[int] | None,
        names: Any,
        values: Any,
    ) -> None:
        _check_entity(kind, entity)
        fields.integer(rows, "the number of rows", 1, limits.VALUES_IN_BATCH)
        length = sum(spans) if spans else rows * (width or interval)
        end = fields.moment(start, self._now) + length
        fields.moment(end - (spans[-1] if spans else width or interval), self._now)
        columns = check_metrics(kind, names)
        lanes = records.ROLLUP_COLUMNS if width else 1
        # A long sample is kept once in each ten minutes that it reaches, and counts as often.
        self._values += len(columns.ids) * (rows * lanes + (0 if width else length // 600))
        if self._values > limits.VALUES_IN_BATCH:
            raise BadInput(f"the batch is over the limit of {limits.VALUES_IN_BATCH} values")
        if length > limits.RECORD_SPAN_S:
            raise BadInput(f"it spans {length} s, and the limit is {limits.RECORD_SPAN_S} s")
        checked = check_values(values, columns, lanes, rows)
        if width:
            self.rejected += columns.ranges.clean_rollups(checked, width)
        else:
            self.rejected += columns.ranges.clean_samples(checked)
        self.tables.append(
            Table(kind, entity, start, end, interval, width, rows, spans, columns, checked)
        )

    def _labels(self, kind: Any, entity: Any, time: Any, labels: Any) -> None:
        _check_entity(kind, entity)
        for name, value in fields.scalars(labels, "the labels").items():
            fields.text(value, f"the label '{fields.name(name, 'a label')}'")
        self.labels.append(Labels(kind, entity, fields.moment(time, self._now), labels))

    def _event(self, kind: Any, entity: Any, time: Any, name: Any, key: Any, more: Any) -> None:
        _check_entity(kind, entity)
        fields.moment(time, self._now)
        fields.name(name, "an event's name")
        fields.text(key, "an event's key", limits.NAME_CHARS)
        self.events.append(Event(kind, entity, time, name, key, fields.scalars(more, "the fields")))

    def _job(self, *values: Any) -> None:
        self.jobs.append(check_job(Job(*values), self.source == Source.AGENT, self._now))

    def _outage(self, *values: Any) -> None:
        self.outages.append(check_outage(Outage(*values), self._now))

    def _status(self, time: Any, more: Any) -> None:
        fields.integer(time, "a status' time", 0, 2**53)
        self.status = Status(time, fields.scalars(more, "the fields"))


def _check_entity(kind: Any, entity: Any) -> None:
    if kind not in ENTITY_KINDS:
        known = ", ".join(ENTITY_KINDS)
        raise BadInput(f"the kind must be one of {known}, not {fields.shown(kind)}")
    if type(entity) is int and kind == "gpu":
        fields.integer(entity, "a GPU's index", 0, 65_535)
    else:
        fields.identifier(entity, "the entity")


_CHECKS: dict[int, tuple[tuple[str, ...], Callable[..., None]]] = {
    records.RECORD_TYPES[record]: (record._fields, check)
    for record, check in (
        (records.Samples, CheckedBatch._samples),
        (records.Rollups, CheckedBatch._rollups),
        (Labels, CheckedBatch._labels),
        (Event, CheckedBatch._event),
        (Job, CheckedBatch._job),
        (Outage, CheckedBatch._outage),
        (Status, CheckedBatch._status),
    )
}
