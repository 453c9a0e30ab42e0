"""Batches and their records. Each tuple's fields are in wire order, after the record's type."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from fastcol.wire._ids import shortened
from fastcol.wire.frames import Body

EARLIEST = 946_684_800  # the year 2000: any time before is a clock that was never set
FIRST_OPTIONAL_TYPE = 64
ROLLUP_COLUMNS = 5  # seconds, min, max, sum, last
ROLLUP_WIDTHS = (30, 3600)
LINK_ORIGINS = ("cabling", "lldp", "ibnetdiscover", "pci")  # where they disagree, the first wins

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


class Hold(NamedTuple):
    """A job's time on a GPU or MIG instance. Resend it with the same start as it goes on."""

    kind: str
    entity: Entity
    start: int
    end: int
    share: float  # of the device, above 0 and up to 1


class Job(NamedTuple):
    """One attempt at a job as known at `time`: by an agent for its host, or by the scheduler."""

    id: str
    time: int
    fields: Mapping[str, Scalar]  # see JOB_FIELDS
    hosts: Mapping[str, Sequence[int] | None] = {}  # each with its GPUs' indexes, if known
    holds: Sequence[Hold] = ()


class Outage(NamedTuple):
    """A host was drained or down. Resend it with the same start as it goes on."""

    host: str
    start: int
    end: int
    state: str
    reason: str


class Inventory(NamedTuple):
    """The GPUs that a host has from `start`. It replaces a record with the same start."""

    host: str
    cluster: str | None
    start: int | None  # None: always
    end: int | None  # None: until the host's next record, if any
    gpus: Mapping[str, int]  # by model, or "" where that is not known


class Links(NamedTuple):
    """All that an entity is joined to from `time` on, as `via` knows. No peers ends that."""

    kind: str
    entity: Entity
    time: int
    via: str  # one of LINK_ORIGINS
    peers: Sequence[tuple[str, Entity]]  # each with its kind


class Member(NamedTuple):
    """A GPU became a rank of a communicator, and stays so for as long as its job holds it."""

    gpu: Entity
    time: int
    communicator: str  # the same text on all its ranks
    rank: int
    ranks: int
    nics: Sequence[str]  # those that it sends or receives through
    job: str | None = None  # where the sender knows; else whichever job held the GPU


class Status(NamedTuple):
    """A sender's heartbeat."""

    time: int
    fields: Mapping[str, Scalar]


Record = Samples | Rollups | Labels | Event | Job | Outage | Inventory | Links | Member | Status
RECORD_TYPES: Mapping[type, int] = {
    Samples: 1,
    Rollups: 2,
    Labels: 3,
    Event: 4,
    Job: 5,
    Outage: 6,
    Links: 7,
    Member: 8,
    Inventory: 9,
    Status: 64,
}
_CLASSES = {number: kind for kind, number in RECORD_TYPES.items()}
_TABLE_TYPES = RECORD_TYPES[Samples], RECORD_TYPES[Rollups]

# Every field is optional, and nil is the same as absent. An integer will do for a float.
JOB_FIELDS: Mapping[str, type] = {
    "cluster": str,
    "scheduler": str,  # slurm, kubernetes, lsf, pbs, process, or a site's own
    "alias": str,  # the job's other id: Slurm's raw number, where `id` is 123_4 or 123+1
    "attempt": int,  # how often it was restarted before
    "user": str,
    "account": str,
    "partition": str,
    "name": str,
    "workflow": str,
    "state": str,  # in capitals: PENDING, RUNNING, COMPLETED, FAILED, CANCELLED, ...
    "exit_code": str,
    "submit": int,
    "eligible": int,  # when it could first have started
    "start": int,  # an agent gives when it first saw the job, the same in each report
    "end": int,  # absent while it runs
    "gpus": float,  # over all hosts; requested, if it has not started
    "model": str,  # the scheduler's name for the kind of GPU
    "nodes": int,
    "cpus": float,  # allocated: an agent gives its host's part, as for all below
    "mem_limit_mib": float,
    # From the control group, as totals since it was made:
    "cpu_s": float,
    "cpu_throttled_s": float,
    "io_stall_s": float,
    "mem_peak_mib": float,
    "oom_kills": int,
    "used_gpus": int,  # how many of its GPUs it ever had a process on
}


class Batch(NamedTuple):
    host: str
    source: Source
    records: Sequence[Record]

    def encode(self) -> Body:
        records = [[RECORD_TYPES[type(record)], *record] for record in self.records]
        for record in records:
            if record[0] in _TABLE_TYPES:
                record[2] = shortened(record[2])
        return Body.of((self.host, self.source.name.lower(), records))


def decode_trusted(body: Body) -> tuple[str, list[Any]]:
    """The host and records of a batch that this release has encoded. Nothing is validated."""
    host, _source, records = body.decode()
    return host, [_CLASSES[number](*fields) for number, *fields in records]
