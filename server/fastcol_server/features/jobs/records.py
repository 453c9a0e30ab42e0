"""Takes the wire's job, outage and inventory records."""

import math
from typing import Annotated, Any, TypedDict

from msgspec import Meta, Struct

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import JOB_FIELDS, Hold, Inventory, Job, Outage, Source
from fastcol_server.core.ingest.binding import Hosts as TokenHosts
from fastcol_server.core.ingest.validation import CheckedBatch, RecordHandler, wire_parser
from fastcol_server.core.util.fields import (
    GpuIndex,
    Identifier,
    Key,
    Scalars,
    Text,
    Time,
    check_choice,
    check_identifier,
    check_time,
    convert,
)
from fastcol_server.features.jobs.tables.inventory import InventoryTable
from fastcol_server.features.jobs.tables.merge import SECOND_HAND
from fastcol_server.features.jobs.tables.writer import JobWriter

_TIMES = ("submit", "eligible", "start", "end")  # `check_time` bounds them
_BOUNDED = {
    str: Text,
    int: Annotated[int, Meta(ge=0, le=2**31)],
    float: Annotated[int, Meta(ge=0, le=2**53)] | Annotated[float, Meta(ge=0, le=2**53)],
}
_FIELD_TYPES: dict[str, Any] = {
    name: int if name in _TIMES else _BOUNDED[kind] for name, kind in JOB_FIELDS.items()
}
_KnownFields = TypedDict("_KnownFields", _FIELD_TYPES, total=False)  # type: ignore[misc]
_GpuIndexes = Annotated[list[GpuIndex], Meta(max_length=256)]
Hosts = Annotated[dict[Identifier, _GpuIndexes | None], Meta(max_length=limits.HOSTS_IN_JOB)]
_GpuCount = Annotated[int, Meta(ge=0, le=limits.ENTITIES_ON_HOST)]

_parse_job = wire_parser(
    Job,
    fields=Scalars,
    hosts=Hosts,
    holds=Annotated[list[Any], Meta(max_length=limits.HOLDS_IN_JOB)],
)
_parse_hold = wire_parser(Hold, "hold", share=Annotated[float, Meta(gt=0, le=1)])
_parse_outage = wire_parser(Outage, state=Text, reason=Text)
_parse_inventory = wire_parser(
    Inventory,
    cluster=Text | None,
    start=Time | None,  # it may lie ahead, as that of a lease does
    end=Time | None,
    gpus=Annotated[dict[Key, _GpuCount], Meta(max_length=limits.LABELS_ON_ENTITY)],
)


class _Known(Struct):
    """msgspec caches what it learns of a struct, but not of a bare TypedDict."""

    fields: _KnownFields


def check_job(record: Job, from_agent: bool, now: int) -> Job:
    """Fields that this release does not know are left out."""
    check_identifier(record.id, "a job's id")
    try:
        job = _parse_job(list(record))
        given = {name: value for name, value in job.fields.items() if value not in (None, "")}
        known: Any = convert({"fields": given}, _Known).fields
        for name in _TIMES:
            if name in known:
                check_time(known[name], now)
        if (from_agent or job.holds) and "start" not in known:
            raise BadInput("an agent must give the field 'start', as must any record with holds")
        if known.get("end", math.inf) < known.get("start", 0):
            raise BadInput(f"it ends at {known['end']}, before its start at {known['start']}")
        if job.holds and job.hosts and not from_agent:
            raise BadInput("give either one host's holds, or the hosts with their GPUs' indexes")
        for host in job.hosts:
            check_identifier(host, "a host")
        holds = [_check_hold(hold, now) for hold in job.holds]
        return Job(job.id, check_time(job.time, now), known, job.hosts, holds)
    except BadInput as error:
        raise BadInput(f"job {record.id}: {error}") from None


def _check_hold(values: Any, now: int) -> Hold:
    hold = _parse_hold(values)
    check_choice(hold.kind, ("gpu", "mig"), "a hold's kind")
    check_identifier(hold.entity, "a hold's entity")
    _check_range(hold.start, hold.end, now)
    return hold


def _check_range(start: Any, end: Any, now: int) -> None:
    if check_time(start, now) > check_time(end, now):
        raise BadInput(f"the range from {start} to {end} ends before it starts")


class JobRecords(RecordHandler[Job]):
    record = Job

    def parse(self, values: list[Any], batch: CheckedBatch) -> Job:
        return check_job(Job(*values[: len(Job._fields)]), batch.source == Source.AGENT, batch.now)

    def validate(self, records: list[Job], batch: CheckedBatch) -> None:
        holds = [hold for job in records for hold in job.holds]
        batch.named += (hold[:2] for hold in holds)
        if binding := batch.binding:
            binding.uses += (hold[:4] for hold in holds)
            binding.hosts.require_nodes(host for job in records for host in job.hosts)
            for job in records:
                if batch.source != Source.AGENT and not job.holds:
                    self._check_scheduler(job, binding.hosts)

    def _check_scheduler(self, job: Job, hosts: TokenHosts) -> None:
        """The scheduler's word wins, so it could hand another host's job to another user."""
        if not job.hosts:
            raise BadInput(f"job {job.id} names no host, and the token is bound to hosts")
        if not all(map(hosts.has_node, self.catalog[JobWriter].known_hosts(job))):
            raise BadInput(f"job {job.id} is known on a host that the token is not for")

    def apply(self, records: list[Job], batch: CheckedBatch, now: int) -> None:
        entities = self.catalog.entities
        for job in records:
            holds = [(entities.id_of(h.kind, h.entity, batch.host), *h[2:]) for h in job.holds]
            for entity, start, end, _ in holds:  # a GPU that is held exists, sampled or not
                if start < end:
                    entities.cover(entity, start, end, now)
            seen_by = batch.host if batch.source == Source.AGENT else None
            if holds and not seen_by:  # a host's view too, from an exporter's labels
                seen_by, job = batch.host, job._replace(fields={**job.fields, SECOND_HAND: True})
            self.catalog[JobWriter].add(job, seen_by, holds)


class OutageRecords(RecordHandler[Outage]):
    record = Outage

    def parse(self, values: list[Any], batch: CheckedBatch) -> Outage:
        one = _parse_outage(values)
        check_identifier(one.host, "the host")
        _check_range(one.start, one.end, batch.now)
        return one

    def validate(self, records: list[Outage], batch: CheckedBatch) -> None:
        if batch.binding:
            batch.binding.hosts.require_nodes(one.host for one in records)

    def apply(self, records: list[Outage], batch: CheckedBatch, now: int) -> None:
        for outage in records:
            self.catalog[JobWriter].add_outage(outage)


class InventoryRecords(RecordHandler[Inventory]):
    record = Inventory

    def parse(self, values: list[Any], batch: CheckedBatch) -> Inventory:
        one = _parse_inventory(values)
        if (one.end or math.inf) <= (one.start or 0):
            raise BadInput(f"the range from {one.start} to {one.end} is empty")
        check_identifier(one.host, "the host")
        return one

    def validate(self, records: list[Inventory], batch: CheckedBatch) -> None:
        if batch.binding:
            batch.binding.hosts.require_nodes(one.host for one in records)
        self.catalog[InventoryTable].require_room(records)

    def apply(self, records: list[Inventory], batch: CheckedBatch, now: int) -> None:
        self.catalog[InventoryTable].add(records)
