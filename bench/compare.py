"""One simulated workload through fastcol and its peers: ingest, then three queries."""

import json
import statistics
import time
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np

from bench import peers, senders
from bench import workload as w
from bench.servers import Fastcol, cpu_seconds, median_ms
from fastcol.metrics import BY_NAME
from fastcol.wire.records import Rollups, Samples
from tests.processes import fastcol, wait_for

BATCH_S = 10
GPUS_IN_REQUEST = 64  # remote write gets hosts merged, as a forwarder would send them
ROUNDS = 7
WEEK_H = 7 * 24
QUERIES = {
    "trend": ("Fleet trend over the whole history, by the hour, ms", (3, 10)),
    "least": ("Ten least used GPUs over 7 days, ms", (1, 3)),
    "hour": ("One GPU's hour at 1 s, 20 metrics, ms", (1, 3)),
}


class Workload:
    """Hourly means up to yesterday's start, then an hour of seconds. The timed part is that
    hour's end; only the first host has the rest of it."""

    def __init__(self, gpus, seconds, days):
        self.gpus, self.hosts, self.hours = gpus, gpus // w.GPUS_IN_HOST, 24 * days
        self.midnight = (int(time.time()) // w.DAY_S - 1) * w.DAY_S
        self.first = self.midnight - days * w.DAY_S
        self.timed_from = w.HOUR_S - seconds
        self.early = np.array([w.readings(gpu, w.HOUR_S) for gpu in w.gpus_of(0)], np.int32)
        self.timed = np.array([w.readings(gpu, seconds) for gpu in range(gpus)], np.int32)
        self.means = np.array([w.means(gpu, w.OVERVIEW, self.hours) for gpu in range(gpus)])

    def batches(self, timed):
        """The start of each batch, and its values by GPU, metric and second."""
        if timed:
            for at in range(0, self.timed.shape[2], BATCH_S):
                yield self.midnight + self.timed_from + at, self.timed[:, :, at : at + BATCH_S]
        elif self.timed_from:
            yield self.midnight, self.early[:, :, : self.timed_from]

    def answers(self):
        util = self.means[:, 0]
        return {
            "trend": util.mean(0),
            "least": np.sort(util[:, -WEEK_H:].mean(1))[:10],
            "hour": np.hstack([self.early[0, :, : self.timed_from], self.timed[0]]),
        }


class Outcome(NamedTuple):
    cpu_s: dict  # for the timed samples, by configuration
    wire_bytes: int | None
    queries: dict  # each a function that asks, and one that turns the answer into stored values


def run(args, folder, report):
    load = Workload(args.gpus, args.seconds, args.days)
    report.section(
        f"Beside the peers: {load.gpus:,} simulated GPUs, {args.seconds} s in {BATCH_S} s batches, "
        f"{args.days} days by the hour"
    )
    outcomes = {}
    with Fastcol(folder / "fastcol") as server:
        _fill_fastcol(server, load)
    # A new server builds the history's pre-aggregates at once, and so not while ingest is timed.
    # No peer checks alert rules, so it checks none either.
    with Fastcol(folder / "fastcol", "--no-alerts") as server, ExitStack() as running:
        wait_for(server.is_resting, 600)
        outcomes["fastcol"] = _through_fastcol(server, load)
        for kind in peers.installed(report):
            peer = running.enter_context(closing(kind(folder)))
            through = _through_clickhouse if kind is peers.ClickHouse else _through_remote_write
            outcomes[peer.name] = through(peer, load)
        times = {name: _time_query(name, outcomes, load, args.runs) for name in QUERIES}

    rates, wire = {}, {}
    for system, outcome in outcomes.items():
        rates |= {name: load.timed.size / s / 1e6 for name, s in outcome.cpu_s.items()}
        if outcome.wire_bytes:
            wire[system if system == "fastcol" else "remote write"] = outcome.wire_bytes
    targets = {"VictoriaMetrics": (5, 10)} | {name: (1, 2) for name in rates if "House" in name}
    report.comparison("Million samples a CPU-second", rates, True, targets)
    per_sample = {name: size / load.timed.size for name, size in wire.items()}
    report.comparison("Bytes a sample on the wire", per_sample, targets={"best": (6, 8)})
    tier = json.loads(fastcol("verify", "--data", server.data, "--format", "json").stdout)["tiers"]
    ratio = tier["1s"]["file_bytes"] / tier["1s"]["chunk_bytes"]
    report.figure("The 1 s tier's files over its chunks' bytes", ratio, 1.15, 1.05)
    for name, (title, target) in QUERIES.items():
        first, warm = times[name]
        report.comparison(title, warm, targets={"best": target})
        report.figure("  fastcol's first answer", first["fastcol"])
    report.note("every system's answers agree with numpy's")


def _time_query(name, outcomes, load, runs):
    """Each system's first and usual time. They take turns, as a machine's speed drifts."""
    first, medians = {}, {system: [] for system in outcomes}
    for _ in range(ROUNDS):
        for system, outcome in outcomes.items():
            ask, read = outcome.queries[name]
            answer, first_ms, median = median_ms(ask, runs)
            first.setdefault(system, first_ms)
            medians[system].append(median)
            values, message = read(json.loads(answer)), f"{system} disagrees on '{name}'"
            np.testing.assert_allclose(values, load.answers()[name], 1e-9, err_msg=message)
    return first, {system: statistics.median(times) for system, times in medians.items()}


def _sample_batches(load, timed):
    for start, table in load.batches(timed):
        shape = start, 1, table.shape[2], w.ids(w.METRICS)
        for host in range(len(table) // w.GPUS_IN_HOST):
            records = [
                Samples("gpu", w.uuid_of(gpu), *shape, w.packed(table[gpu]))
                for gpu in w.gpus_of(host)
            ]
            yield host, w.batch(host, records)


def _fill_fastcol(server, load):
    def hourly(gpu):
        values = w.packed_history(gpu, w.OVERVIEW, load.hours, w.HOUR_S)
        shape = load.first, 1, w.HOUR_S, load.hours, w.ids(w.OVERVIEW)
        return Rollups("gpu", w.uuid_of(gpu), *shape, values)

    def history():
        for host in range(load.hosts):
            yield host, w.label_batch(host, load.first)
            yield host, w.batch(host, [hourly(gpu) for gpu in w.gpus_of(host)])
        yield from _sample_batches(load, timed=False)

    senders.flood(server.address, load.hosts, history())
    server.wait_until_sealed()


def _through_fastcol(server, load):
    timed = list(_sample_batches(load, timed=True))
    before = cpu_seconds(server.pid)
    wire_bytes = senders.flood(server.address, load.hosts, timed)
    server.wait_until_sealed()
    cpu_s = cpu_seconds(server.pid) - before

    def query(start, end, **parameters):
        parameters |= {"from": start, "to": end, "figures": "mean"}
        return lambda: server.http("/api/v1/query", **parameters)

    def means(answer):
        scaled = (np.array(s["mean"]) * BY_NAME[s["metric"]].scale for s in answer["series"])
        return np.squeeze(list(scaled))

    end, week = load.midnight, WEEK_H * w.HOUR_S
    asked = {
        "trend": query(load.first, end, metric="gpu_util", step="1h"),
        "least": query(end - week, end, metric="gpu_util", step="total", by="uuid", lowest=10),
        "hour": query(end, end + w.HOUR_S, metric=w.METRICS, step=1, where=f"uuid={w.uuid_of(0)}"),
    }
    return Outcome({"fastcol": cpu_s}, wire_bytes, {k: (ask, means) for k, ask in asked.items()})


def _through_remote_write(peer, load):
    def heads(names, gpus):
        labels = ({"host": w.host_of(g), "uuid": w.uuid_of(g), **w.labels_of(g)} for g in gpus)
        return [peers.series_head(name, one) for one in labels for name in names]

    def requests(timed):
        named = heads(w.METRICS, range(load.gpus))
        for start, table in load.batches(timed):
            times, rows = start + np.arange(table.shape[2]), table.reshape(-1, table.shape[2])
            for at in range(0, len(rows), most := GPUS_IN_REQUEST * len(w.METRICS)):
                some = rows[at : at + most]
                yield peers.remote_write(named[at : at + len(some)], times, some)

    hours = load.first + w.HOUR_S * np.arange(load.hours)
    for gpu, means in enumerate(load.means):
        peer.write(peers.remote_write(heads([f"{n}:1h" for n in w.OVERVIEW], [gpu]), hours, means))
    for body in requests(timed=False):
        peer.write(body)
    timed = list(requests(timed=True))
    # The first batch makes the series and their index, which a running server has long had.
    first = len(timed) * BATCH_S // load.timed.shape[2]
    for body in timed[:first]:
        peer.write(body)
    peer.compact()
    before = peer.cpu_seconds()
    for body in timed[first:]:
        peer.write(body)
    peer.flush()
    cpu_s = (peer.cpu_seconds() - before) * len(timed) / (len(timed) - first)
    peer.compact()

    def instant(query, time):
        return lambda: peer.http("/api/v1/query", query=query, time=time)

    def trend():
        steps = {"start": hours[0], "end": hours[-1], "step": w.HOUR_S}
        return peer.http("/api/v1/query_range", query="avg(gpu_util:1h)", **steps)

    def lines(answer):
        found = {s["metric"].get("__name__"): s["values"] for s in answer["data"]["result"]}
        ordered = [found[name] for name in w.METRICS if name in found] or [found[None]]
        return np.squeeze([[float(value) for _, value in line] for line in ordered])

    def points(answer):
        return sorted(float(series["value"][1]) for series in answer["data"]["result"])

    least = f"bottomk(10, avg_over_time(gpu_util:1h[{WEEK_H}h]))"
    queries = {
        "trend": (trend, lines),
        "least": (instant(least, load.midnight - 1), points),
        "hour": (instant(f'{{uuid="{w.uuid_of(0)}"}}[3600s]', load.midnight + 3599.5), lines),
    }
    return Outcome({peer.name: cpu_s}, sum(map(len, timed)), queries)


def _through_clickhouse(peer, load):
    types = {name: peers.narrowest(load.timed[:, i]).dtype for i, name in enumerate(w.METRICS)}

    def stage(names, start, step, table):
        gpus, _, rows = table.shape
        columns = {
            "gpu": np.repeat(np.arange(gpus, dtype=np.uint32), rows),
            "time": np.tile(start + step * np.arange(rows, dtype=np.uint32), gpus),
        }
        columns |= {n: table[:, i].ravel().astype(types[n]) for i, n in enumerate(names)}
        return peer.stage(columns)

    def create(table, names, codec, order):
        columns = [f"{name} UInt32 CODEC(Delta, LZ4)" for name in ("gpu", "time")]
        columns += (f"{name} {peers.type_of(types[name])} CODEC({codec})" for name in names)
        peer.sql(f"CREATE TABLE {table} ({', '.join(columns)}) ENGINE MergeTree ORDER BY {order}")

    create("hourly", w.OVERVIEW, "LZ4", "(time, gpu)")
    peer.insert("hourly", stage(w.OVERVIEW, load.first, w.HOUR_S, load.means))
    peer.sql("OPTIMIZE TABLE hourly FINAL")
    early, timed = (
        [stage(w.METRICS, start, 1, table) for start, table in load.batches(timed)]
        for timed in (False, True)
    )
    cpu_s = {}
    for table, codec in (("small", "Delta, ZSTD(3)"), ("quick", "LZ4")):
        create(table, w.METRICS, codec, "(gpu, time)")
        for path in early:
            peer.insert(table, path)
        before = peer.cpu_seconds()
        for path in timed:
            peer.insert(table, path)
        peer.wait_for_merges()
        cpu_s[f"{peer.name}, {codec}"] = peer.cpu_seconds() - before
        peer.sql(f"OPTIMIZE TABLE {table} FINAL")  # its counterpart of sealing
        cpu_s[f"{peer.name}, {codec}, merged"] = peer.cpu_seconds() - before

    week = load.midnight - WEEK_H * w.HOUR_S
    texts = {
        "trend": "SELECT time, avg(gpu_util) FROM hourly GROUP BY time ORDER BY time",
        "least": f"SELECT gpu, avg(gpu_util) AS mean FROM hourly WHERE time >= {week} "
        "GROUP BY gpu ORDER BY mean LIMIT 10",
        "hour": f"SELECT time, {', '.join(w.METRICS)} FROM quick WHERE gpu = 0 ORDER BY time",
    }
    queries = {
        name: (lambda text=text: peer.sql(text), lambda columns: np.squeeze(columns[1:]))
        for name, text in texts.items()
    }
    return Outcome(cpu_s, None, queries)
