"""Batches and their records. Each tuple's fields are in wire order, after the record's type."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from fastcol.wire.frames import Body

FIRST_OPTIONAL_TYPE = 64
ROLLUP_COLUMNS = 5  # seconds, min, max, sum, last
ROLLUP_WIDTHS = (30, 3600)

Entity = str | int  # an id, or a GPU's index on the batch's host
Values = bytes | Sequence[Sequence[float | None]]  # packed, or a list of columns
Scalar = str | int | float | bool | None


class Source(IntEnum):
    """Between equally fine sources, the lower number wins."""

    AGENT = 0
    SCRAPE = 1
    PUSH = 2
    FILE = 3


class Samples(NamedTuple):
    kind: str
    entity: Entity
    start: int
    interval: int
    rows: int | Sequence[int]  # a count, or each row's seconds (at most two intervals)
    metrics: Sequence[int | str]
    values: Values


class Rollups(NamedTuple):
    kind: str
    entity: Entity
    start: int
    interval: int  # of the samples that were rolled up
    width: int
    rows: int
    metrics: Sequence[int | str]
    values: Values


class Labels(NamedTuple):
    """All of an entity's labels from `time` on. Resend it with the same time."""

    kind: str
    entity: Entity
    time: int
    labels: Mapping[str, str]


class Event(NamedTuple):
    kind: str
    entity: Entity
    time: int
    name: str
    key: str  # tells apart events of one name in one second
    fields: Mapping[str, Scalar]


class Status(NamedTuple):
    """A sender's heartbeat."""

    time: int
    fields: Mapping[str, Scalar]


Record = Samples | Rollups | Labels | Event | Status
RECORD_TYPES: Mapping[type, int] = {Samples: 1, Rollups: 2, Labels: 3, Event: 4, Status: 64}


class Batch(NamedTuple):
    host: str
    source: Source
    records: Sequence[Record]

    def encode(self) -> Body:
        records = [(RECORD_TYPES[type(record)], *record) for record in self.records]
        return Body.of((self.host, self.source.name.lower(), records))
