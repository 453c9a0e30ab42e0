"""The dashboard's queries while agents send, catching up after an outage, and disk a day."""

import threading
import time
from contextlib import ExitStack, closing
from functools import cache

from bench import senders
from bench import workload as w
from bench.servers import Fastcol, cpu_seconds, file_bytes, forget_pages, percentile
from fastcol.metrics import WINDOW_S
from fastcol.wire.records import Rollups, Samples
from fastcol_server.core.storage.embedded.head import GRACE_S
from tests.processes import wait_for

HEAT_MAP = "cluster,rack,host,gpu,uuid"
HOSTS = "host,cluster,rack,model"
QUERY_MS_MAX = 100


def run(args, folder, report):
    gpus, hosts, agents = args.dashboard_gpus, args.dashboard_gpus // w.GPUS_IN_HOST, w.Agents()
    report.section(
        f"The dashboard at {gpus:,} simulated GPUs: {args.days} days by the hour, "
        f"{args.window_hours} h at 30 s, {args.outage} s at 1 s"
    )
    now = (int(time.time()) - GRACE_S) // w.BLOCK_S * w.BLOCK_S  # all before it can be sealed
    outage = now - args.outage
    windows = outage - outage % w.HOUR_S - args.window_hours * w.HOUR_S
    first = windows - args.days * w.DAY_S
    with Fastcol(folder) as server:
        senders.flood(server.address, hosts, ((h, w.label_batch(h, first)) for h in range(hosts)))
        senders.flood(server.address, hosts, _history(hosts, first, windows, w.HOUR_S))
        senders.flood(server.address, hosts, _history(hosts, windows, outage, WINDOW_S))
        server.wait_until_sealed()
        before = {tier: file_bytes(folder / tier, "*.mdb") for tier in ("1s", "30s", "1h")}
        report.figure("Disk a day in the 1h tier, kB a GPU", before["1h"] / args.days / gpus / 1e3)

        began, cpu_s = time.monotonic(), cpu_seconds(server.pid)
        senders.flood(server.address, hosts, _backlog(agents, hosts, outage, now))
        report.figure(
            "The outage's backlog, sent flat out, is stored in s", time.monotonic() - began
        )
        server.wait_until_sealed()
        report.figure("  and sealed, in all CPU-seconds", cpu_seconds(server.pid) - cpu_s)
        for tier in ("1s", "30s"):
            daily = (file_bytes(folder / tier, "*.mdb") - before[tier]) * w.DAY_S / args.outage
            report.figure(f"Disk a day in the {tier} tier, kB a GPU", daily / gpus / 1e3)

    for path in folder.glob("cache.db*"):
        path.unlink()
    forget_pages(folder)
    # No store is this small, so each round of expiry removes the past days' seconds.
    with Fastcol(folder, "--max-size", "1") as server, ExitStack() as stack:
        report.figure("Start after a clean stop, s", server.start_s)
        # Only now, since a stop seals the open block, which a running server would hold in memory.
        senders.flood(server.address, hosts, _backlog(agents, hosts, now, int(time.time())))
        live = stack.enter_context(closing(senders.Live(server.address, agents, hosts)))
        _time_queries(server, args, report)
        live.take_waits()
        _strain(server, hosts, first, now - 2 * w.DAY_S)
        waits = 1000 * percentile(live.take_waits(), 0.99)
        report.figure("Acknowledgement p99 in sealing, expiry and a heavy query, ms", waits, 250)


def _history(hosts, start, end, width):
    rows = (end - start) // width
    values = cache(lambda gpu: w.packed_history(gpu, w.METRICS, rows, width))
    for host in range(hosts if rows else 0):
        shape = start, 1, width, rows, w.ids(w.METRICS)
        records = [
            Rollups("gpu", w.uuid_of(gpu), *shape, values(gpu % w.DISTINCT_GPUS))
            for gpu in w.gpus_of(host)
        ]
        yield host, w.batch(host, records)


def _backlog(agents, hosts, start, end):
    for at in range(start, end, w.SEND_EVERY_S):
        for host in range(hosts):
            yield from ((host, body) for body in agents.batches(host, at))


def _queries(days):
    """What the pages ask, as the name and parameters for a time."""
    host, gpu = f"host={w.host_of(8)}", f"uuid={w.uuid_of(8)}"

    def series(seconds, **more):
        return lambda now: ("query", {"from": now - seconds, "to": now, "points": 400, **more})

    def totals(seconds, grain, **more):
        def ask(now):
            start = (now - seconds) // grain * grain
            return "query", {"from": start, "to": now, "step": "total", **more}

        return ask

    everything, week = days * w.DAY_S, 6 * w.DAY_S
    return {
        "Fleet trend, all days": series(everything, metric=w.OVERVIEW),
        "Fleet trend, all days, by cluster": series(everything, metric=w.OVERVIEW, by="cluster"),
        "Fleet trend, 7 days": series(7 * w.DAY_S, metric=w.OVERVIEW),
        "Fleet trend, 3 hours": series(3 * w.HOUR_S, metric=w.OVERVIEW),
        "Fleet trend, an hour": series(w.HOUR_S, metric=w.OVERVIEW),
        "Every GPU, the last minute": totals(60, 1, metric="gpu_util", by=HEAT_MAP),
        "Every host, the last minute": totals(60, 1, metric=w.OVERVIEW, by=HOSTS),
        "Every GPU, 6 days": totals(week, w.HOUR_S, metric="gpu_util", by=HEAT_MAP),
        "Every host, 6 days": totals(week, w.HOUR_S, metric=w.OVERVIEW, by=HOSTS),
        "A host, all days": series(everything, metric=w.METRICS, where=host),
        "A host's GPUs, an hour": series(w.HOUR_S, metric=w.OVERVIEW, where=host, by="gpu,uuid"),
        "A GPU, all days": series(everything, metric=w.METRICS, where=gpu),
        "A GPU, 5 minutes": series(300, metric=w.METRICS, where=gpu),
        "Status": lambda _: ("status", {}),
        "Agents": lambda _: ("senders", {}),
        "Events": lambda now: ("events", {"from": now - everything, "to": now}),
        "All GPUs' labels": lambda _: ("entities", {"kind": "gpu"}),
    }


def _time_queries(server, args, report):
    def milliseconds(query):
        name, parameters = query(int(time.time()))
        began = time.perf_counter()
        server.http(f"/api/v1/{name}", **parameters)
        return 1000 * (time.perf_counter() - began)

    queries = _queries(args.days)
    cold = {title: milliseconds(query) for title, query in queries.items()}
    wait_for(lambda: server.is_resting(0.15), 600)  # it builds its pre-aggregates as it starts
    rounds = [[milliseconds(query) for query in queries.values()] for _ in range(5 * args.runs)]
    for title, times in zip(queries, zip(*rounds, strict=True), strict=True):
        report.figure(f"{title}: p99, ms", percentile(times, 0.99), QUERY_MS_MAX)
        report.figure("  median", percentile(times, 0.5))
        report.figure("  cold: no pre-aggregates, nothing in the page cache", cold[title])


def _strain(server, hosts, first, old):
    """Late seconds get sealed and then expire, while every GPU's whole history is read."""
    done = threading.Event()

    def keep_reading(http):
        while not done.is_set():
            http("/api/v1/query", metric=w.METRICS, step="1d", by="gpu", kind="gpu")

    def has_expired():
        time.sleep(1)
        return server.ask("events", name="disk_pressure", **{"from": began})["events"]

    began, shape = int(time.time()), (old, 1, w.BLOCK_S, w.ids(w.METRICS))
    values = w.packed(w.readings(0, w.BLOCK_S))
    late = (
        (
            host,
            w.batch(host, [Samples("gpu", w.uuid_of(g), *shape, values) for g in w.gpus_of(host)]),
        )
        for host in range(hosts)
    )
    reader = threading.Thread(target=keep_reading, args=[server.connect()])
    reader.start()
    try:
        senders.flood(server.address, 1, late)
        wait_for(has_expired, 300)
    finally:
        done.set()
        reader.join()
