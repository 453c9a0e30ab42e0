"""Simulated batches that have every record type, form of values, kind of entity and metric."""

from array import array

import msgpack

from fastcol.metrics import METRICS, Kind
from fastcol.wire._packed import pack
from fastcol.wire.frames import Body
from fastcol.wire.records import (
    JOB_FIELDS,
    Batch,
    Event,
    Hold,
    Inventory,
    Job,
    Labels,
    Links,
    Member,
    Outage,
    Rollups,
    Samples,
    Source,
    Status,
)

HOST, GPU, ROWS = "g1", "GPU-deb3f1bc-0000-4000-8000-0123456789ab", 700
ENTITIES = {
    "gpu": "GPU-every-metric",
    "mig": f"{GPU}/1/3g.40gb",
    "host": HOST,
    "nic": f"{HOST}/mlx5_0/1",
    "port": "leaf0/E1",
    "queue": "leaf0/E1/3",
}
# Shapes that take each of the codecs. Values are as stored.
COLUMNS = {
    "mem_total": [81_559] * ROWS,
    "gpu_util": [100 * (row * row % 101) for row in range(ROWS)],
    "sm_active": [80 * (row * row % 101) + row % 3 for row in range(ROWS)],
    "sm_clock": [(1980, 1755, 345)[row * row % 7 % 3] for row in range(ROWS)],
    "energy": [10**9 + 650 * row + row % 5 for row in range(ROWS)],
}
CUSTOM = [row / 7 for row in range(ROWS)]


def of_an_hour(start):
    """The bodies of all that a host, its switch and the scheduler tell of the hour."""
    optional = msgpack.packb([HOST, "push", [[200, "from a later release"]]])
    batches = _agents(start), _switch(start), *_others(start)
    return [*(batch.encode() for batch in batches), Body(optional)]


def _agents(start):
    packed = pack(array("q", [value for column in COLUMNS.values() for value in column]), ROWS)
    usage = {"cpu_s": 9.5, "cpu_throttled_s": 1, "io_stall_s": 2, "mem_peak_mib": 512.5}
    usage |= {"start": start, "end": start + ROWS, "cpus": 8, "oom_kills": 1, "used_gpus": 1}
    holds = [Hold("gpu", GPU, start, start + ROWS, 1)]
    records = [
        Labels("gpu", GPU, start, {"gpu": "0", "model": "H100", "driver": str(start)}),
        Labels("gpu", ENTITIES["gpu"], start, {"gpu": "1", "model": "H100", "note": "Å ✓"}),
        Samples("gpu", GPU, start, 1, ROWS, list(COLUMNS), packed),
        Samples("gpu", GPU, start, 1, ROWS, ["custom"], [CUSTOM]),
        Samples("gpu", GPU, start, 1, 3, ["mem_util"], bytes.fromhex("d99a0100c901")),  # varints
        Samples("gpu", GPU, start, 2, [2, 3, 1, 4], ["power"], [[25050, None, 7000, 10**9]]),
        Rollups("gpu", GPU, start, 1, 30, 1, ["temp"], [[30], [40], [60], [1500], [None]]),
        Rollups("gpu", GPU, start, 1, 3600, 1, ["mem_temp"], [[900], [5], [9], [6300], [None]]),
        *(_every_metric(kind, start) for kind in ("gpu", "mig", "host", "nic")),
        Event("gpu", GPU, start + 9, "xid", "1", {"xid": 13, "a": "é", "b": 0.5, "c": None}),
        Job(f"job-{start}", start + ROWS, usage, {}, holds),
        Links("gpu", GPU, start, "pci", [("nic", ENTITIES["nic"])]),
        Links("nic", ENTITIES["nic"], start, "lldp", [("port", ENTITIES["port"])]),
        Member(GPU, start + 5, f"world-{start}", 3, 8, ["mlx5_0/1"], f"job-{start}"),
        Status(start, {"state": "sampling"}),
    ]
    return Batch(HOST, Source.AGENT, records)


def _switch(start):
    uplink = Links("port", "leaf0/U1", start, "cabling", [("port", "spine/D0")])
    records = [_every_metric("port", start), _every_metric("queue", start), uplink]
    return Batch("leaf0", Source.SCRAPE, records)


def _others(start):
    told = {name: name for name, kind in JOB_FIELDS.items() if kind is str}
    told |= {"alias": str(start), "state": "FAILED", "attempt": 0, "gpus": 1, "nodes": 1}
    told |= {"submit": start - 60, "eligible": start - 50, "start": start, "end": start + ROWS}
    job = Job(f"job-{start}", start + ROWS, {**told, "cluster": "golden"}, {HOST: [0]})
    outage = Outage(HOST, start + ROWS, start + 900, "down", "a fan")
    yield Batch("sacct", Source.FILE, [job, outage])
    stock = Inventory("spare", "golden", start, start + 3600, {"H100": 2})
    yield Batch("inventory", Source.FILE, [stock])
    probe = {"test": "all_reduce", "ranks": 8, "hosts": 1, "bytes": 2**30, "busbw": 480.5}
    by_index = Samples("gpu", 0, start, 30, 2, ["mem_used"], [[100, 200]])
    yield Batch(HOST, Source.FILE, [by_index, Event("host", HOST, start, "nccl_test", "", probe)])
    yield Batch(HOST, Source.PUSH, [Samples("gpu", GPU, start, 5, 2, ["gpu_util"], [[1, 2]])])


def _every_metric(kind, start):
    metrics = [metric for metric in METRICS if kind in metric.entities]
    columns = [
        [min(one.id, one.high), min(one.id * (1 + (one.kind == Kind.COUNTER)), one.high)]
        for one in metrics
    ]
    return Samples(kind, ENTITIES[kind], start, 30, 2, [one.id for one in metrics], columns)
