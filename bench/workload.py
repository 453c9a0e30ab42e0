"""The benchmarks' fleet. Its readings are simulated from a seed; none is measured."""

import random
from functools import cache
from uuid import UUID

import numpy as np

from fastcol.metrics import BY_NAME, MISSING, WINDOW_S, Kind
from fastcol.sources._nvml import FAST_METRICS, SLOW_METRICS
from fastcol.wire._packed import pack
from fastcol.wire.records import Batch, Labels, Rollups, Samples, Source, Status

GPUS_IN_HOST = 8
SEND_EVERY_S = 5
BLOCK_S, HOUR_S, DAY_S = 600, 3600, 86_400
METRICS = list(FAST_METRICS)
OVERVIEW = ["gpu_util", "sm_active", "mem_used", "power", "temp"]
HOST_METRICS = ["cpu_util", "host_mem_used", "host_mem_total", "io_pressure"]
DISTINCT_GPUS = 127  # the large fleets repeat so many GPUs' readings, to spare the sender's CPU


def ids(names):
    return [BY_NAME[name].id for name in names]


def host_of(gpu):
    return f"node{gpu // GPUS_IN_HOST + 1:05d}"


@cache
def uuid_of(gpu):
    return f"GPU-{UUID(int=random.Random(gpu).getrandbits(128))}"


def labels_of(gpu):
    host = gpu // GPUS_IN_HOST
    return {"cluster": "ab"[host % 2], "model": "Simulated H100", "gpu": str(gpu % GPUS_IN_HOST)}


def gpus_of(host):
    return range(host * GPUS_IN_HOST, (host + 1) * GPUS_IN_HOST)


def rack_of(host):
    return {"rack": f"r{host // 4}"}


def label_batch(host, since):
    rack = rack_of(host)
    records = [Labels("gpu", uuid_of(g), since, labels_of(g) | rack) for g in gpus_of(host)]
    return batch(host, records)


def batch(host, records):
    return Batch(host_of(host * GPUS_IN_HOST), Source.AGENT, records).encode()


def readings(gpu, seconds):
    """Stored integers by metric and second. One host in eight idles; the rest train, with noise
    in 13 of the 20 metrics and a pause now and then."""
    chance, host = np.random.default_rng(gpu), gpu // GPUS_IN_HOST

    def noise(size):
        return chance.normal(0, size, seconds)

    busy = host % 8 != 7
    pace = busy * (0.5 + host % 5 / 10) * (1 + noise(0.01))
    pace *= np.where((np.arange(seconds) + 17 * host) % 240 < 4, 0.05, 1)
    link = busy * (40_000 * pace + noise(300))
    values = {
        "gpu_util": np.rint(np.minimum(100, 125 * pace)),
        "mem_util": np.rint(50 * pace + busy * noise(0.6)),
        "power": 72 + 600 * pace + noise(1.5),
        "temp": 30 + busy * 30 + gpu % 7 + noise(0.3),
        "sm_clock": 345 + busy * (1635 - 15 * (noise(1) > 1.5)),
        "mem_clock": 2619,
        "throttle": 0 if busy else 1,
        "mem_used": 4 + busy * (30_000 + gpu % 40 * 1000),
        "mem_total": 81_559,
        "sm_active": 95 * pace + busy * noise(0.2),
        "sm_occupancy": 30 * pace + busy * noise(0.1),
        "tensor_active": 60 * pace + busy * noise(0.3),
        "dram_active": 40 * pace + busy * noise(0.3),
        "fp32_active": 4 * pace,
        "pcie_tx": 7 + 100 * pace + busy * noise(2),
        "pcie_rx": 20 + 500 * pace + busy * noise(8),
        "nvlink_tx": link,
        "nvlink_rx": link + busy * noise(60),
    }
    table = np.empty((len(METRICS), seconds), np.int64)
    for row, name in zip(table, METRICS, strict=True):
        row[:] = np.rint(np.maximum(0, values.get(name, 0)) * BY_NAME[name].scale)
    return table


def means(gpu, names, rows):
    """Stored integers by metric and hour, or window."""
    chance = np.random.default_rng([1, gpu])
    load = np.repeat(chance.random(rows // 12 + 1) ** (0.3 + gpu % 11 / 5), 12)[:rows]
    peaks = readings(gpu % (7 * GPUS_IN_HOST), 8).max(1)[[METRICS.index(name) for name in names]]
    return np.rint(peaks[:, None] * load * chance.uniform(0.95, 1, (len(names), rows))).astype(int)


def packed(table):
    return pack(np.ascontiguousarray(table, np.int64).ravel().data, table.shape[-1])


def packed_rollups(names, mean, low, high, width):
    lanes = np.stack([np.full_like(mean, width), low, high, mean * width, mean], axis=1)
    for lane, name in zip(lanes, names, strict=True):
        if BY_NAME[name].kind == Kind.MASK:
            lane[1:4] = 0
        if BY_NAME[name].kind != Kind.COUNTER:
            lane[4] = MISSING
    return packed(lanes)


def packed_history(gpu, names, rows, width):
    mean = means(gpu, names, rows)
    return packed_rollups(names, mean, mean // 2, mean + (mean.max(1)[:, None] - mean) // 2, width)


class Agents:
    """Default agents with no jobs or NICs, cheap enough to send live for the largest fleets:
    samples and a heartbeat each 5 s, slow metrics each 30 s, and rollups in a separate batch."""

    def __init__(self):
        self._fast, self._slow, self._host = ids(METRICS), ids(SLOW_METRICS), ids(HOST_METRICS)
        tables = [readings(gpu, BLOCK_S) for gpu in range(DISTINCT_GPUS)]
        self._samples = [
            [packed(part) for part in np.hsplit(table, BLOCK_S // SEND_EVERY_S)] for table in tables
        ]
        self._rollups = [
            [self._rollup(METRICS, part) for part in np.hsplit(table, BLOCK_S // WINDOW_S)]
            for table in tables
        ]
        host = np.array([[1210, 1340, 1190, 1275, 1302], [201_000] * 5, [2_063_000] * 5, [0] * 5])
        self._host_values = packed(host), self._rollup(HOST_METRICS, host)

    @staticmethod
    def _rollup(names, table):
        parts = (reduce(table, 1)[:, None].astype(int) for reduce in (np.mean, np.min, np.max))
        return packed_rollups(names, *parts, WINDOW_S)

    @staticmethod
    @cache
    def _slow_values(window):
        known = {"power_limit": 70_000, "mem_temp": 60 + window % 2, "energy": 15_000 * window}
        table = np.array([[known.get(name, 0)] for name in SLOW_METRICS])
        steady = np.where(np.array(SLOW_METRICS)[:, None] == "energy", 500, table)
        return packed(table), packed_rollups(SLOW_METRICS, steady, steady, steady, WINDOW_S)

    def samples(self, host, start):
        step, name = start % BLOCK_S // SEND_EVERY_S, host_of(host * GPUS_IN_HOST)
        shape = start, 1, SEND_EVERY_S
        records = [
            Samples("gpu", uuid_of(g), *shape, self._fast, self._samples[g % DISTINCT_GPUS][step])
            for g in gpus_of(host)
        ]
        if start % WINDOW_S == 0:
            slow = start, WINDOW_S, 1, self._slow, self._slow_values(start // WINDOW_S)[0]
            records += (Samples("gpu", uuid_of(gpu), *slow) for gpu in gpus_of(host))
        records.append(Samples("host", name, *shape, self._host, self._host_values[0]))
        return [*records, Status(start, {"state": "simulated", "gpus": GPUS_IN_HOST})]

    def rollups(self, host, start):
        step, name = start % BLOCK_S // WINDOW_S, host_of(host * GPUS_IN_HOST)
        shape = start, 1, WINDOW_S, 1
        slow = start, WINDOW_S, WINDOW_S, 1, self._slow, self._slow_values(start // WINDOW_S)[1]
        records = [Rollups("host", name, *shape, self._host, self._host_values[1])]
        for gpu in gpus_of(host):
            values = self._rollups[gpu % DISTINCT_GPUS][step]
            records.append(Rollups("gpu", uuid_of(gpu), *shape, self._fast, values))
            records.append(Rollups("gpu", uuid_of(gpu), *slow))
        return records

    def batches(self, host, start):
        """Those that leave when the 5 s from `start` are over."""
        yield batch(host, self.samples(host, start))
        if (start + SEND_EVERY_S) % WINDOW_S == 0:
            yield batch(host, self.rollups(host, start - start % WINDOW_S))
