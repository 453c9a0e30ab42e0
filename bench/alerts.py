"""What the default rules cost on a live fleet with its fabric, and whether ingest notices.

The evaluations of five minutes run back to back, and their CPU time is spread over those minutes.
"""

import time
from contextlib import closing

import numpy as np

from bench import senders
from bench import workload as w
from bench.servers import Fastcol, percentile
from fastcol.metrics import WINDOW_S
from fastcol.wire.records import Hold, Job, Rollups
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.storage.embedded.head import QUIET_S
from fastcol_server.demo.cluster.feed import FabricFeed
from fastcol_server.demo.cluster.scenario import Scenario
from fastcol_server.demo.cluster.wiring import Wiring
from fastcol_server.features.alerts.context import Timing
from fastcol_server.features.alerts.engine import Engine
from fastcol_server.features.alerts.loop import ClosedLoop
from fastcol_server.features.alerts.rules import parse_rules
from fastcol_server.features.alerts.tables.incidents import Incidents

EVERY_S, ROUNDS = 15, 20
FILLED_S = 1800
HOSTS_IN_JOB = 8


def run(args, folder, report):
    gpus = args.dashboard_gpus
    hosts, agents = gpus // w.GPUS_IN_HOST, w.Agents()
    report.section(f"Alerts on {gpus:,} simulated GPUs, their NICs and their switches")
    end = int(time.time()) // WINDOW_S * WINDOW_S
    with Fastcol(folder, "--no-alerts") as server:
        senders.flood(server.address, min(hosts, 64), _recent(agents, hosts, end))
        with Folder(folder, FEATURES).reading(need_server=True) as planner:
            while not server.is_resting(seconds=QUIET_S + 2):  # until the past is sealed
                pass
            planner.clock = lambda: end  # however long the filling took
            rules = parse_rules({})
            engine = Engine(planner, rules, ClosedLoop(None, rules, None), EVERY_S, Timing(0))
            first_s = _cpu_s(engine.evaluate)
            before = _ingest_cpu_s(server)
            costs = [_cpu_s(engine.evaluate) for _ in range(ROUNDS)]
            serving_s = _ingest_cpu_s(server) - before
            with closing(senders.Live(server.address, agents, hosts)) as live:
                time.sleep(w.SEND_EVERY_S + 1)  # each agent's first batch costs more
                alone, beside = _p99_ms(live, lambda: None), _p99_ms(live, engine.evaluate)
            status = planner.catalog[Incidents].state("status")
            assert not any(rule["problem"] for rule in status["rules"]), "a rule has failed"
            firing = planner.catalog[Incidents].firing(EVERYTHING)
            assert any(one.rule == "idle_allocation" for one in firing), "no idle job was found"
            entities = len(planner.catalog.entities.label_index().spans)
    report.note(f"{entities:,} entities, {len(rules)} rules and {len(firing)} firing alerts")
    period_s = EVERY_S * ROUNDS
    report.figure("Checking, % of a core", 100 * sum(costs) / period_s, 2)
    report.figure("The ingest process meanwhile, % of a core", 100 * serving_s / period_s, 0.5)
    report.figure("The first evaluation, with a week's baselines, CPU-seconds", first_s)
    report.figure("The costliest later evaluation, CPU-seconds", max(costs))
    report.figure("Acknowledgement p99 with an evaluation each second, ms", beside, 250)
    report.figure("  over that with no checks", beside / alone)


def _p99_ms(live, work):
    live.take_waits()
    for _ in range(ROUNDS):
        work()
        time.sleep(1)
    return 1000 * percentile(live.take_waits(), 0.99)


def _cpu_s(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def _ingest_cpu_s(server):
    return time.clock_gettime(~server.pid << 3 | 2)


def _recent(agents, hosts, end):
    """A week of hours, and the last half hour as agents and switches send it."""
    start, week = end - FILLED_S, (end // w.HOUR_S - 169) * w.HOUR_S
    for host in range(hosts):
        yield host, w.label_batch(host, week)
        uuids = list(map(w.uuid_of, w.gpus_of(host)))
        names = ["temp", "power"]
        history = w.packed_history(host, names, 168, w.HOUR_S)
        shape = week, 1, w.HOUR_S, 168, w.ids(names), history
        records = [Rollups("gpu", uuid, *shape) for uuid in uuids]
        holds = [Hold("gpu", uuid, start, end, 1) for uuid in uuids]
        # One host in eight idles, and those have their jobs to themselves.
        job = f"{host % 8}-{host // (8 * HOSTS_IN_JOB)}"
        yield host, w.batch(host, [*records, Job(job, end, {"start": start}, {}, holds)])
        for block in range(start, end, w.BLOCK_S):
            steps = range(block, block + w.BLOCK_S, w.SEND_EVERY_S)
            yield host, w.batch(host, [one for at in steps for one in agents.samples(host, at)])
    names = [w.host_of(host * w.GPUS_IN_HOST) for host in range(hosts)]
    feed = FabricFeed(Scenario(Wiring(names, min(32, hosts // 2)), [], [], 0))
    mail = feed.cabling([list(map(w.uuid_of, w.gpus_of(host))) for host in range(hosts)], week)
    times = np.arange(start, end, feed.tick_s)
    feed.count(mail, times, np.full((hosts, len(times)), 0.3), np.zeros((hosts, len(times))))
    yield from enumerate(batch.encode() for batch in feed.batches(mail))
