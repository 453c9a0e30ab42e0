"""Job queries with a million simulated jobs stored: python -m bench.jobs"""

import argparse
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from fastcol.metrics import BY_NAME, MISSING
from fastcol.wire._packed import pack
from fastcol.wire.records import Batch, Job, Labels, Rollups, Source
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.features.jobs.report.summaries import catch_up
from fastcol_server.features.jobs.tables.jobs import Jobs
from fastcol_server.features.jobs.tasks import keep_usage
from tests.processes import Server

HOUR, DAYS = 3600, 90
LEVELS = {"gpu_util": 100, "sm_active": 100, "mem_used": 80_000, "power": 700}


def telemetry(host, start):
    chance, rows = np.random.default_rng(int(host[1:])), DAYS * 24
    for index in range(8):
        table = np.full((len(LEVELS), 5, rows), MISSING)
        for columns, (name, most) in zip(table, LEVELS.items(), strict=True):
            columns[1] = columns[2] = chance.integers(0, most * BY_NAME[name].scale, rows)
            columns[0], columns[3] = HOUR, columns[1] * HOUR
        uuid = f"GPU-{host}-{index}"
        yield Labels("gpu", uuid, start, {"gpu": str(index), "model": "Simulated H100"})
        yield Rollups("gpu", uuid, start, 1, HOUR, rows, list(LEVELS), pack(table.ravel(), rows))


def jobs(hosts, count, start):
    """In order of start, as a scheduler tells them: each host runs four jobs side by side."""
    chance, lanes = random.Random(1), ([0], [1], [2, 3], [4, 5, 6, 7])
    places = [(host, lane) for host in hosts for lane in lanes]
    turn_s = DAYS * 86_400 / -(-count // len(places))
    for number in range(count):
        host, lane = places[number % len(places)]
        begin = start + int((number // len(places) + chance.random() * 0.1) * turn_s)
        end, user = begin + int(turn_s * chance.uniform(0.3, 0.9)), int(500 * chance.random() ** 2)
        fields = {"submit": begin - chance.randrange(HOUR), "start": begin, "end": end}
        fields |= {"user": f"user{user}", "account": f"team{user % 40}", "gpus": len(lane)}
        fields |= {"workflow": f"flow{(user + chance.randrange(3)) % 60}", "state": "COMPLETED"}
        yield Job(str(number), end, fields | {"name": f"run-{number}"}, {host: lane})


def fill(folder, args, start):
    hosts = [f"n{number}" for number in range(args.gpus // 8)]
    with folder.writing("a benchmark") as (catalog, store):
        pipeline = Pipeline(catalog, store)
        for host in hosts:
            pipeline.send(Batch(host, Source.AGENT, list(telemetry(host, start))))
        store.seal_all()
        began, records = time.process_time(), jobs(hosts, args.jobs, start)
        while some := [job for _, job in zip(range(5000), records, strict=False)]:
            pipeline.send(Batch("scheduler", Source.FILE, some))
        print(f"stored {args.jobs / (time.process_time() - began):,.0f} jobs a CPU-second")
    with folder.reading() as planner:
        began = time.process_time()
        keep_usage(planner)
        print(f"built the usage cache in {time.process_time() - began:.0f} CPU-seconds")
        began = time.process_time()
        catch_up(planner, args.summarise)
        done = args.jobs - len(planner.catalog[Jobs].due(int(time.time()), args.jobs))
        print(f"summed up {done:,} jobs, {done / (time.process_time() - began):,.0f} a CPU-second")
        spread_summaries(planner.catalog)


def spread_summaries(catalog):
    """Summing up a million takes half an hour, so the rest get made-up figures to sort and load."""
    with catalog.transaction():
        catalog.database.execute(
            "UPDATE jobs SET due = NULL, basis = 'sm_active', observed_s = gpus * (seen - start), "
            "active_s = gpus * (seen - start) * (number % 97) / 97, findings = '', "
            "idle_s = gpus * (seen - start) * (1 - (number % 97) / 97.0), reclaimable_s = 0, "
            "energy_j = gpus * (seen - start) * 350, mem_peak_mib = number % 79999, power = 350, "
            "mem_total_mib = 81559, sm_active = number % 97, gpu_util = 50, "
            "model = 'Simulated H100' WHERE due IS NOT NULL"
        )


def measure(folder, args):
    with folder.reading() as planner:
        directory = planner.catalog.entities.label_index()
    start, end = int(directory.start.min()), int(directory.data_end.max())
    period = {"start": start, "end": end}
    asked = {
        "newest jobs": ("jobs", {}, 0.3),
        "a user's jobs": ("jobs", {"where": "user=user7"}, 0.3),
        "a week's jobs, a month ago": (
            "jobs",
            {"start": end - 37 * 86_400, "end": end - 30 * 86_400},
            0.3,
        ),
        "most idle jobs": ("jobs", {"sort": "-idle"}, 0.3),
        "largest jobs": ("jobs", {"sort": "-gpu_hours"}, 0.3),
        "longest waits of a team": ("jobs", {"sort": "-wait", "where": "account=team7"}, 0.3),
        "jobs by a rare name": ("jobs", {"where": "name=run-5"}, 0.3),
        "one job": ("job", {"id": args.jobs - 1}, 0.3),
        "90-day usage by account": ("usage", period, 0.3),
        "90-day usage by user": ("usage", period | {"by": "user"}, 0.3),
        "the same, from and to odd seconds": (
            "usage",
            {"start": start + 999, "end": end - 999},
            0.3,
        ),
        "plan": ("plan", {}, 10),
    }
    results = {}
    with Server(folder.path) as server:
        for title, (name, parameters, target) in asked.items():
            seconds = []
            for _ in range(2 if name == "plan" else 6):
                began = time.perf_counter()
                server.get(name, **parameters)
                seconds.append(time.perf_counter() - began)
            first, median = seconds[0], statistics.median(seconds[1:])
            results[title] = {"first_s": first, "median_s": median, "of_target": median / target}
            ratio = f"{median / target:.2f} of its target"
            print(f"{title:36}{1000 * median:8.0f} ms, {ratio}; first {1000 * first:.0f} ms")
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--gpus", type=int, default=1024)
    parser.add_argument("--summarise", type=float, default=10, help="seconds of real summaries")
    parser.add_argument("--data", help="keep the folder here, and reuse it")
    parser.add_argument("--json", type=Path, help="save the results")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Folder(args.data or scratch, FEATURES)
        if not folder.has_data:
            fill(folder, args, int(time.time()) // HOUR * HOUR - DAYS * 86_400 - 2 * HOUR)
        results = measure(folder, args)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
