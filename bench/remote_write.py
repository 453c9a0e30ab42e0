"""Remote write into fastcol and into Prometheus: the same requests, as a Prometheus sends them."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from bench import peers
from bench import workload as w
from bench.servers import Fastcol, Http, cpu_seconds
from fastcol.metrics import BY_NAME
from tests.processes import wait_for
from tests.prometheus.inputs.exporter import WRITE

SAMPLES_IN_REQUEST = 2000  # Prometheus's default
INTERVAL_S = 15
SCRAPES, QUICK_SCRAPES = 120, 40
WARM_SCRAPES = 10  # they make the series, which a running server has long had
OTHERS = ("DEV_ENC_UTIL", "DEV_DEC_UTIL", "DEV_FB_FREE", "DEV_XID_ERRORS", "PROF_GR_ENGINE_ACTIVE")
# Each with the samples that a series has in a request, and the sender's shards.
SHAPES = {
    "one sample a series": (1, 1),
    "one sample a series, 4 shards": (1, 4),
    "ten samples a series": (10, 1),
}


def _fleet(gpus, scrapes):
    """Each series' encoded labels and values, as dcgm-exporter names them. Most hosts run a job."""
    heads, rows = [], []
    for gpu in range(gpus):
        host, index = w.host_of(gpu), str(gpu % w.GPUS_IN_HOST)
        labels = {"gpu": index, "UUID": w.uuid_of(gpu), "device": f"nvidia{index}", "job": "dcgm"}
        labels |= {"modelName": "Simulated H100", "Hostname": host, "instance": f"{host}:9400"}
        if gpu // w.GPUS_IN_HOST % 8 != 7:
            labels["hpc_job"] = str(1000 + gpu // w.GPUS_IN_HOST)
        table = w.readings(gpu, scrapes)
        for name, row in zip(w.METRICS, table, strict=True):
            spelling, factor = next(iter(BY_NAME[name].dcgm.items()))
            heads.append(peers.series_head(spelling, labels))
            rows.append(row / BY_NAME[name].scale / factor)
        heads += (peers.series_head(f"DCGM_FI_{name}", labels) for name in OTHERS)
        rows += [0 * table[0], 0 * table[0], table[8] - table[7], 0 * table[0], table[9] / 1e4]
    return heads, np.array(rows, float)


def _rounds(heads, values, times, depth, shards):
    """Each round's requests. A series stays with its shard."""
    shard_of = np.array(random.Random(1).choices(range(shards), k=len(heads)))
    most = SAMPLES_IN_REQUEST // depth
    parts = [
        own[at : at + most]
        for own in (np.flatnonzero(shard_of == shard) for shard in range(shards))
        for at in range(0, len(own), most)
    ]
    parts.sort(key=lambda part: part[0])
    for at in range(0, len(times), depth):
        when = slice(at, at + depth)
        yield [
            peers.remote_write(([heads[i] for i in part], times[when], values[part, when]))
            for part in parts
        ]


def _send(port, rounds):
    """Sixteen requests are on their way at once, since fastcol answers only once it has synced."""

    def send(place, bodies):
        for body in bodies[place :: len(connections)]:
            connections[place]("/api/v1/write", body, WRITE)

    connections = [Http(port) for _ in range(16)]
    with ThreadPoolExecutor(len(connections)) as threads:
        for bodies in rounds:
            list(threads.map(send, range(len(connections)), [bodies] * len(connections)))


def run(args, folder, report):
    scrapes = QUICK_SCRAPES if args.quick else SCRAPES
    report.section(
        f"Remote write: {args.gpus:,} simulated GPUs with {len(w.METRICS) + len(OTHERS)} series "
        f"each, {scrapes} scrapes"
    )
    if advice := peers.Prometheus.missing():
        report.note(f"skipped: {advice}")
        return
    heads, values = _fleet(args.gpus, WARM_SCRAPES + scrapes)
    start = (int(time.time()) // w.DAY_S - 1) * w.DAY_S
    times = start + INTERVAL_S * np.arange(values.shape[1])
    for number, (title, (depth, shards)) in enumerate(SHAPES.items()):
        rounds = list(_rounds(heads, values, times, depth, shards))
        warm, timed = rounds[: WARM_SCRAPES // depth], rounds[WARM_SCRAPES // depth :]
        cpu_s = {}
        with Fastcol(folder / f"fastcol{number}") as server:
            _send(server.http.port, warm)
            wait_for(server.is_resting, 600)
            before = cpu_seconds(server.pid)
            _send(server.http.port, timed)
            server.wait_until_sealed()
            cpu_s["fastcol"] = cpu_seconds(server.pid) - before
            [util] = server.ask(metric="gpu_util", step="total")["series"]
            expected = values[:: len(w.METRICS) + len(OTHERS)]
            np.testing.assert_allclose(util["mean"], expected.mean())
            assert util["seconds"] == [expected.size * INTERVAL_S]
        with closing(peers.Prometheus(folder / str(number))) as peer:
            _send(peer.http.port, warm)
            before = peer.cpu_seconds()
            _send(peer.http.port, timed)
            cpu_s[peer.name] = peer.cpu_seconds() - before
        rates = {name: len(heads) * scrapes / used / 1e6 for name, used in cpu_s.items()}
        measure = f"Million samples a CPU-second, {title}"
        report.comparison(measure, rates, True, {"Prometheus": (1,)})
    report.note("fastcol's time is that of all its processes, with syncing, sealing and jobs")
