"""Checks job, outage and inventory records."""

import math
from typing import Any

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import EARLIEST, JOB_FIELDS, Hold, Inventory, Job, Outage
from fastcol_server.core.ingest import fields

_TIMES = ("submit", "eligible", "start", "end")


def check_job(record: Job, from_agent: bool, now: int) -> Job:
    """Fields that this release does not know are left out."""
    fields.identifier(record.id, "a job's id")
    try:
        known = {
            name: _field(name, value, now)
            for name, value in fields.scalars(record.fields, "the fields").items()
            if name in JOB_FIELDS and value not in (None, "")
        }
        if (from_agent or record.holds) and "start" not in known:
            raise BadInput("an agent must give the field 'start', as must any record with holds")
        if known.get("end", math.inf) < known.get("start", 0):
            raise BadInput(f"it ends at {known['end']}, before its start at {known['start']}")
        if type(record.holds) is not list or len(record.holds) > limits.HOLDS_IN_JOB:
            raise BadInput(f"its holds must be an array of up to {limits.HOLDS_IN_JOB}")
        if record.holds and record.hosts and not from_agent:
            raise BadInput("give either one host's holds, or the hosts with their GPUs' indexes")
        holds = [_hold(hold, now) for hold in record.holds]
        return Job(record.id, fields.moment(record.time, now), known, _hosts(record.hosts), holds)
    except BadInput as error:
        raise BadInput(f"job {record.id}: {error}") from None


def check_outage(record: Outage, now: int) -> Outage:
    fields.identifier(record.host, "the host")
    fields.text(record.state, "the state")
    fields.text(record.reason, "the reason")
    _range(record.start, record.end, now)
    return record


def check_inventory(record: Inventory) -> Inventory:
    """Its times may lie ahead, as those of a lease do."""
    fields.identifier(record.host, "the host")
    if record.cluster is not None:
        fields.text(record.cluster, "the cluster")
    for name, time in (("start", record.start), ("end", record.end)):
        if time is not None:
            fields.integer(time, f"the {name}", EARLIEST, 2**33)
    if (record.end or math.inf) <= (record.start or 0):
        raise BadInput(f"the range from {record.start} to {record.end} is empty")
    for model, count in fields.scalars(record.gpus, "the GPUs").items():
        fields.text(model, "a model")
        fields.integer(count, "a count of GPUs", 0, limits.ENTITIES_ON_HOST)
    return record


def _range(start: Any, end: Any, now: int) -> None:
    if fields.moment(start, now) > fields.moment(end, now):
        raise BadInput(f"the range from {start} to {end} ends before it starts")


def _field(name: str, value: Any, now: int) -> Any:
    if name in _TIMES:
        return fields.moment(value, now)
    if JOB_FIELDS[name] is str:
        return fields.text(value, f"'{name}'")
    if JOB_FIELDS[name] is int:
        return fields.integer(value, f"'{name}'", 0, 2**31)
    if type(value) not in (int, float) or not 0 <= value <= 2**53:
        raise BadInput(f"'{name}' must be a number from 0 up, not {fields.shown(value)}")
    return value


def _hosts(hosts: Any) -> dict[str, list[int] | None]:
    if type(hosts) is not dict or len(hosts) > limits.HOSTS_IN_JOB:
        raise BadInput(f"its hosts must be a map of up to {limits.HOSTS_IN_JOB}")
    for host, indexes in hosts.items():
        fields.identifier(host, "a host")
        if indexes is not None and (type(indexes) is not list or len(indexes) > 256):
            raise BadInput(f"the GPUs of {host} must be nil or an array of up to 256 indexes")
        for index in indexes or ():
            fields.integer(index, "a GPU's index", 0, 65_535)
    return hosts


def _hold(hold: Any, now: int) -> Hold:
    if type(hold) is not list or len(hold) < len(Hold._fields):
        raise BadInput(f"a hold must be the array [{', '.join(Hold._fields)}]")
    kind, entity, start, end, share = hold[: len(Hold._fields)]
    if kind not in ("gpu", "mig"):
        raise BadInput(f"a hold's kind must be gpu or mig, not {fields.shown(kind)}")
    fields.identifier(entity, "a hold's entity")
    _range(start, end, now)
    if type(share) not in (int, float) or not 0 < share <= 1:
        raise BadInput(f"a share must be above 0 and up to 1, not {fields.shown(share)}")
    return Hold(kind, entity, start, end, float(share))
