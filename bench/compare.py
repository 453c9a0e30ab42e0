"""What default agents send, through fastcol and its peers: ingest, the wire, memory and queries."""

import json
import statistics
import time
from contextlib import ExitStack, closing
from itertools import islice

import numpy as np

from bench import peers
from bench import workload as w
from bench.servers import Fastcol, mapped_mib, median_ms, memory_mib
from bench.systems import OnClickHouse, OnFastcol, OnRemoteWrite, Query, Workload
from tests.processes import fastcol, wait_for

ROUNDS = 5
PLACES = 5  # that nothing has asked for, where the data has room for so many
VMAGENT_S = 60
WEEK_S = 7 * w.DAY_S


def queries(load):
    """For each title, the query that is repeated, then others like it at other places."""

    def back(kind, seconds, step, first, end):
        ends = range(end, first + seconds - 1, -seconds)[: PLACES + 1]
        return [Query(kind, one - seconds, one, step) for one in ends]

    hours, seconds = (w.HOUR_S, load.first, load.midnight), (load.timed_from, load.end)
    return {
        "One GPU's hour at 1 s, 20 metrics": [
            Query("gpu", load.midnight, load.end, 1, gpu) for gpu in range(PLACES + 1)
        ],
        "The fleet's minute at 1 s": back("fleet", 60, 1, *seconds),
        "The fleet's five minutes at 30 s": back("fleet", 300, 30, *seconds),
        "The fleet's week by the hour": back("fleet", WEEK_S, *hours),
        "Ten least used GPUs of a week": back("least", WEEK_S, *hours),
        f"The fleet's {load.hours // 24} days by the hour": back(
            "fleet", load.midnight - load.first, *hours
        ),
    }


def run(args, folder, report):
    for with_nics in False, True:
        load = Workload(args.gpus, args.seconds, 1 if with_nics else args.days, with_nics)
        report.section(
            f"Beside the peers: {args.seconds} s of default agents on {load.gpus:,} simulated "
            f"GPUs, {'with' if with_nics else 'without'} NICs; {load.samples:,} samples"
        )
        own = folder / ("nics" if with_nics else "plain")
        with ExitStack() as running:
            # No peer checks alert rules, so it checks none either.
            server = running.enter_context(Fastcol(own / "fastcol", "--no-alerts"))
            systems = {"fastcol": OnFastcol(server, load)}
            systems["fastcol"].fill()
            server.restart()  # it now builds the history's pre-aggregates, and not during ingest
            wait_for(server.is_resting, 600)
            cpu_s = systems["fastcol"].ingest()
            wait_for(server.is_resting, 600)
            for kind in peers.installed(report):
                peer = running.enter_context(closing(kind(own)))
                way = OnClickHouse if kind is peers.ClickHouse else OnRemoteWrite
                systems[peer.name] = system = way(peer, load)
                system.fill()
                cpu_s |= system.ingest()
            _report_ingest(systems, cpu_s, load, own, report)
            if not with_nics:
                time_queries(systems, load, args.runs, report)
                _time_cold(systems, load, report)
                report.note("every system's answers agree with numpy's")


def _report_ingest(systems, cpu_s, load, folder, report):
    rates = {name: load.samples / seconds / 1e6 for name, seconds in cpu_s.items()}
    targets = {"VictoriaMetrics": (10, 20)} | {n: (1.5, 2.5) for n in rates if "House" in n}
    report.comparison("Million samples a CPU-second", rates, True, targets)
    report.figure("  fastcol's CPU-seconds", cpu_s["fastcol"])
    report.figure(
        "  of those, in the process that ingests and seals", systems["fastcol"].main_cpu_s
    )
    wire = {"fastcol": systems["fastcol"].wire_bytes / load.samples}
    if writer := next((one for one in systems.values() if isinstance(one, OnRemoteWrite)), None):
        wire["remote write"] = writer.wire_bytes / load.samples
        if advice := peers.Vmagent.missing():
            report.note(f"vmagent is skipped: {advice}")
        else:
            turns = islice(writer.requests(), VMAGENT_S // w.SEND_EVERY_S)
            with closing(peers.Vmagent(folder)) as vmagent:
                wire["vmagent"] = vmagent.bytes_a_sample(b for bodies in turns for b in bodies)
    targets = {"remote write": (7, 10), "vmagent": (2, 3)}
    report.comparison("Bytes a sample on the wire", wire, targets=targets)
    pids = {name: one.server.pid for name, one in systems.items() if one.server.pid}
    report.comparison("Memory after ingest, MiB", {n: memory_mib(pid) for n, pid in pids.items()})
    report.comparison("  and mapped files, MiB", {n: mapped_mib(pid) for n, pid in pids.items()})
    verified = fastcol("verify", "--data", folder / "fastcol", "--format", "json")
    tier = json.loads(verified.stdout)["tiers"]["1s"]
    assert tier["samples"] == load.samples + load.early.size, "fastcol has not stored them all"
    ratio = tier["file_bytes"] / tier["chunk_bytes"]
    report.figure("The 1 s tier's files over its chunks' bytes", ratio, 1.15, 1.05)


def time_queries(systems, load, runs, report):
    """The systems take turns, as a machine's speed drifts."""
    for title, (usual, *others) in queries(load).items():
        new, warm = ({name: [] for name in systems} for _ in range(2))
        for turn in range(ROUNDS):
            for name, system in systems.items():
                new[name] += (_checked_ms(name, system, one, load) for one in others[turn:][:1])
                _checked_ms(name, system, usual, load)
                warm[name].append(
                    median_ms(lambda one=system, query=usual: one.ask(query), runs)[2]
                )
        report.comparison(f"{title}, repeated, ms", _medians(warm), targets={"best": (2,)})
        if others:
            report.comparison(f"{title}, at a new place, ms", _medians(new), targets={"best": (2,)})


def _time_cold(systems, load, report):
    for title, (usual, *_) in queries(load).items():
        times = {}
        for name, system in systems.items():
            system.server.restart()
            times[name] = _checked_ms(name, system, usual, load)
            if name == "fastcol":  # or its pre-aggregates would be built in a peer's time
                wait_for(lambda one=system.server: one.is_resting(0.1, 1), 600)
        report.comparison(f"{title}, after a restart, ms", times, targets={"best": (2,)})


def _checked_ms(name, system, query, load):
    began = time.perf_counter()
    answer = system.ask(query)
    took_ms = 1000 * (time.perf_counter() - began)
    values, message = system.values(query, answer), f"{name} disagrees on {query}"
    np.testing.assert_allclose(values, load.answer(query), 1e-9, err_msg=message)
    return took_ms


def _medians(times):
    return {name: statistics.median(own) for name, own in times.items()}
