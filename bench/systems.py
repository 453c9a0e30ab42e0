"""The workload of the comparison, and how each system takes it in and is asked about it."""

import json
import time
from typing import NamedTuple

import numpy as np

from bench import agents, peers, senders
from bench import workload as w
from bench.servers import cpu_seconds, own_cpu_seconds
from fastcol.metrics import BY_NAME
from fastcol.wire.records import Rollups, Samples

HOSTS_IN_REQUEST = 8  # remote write gets hosts merged, as a forwarder would send them


class Query(NamedTuple):
    kind: str  # `fleet` for its mean in each step, `least` for ten GPUs, `gpu` for all of one's
    start: int
    end: int
    step: int
    gpu: int = 0


class Workload:
    """Hourly means up to yesterday's start, then an hour of seconds. The timed part is that
    hour's end; only the first host has the rest of it."""

    def __init__(self, gpus, seconds, days, with_nics=False):
        self.gpus, self.hosts, self.hours = gpus, gpus // w.GPUS_IN_HOST, 24 * days
        self.midnight = (int(time.time()) // w.DAY_S - 1) * w.DAY_S
        self.first, self.end = self.midnight - days * w.DAY_S, self.midnight + w.HOUR_S
        self.seconds, self.timed_from = seconds, self.end - seconds
        self.signals = agents.signals(gpus, seconds, with_nics)
        self.samples = sum(signal.values.size for signal in self.signals)
        self.early = np.array([w.readings(gpu, w.HOUR_S) for gpu in w.gpus_of(0)])[..., :-seconds]
        self.means = np.array([w.means(gpu, w.OVERVIEW, self.hours) for gpu in range(gpus)])

    def batches(self):
        """For each send interval: the signals that have rows in it, with the times and values."""
        for at in range(0, self.seconds, w.SEND_EVERY_S):
            parts = []
            for signal in self.signals:
                rows = signal.rows(at, w.SEND_EVERY_S)
                times = self.timed_from + signal.interval * np.arange(rows.start, rows.stop)
                parts += [(signal, times, signal.values[..., rows])] * bool(len(times))
            yield parts

    def answer(self, query):
        fast = self.signals[0].values
        if query.kind == "gpu":
            return np.hstack([self.early[query.gpu], fast[query.gpu]])
        if query.start >= self.timed_from:
            util = fast[:, 0, query.start - self.timed_from : query.end - self.timed_from]
            return util.mean(0).reshape(-1, query.step).mean(1)
        first, last = ((end - self.first) // w.HOUR_S for end in (query.start, query.end))
        util = self.means[:, 0, first:last]
        return util.mean(0) if query.kind == "fleet" else np.sort(util.mean(1))[:10]


class OnFastcol:
    """Each system has `fill`; `ingest`, which gives CPU-seconds by configuration; `ask`, which
    gives an answer's bytes; and `values`, which reads those as stored integers."""

    def __init__(self, server, load):
        self.server, self.load, self.wire_bytes = server, load, None

    def fill(self):
        load = self.load

        def hourly(gpu):
            values = w.packed_history(gpu, w.OVERVIEW, load.hours, w.HOUR_S)
            shape = load.first, 1, w.HOUR_S, load.hours, w.ids(w.OVERVIEW)
            return Rollups("gpu", w.uuid_of(gpu), *shape, values)

        def history():
            for host in range(load.hosts):
                yield host, w.label_batch(host, load.first)
                yield host, w.batch(host, [hourly(gpu) for gpu in w.gpus_of(host)])
            if rows := load.early.shape[2]:
                shape, early = (load.midnight, 1, rows, w.ids(w.METRICS)), enumerate(load.early)
                yield (
                    0,
                    w.batch(
                        0, [Samples("gpu", w.uuid_of(g), *shape, w.packed(t)) for g, t in early]
                    ),
                )

        senders.flood(self.server.address, load.hosts, history())
        self.server.wait_until_sealed()

    def ingest(self):
        server, load = self.server, self.load
        hosts = [list(agents.sends(h, load.timed_from, load.signals)) for h in range(load.hosts)]
        turns = zip(*hosts, strict=True)
        batches = [(h, body) for turn in turns for h, bodies in enumerate(turn) for body in bodies]
        before, main_before = cpu_seconds(server.pid), own_cpu_seconds(server.pid)
        self.wire_bytes = senders.flood(server.address, load.hosts, batches)
        server.wait_until_sealed()
        self.main_cpu_s = own_cpu_seconds(server.pid) - main_before
        return {"fastcol": cpu_seconds(server.pid) - before}

    def ask(self, query):
        asked = {"from": query.start, "to": query.end, "step": query.step, "figures": "mean"}
        asked |= {
            "fleet": {"metric": "gpu_util"},
            "least": {"metric": "gpu_util", "step": "total", "by": "uuid", "lowest": 10},
            "gpu": {"metric": w.METRICS, "where": f"uuid={w.uuid_of(query.gpu)}"},
        }[query.kind]
        return self.server.http("/api/v1/query", **asked)

    def values(self, query, answer):
        series = json.loads(answer)["series"]
        return np.squeeze([np.array(s["mean"]) * BY_NAME[s["metric"]].scale for s in series])


class OnRemoteWrite:
    def __init__(self, peer, load):
        self.server, self.load, self.wire_bytes = peer, load, None
        self._heads = {}

    def _named(self, signal, numbers, suffix=""):
        key = signal.kind, *signal.names, numbers, suffix
        if key not in self._heads:
            self._heads[key] = heads = []
            for number in numbers:
                name, labels = signal.identity(number)
                host = name if signal.kind == "host" else w.host_of(number)
                labels |= {"host": host} | ({"uuid": name} if signal.kind == "gpu" else {})
                heads += (peers.series_head(metric + suffix, labels) for metric in signal.names)
        return self._heads[key]

    def fill(self):
        load, write = self.load, self.server.write
        hours = load.first + w.HOUR_S * np.arange(load.hours)
        hourly = load.signals[0]._replace(names=w.OVERVIEW)
        for gpu, means in enumerate(load.means):
            write(
                peers.remote_write((self._named(hourly, range(gpu, gpu + 1), ":1h"), hours, means))
            )
        if rows := load.early.shape[2]:
            heads, times = (
                self._named(load.signals[0], w.gpus_of(0)),
                load.midnight + np.arange(rows),
            )
            write(peers.remote_write((heads, times, load.early.reshape(-1, rows))))

    def requests(self):
        """For each send interval, the bodies."""
        for parts in self.load.batches():
            firsts = range(0, self.load.hosts, HOSTS_IN_REQUEST)
            yield [peers.remote_write(*(self._part(h, *part) for part in parts)) for h in firsts]

    def _part(self, first_host, signal, times, values):
        numbers = signal.on(first_host, HOSTS_IN_REQUEST)
        return self._named(signal, numbers), times, values[numbers].reshape(-1, len(times))

    def ingest(self):
        peer, (first, *rest) = self.server, self.requests()
        # The first batch makes the series and their index, which a running server has long had.
        for body in first:
            peer.write(body)
        peer.compact()
        before = peer.cpu_seconds()
        for body in (body for bodies in rest for body in bodies):
            peer.write(body)
        peer.flush()
        cpu_s = (peer.cpu_seconds() - before) * (len(rest) + 1) / len(rest)
        peer.compact()
        self.wire_bytes = sum(len(body) for bodies in (first, *rest) for body in bodies)
        return {peer.name: cpu_s}

    def ask(self, query):
        kind, start, end, step, gpu = query
        if kind == "gpu":
            text = f'{{uuid="{w.uuid_of(gpu)}",__name__=~"{"|".join(w.METRICS)}"}}[{end - start}s]'
            return self.server.http("/api/v1/query", query=text, time=end - 0.5)
        if kind == "least":
            text = f"bottomk(10, avg_over_time(gpu_util:1h[{end - start}s]))"
            return self.server.http("/api/v1/query", query=text, time=end - 1)
        text = {1: "avg(gpu_util)", w.HOUR_S: "avg(gpu_util:1h)"}.get(step)
        if not text:  # each point then looks back over its step
            text, start, end = (
                f"avg(avg_over_time(gpu_util[{step}s]))",
                start + step - 0.5,
                end + step - 0.5,
            )
        return self.server.http(
            "/api/v1/query_range", query=text, start=start, end=end - step, step=step
        )

    def values(self, query, answer):
        result = json.loads(answer)["data"]["result"]
        if query.kind == "least":
            return sorted(float(series["value"][1]) for series in result)
        found = {series["metric"].get("__name__"): series["values"] for series in result}
        lines = [found[name] for name in w.METRICS] if query.kind == "gpu" else [found[None]]
        return np.squeeze([[float(value) for _, value in line] for line in lines])


class OnClickHouse:
    """A wide table for each signal, with the narrowest types, in each of two codecs.

    Its cache of results stays off: chdb gives it no room.
    """

    wire_bytes = None

    def __init__(self, peer, load):
        self.server, self.load = peer, load
        self._types = {
            id(signal): {
                n: peers.narrowest(signal.values[:, i]).dtype for i, n in enumerate(signal.names)
            }
            for signal in load.signals
        }

    def _stage(self, signal, names, times, values):
        entities = np.arange(len(values), dtype=np.uint32)
        columns = {
            "entity": entities.repeat(len(times)),
            "time": np.tile(times, len(values)).astype(np.uint32),
        }
        types = self._types[id(signal)]
        return self.server.stage(
            columns | {n: values[:, i].ravel().astype(types[n]) for i, n in enumerate(names)}
        )

    def _create(self, table, signal, names, codec, order):
        columns = [f"{name} UInt32 CODEC(Delta, LZ4)" for name in ("entity", "time")]
        types = self._types[id(signal)]
        columns += (f"{name} {peers.type_of(types[name])} CODEC({codec})" for name in names)
        self.server.sql(
            f"CREATE TABLE {table} ({', '.join(columns)}) ENGINE MergeTree ORDER BY {order}"
        )

    def fill(self):
        load, fast = self.load, self.load.signals[0]
        self._create("hourly", fast, w.OVERVIEW, "LZ4", "(time, entity)")
        hours = load.first + w.HOUR_S * np.arange(load.hours)
        self.server.insert("hourly", self._stage(fast, w.OVERVIEW, hours, load.means))
        self.server.sql("OPTIMIZE TABLE hourly FINAL")

    def ingest(self):
        peer, load, cpu_s = self.server, self.load, {}
        places = {id(signal): place for place, signal in enumerate(load.signals)}
        times = load.midnight + np.arange(load.early.shape[2])
        early = self._stage(load.signals[0], w.METRICS, times, load.early)
        timed = [
            (places[id(signal)], self._stage(signal, signal.names, times, values))
            for parts in load.batches()
            for signal, times, values in parts
        ]
        for prefix, codec in (("small", "Delta, ZSTD(3)"), ("quick", "LZ4")):
            for place, signal in enumerate(load.signals):
                self._create(f"{prefix}{place}", signal, signal.names, codec, "(entity, time)")
            peer.insert(f"{prefix}0", early)
            before = peer.cpu_seconds()
            for place, path in timed:
                peer.insert(f"{prefix}{place}", path)
            peer.wait_for_merges()
            cpu_s[f"{peer.name}, {codec}"] = peer.cpu_seconds() - before
            for place in places.values():  # its counterpart of sealing
                peer.sql(f"OPTIMIZE TABLE {prefix}{place} FINAL")
            cpu_s[f"{peer.name}, {codec}, merged"] = peer.cpu_seconds() - before
        return cpu_s

    def ask(self, query):
        kind, start, end, step, gpu = query
        table = "quick0" if start >= self.load.midnight else "hourly"
        rows = f"FROM {table} WHERE time >= {start} AND time < {end}"
        mean = f"avg(gpu_util) {rows} GROUP BY 1"
        text = {
            "fleet": f"SELECT intDiv(time, {step}), {mean} ORDER BY 1",
            "least": f"SELECT entity, {mean} ORDER BY 2 LIMIT 10",
            "gpu": f"SELECT time, {', '.join(w.METRICS)} {rows} AND entity = {gpu} ORDER BY time",
        }[kind]
        return self.server.sql(text)

    def values(self, query, answer):
        return np.squeeze(json.loads(answer)[1:])
