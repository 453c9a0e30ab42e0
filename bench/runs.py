"""Training runs, all simulated: the cost of `log`, of many workers, and of drawing long runs."""

import json
import os
import shutil
import socket
import sqlite3
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import numpy as np

import fastcol
from bench.servers import Fastcol, cpu_seconds, median_ms, percentile
from fastcol.runs.messages import MEDIA_TYPE
from fastcol.wire.frames import FrameType
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.features.runs import messages
from fastcol_server.features.runs.tables.runs import ADMIN, Runs
from tests.rig import samples
from tests.runs.workers import FakeWorker
from tests.sockets import HELLO, batch_frame, frames_from

NAMES = ("loss", "accuracy", "lr", "grad_norm", "tokens_per_s")
CALLS = 20_000  # at a time
COMPARED = 20


def run(args, folder, report):
    with Fastcol(folder / "data") as server:
        logging(args, server, folder, report)
        workers(args, server, report)
    drawing(args, folder / "long", report)


def logging(args, server, folder, report):
    report.section("Runs: log, with five floats")

    def calls_us(log, first):
        began = time.perf_counter()
        for step in range(first, first + CALLS):
            x = step / 7
            log({"loss": x, "accuracy": x, "lr": x, "grad_norm": x, "tokens_per_s": x}, step=step)
        return 1e6 * (time.perf_counter() - began) / CALLS

    rounds = range(0, CALLS * (3 if args.quick else 15), CALLS)
    with open(folder / "log.jsonl", "w") as file:

        def write(values, step):
            file.write(json.dumps({"step": step, "time": time.time(), **values}) + "\n")

        plain_us = statistics.median(calls_us(write, first) for first in rounds)
    with mock.patch.dict(os.environ, FASTCOL_RUN_DIR=str(folder / "spool")):
        begun = fastcol.start_run("benchmark", url=server.url)
    began = time.process_time()
    own_us = statistics.median(calls_us(begun.log, first) for first in rounds)
    assert begun.finish(timeout=120)
    all_us = 1e6 * (time.process_time() - began) / CALLS / len(rounds)
    stored = server.ask("run", id=begun.id)
    assert (stored["step"], stored["dropped"]) == (rounds.stop - 1, 0)
    report.figure("a call, with the loop that makes its values (us)", own_us, 5)
    report.figure("CPU of all threads for a call, with packing and sending (us)", all_us)
    report.comparison("a call (us)", {"fastcol": own_us, "a JSON line to a file": plain_us})


def _rounds(id, count, rounds, steps):
    """Each worker's message in each round. The values have float32's digits, as a model's do."""
    chance, now = np.random.default_rng(count), int(time.time())
    tellers = [FakeWorker(id, rank, count, origin=now - rounds * steps) for rank in range(count)]
    for first in range(0, rounds * steps, steps):
        own = np.arange(first, first + steps)
        for teller in tellers:
            values = chance.normal(2, 0.1, (len(NAMES), steps)).astype(np.float32)
            times = own + chance.uniform(0, 0.02, steps)
            yield teller.tell(own, times, **dict(zip(NAMES, values, strict=True))).encode()


def _stored_bytes(server):
    with closing(sqlite3.connect(server.data / "runs.db")) as file:
        return file.execute(
            "SELECT total(length(points) + length(cells) + length(coalesce(fine, ''))) FROM blocks"
        ).fetchone()[0]


def _post_all(server, bodies):
    http = server.connect()
    for body in bodies:
        http("/api/v1/runs", body, {"Content-Type": MEDIA_TYPE})


def _acknowledgements_ms(server, goes_on):
    """An agent's batches, one after the other."""
    times, now = [], int(time.time())
    with socket.create_connection(server.address) as connection:
        connection.sendall(HELLO)
        answers = frames_from(connection)
        next(answers)
        while goes_on(len(times)):
            began = time.perf_counter()
            connection.sendall(batch_frame(len(times) + 1, samples([50], now - len(times))))
            assert next(answers).type == FrameType.STORED
            times.append(1000 * (time.perf_counter() - began))
    return times


def workers(args, server, report):
    count, rounds, steps = (128, 2, 100) if args.quick else (1024, 10, 100)
    report.section(f"Runs: {count:,} workers that log five metrics for {rounds * steps:,} steps")
    quiet = _acknowledgements_ms(server, lambda done: done < 40)
    sizes = {}
    for n in (1, count):
        bodies, before = list(_rounds(f"of{n}", n, rounds, steps)), _stored_bytes(server)
        cpu_s, began = cpu_seconds(server.pid), time.perf_counter()
        with ThreadPoolExecutor(16) as threads:
            posts = [threads.submit(_post_all, server, bodies[i::16]) for i in range(16)]
            busy = _acknowledgements_ms(
                server, lambda done, posts=posts: not (done and all(p.done() for p in posts))
            )
        for post in posts:
            post.result()
        counts = server.ask("run_steps", id=f"of{n}", metric="loss")["count"]
        assert counts == [n] * rounds * steps
        took_s, cpu_s = time.perf_counter() - began, cpu_seconds(server.pid) - cpu_s
        sizes[n] = (_stored_bytes(server) - before) / (rounds * steps * len(NAMES))
    report.figure("stored bytes for a metric's step: one worker", sizes[1])
    report.figure(f"stored bytes for a metric's step: {count:,} workers", sizes[count])
    report.figure("the second over the first", sizes[count] / sizes[1], 4)
    report.figure("messages taken in a second, sent as fast as they go", len(bodies) / took_s)
    report.figure("server's CPU for a message (ms)", 1000 * cpu_s / len(bodies))
    for name, times in (("with no runs", quiet), ("during that burst", busy)):
        report.figure(f"an agent's wait {name}: median (ms)", percentile(times, 0.5))
        report.figure(f"an agent's wait {name}: longest (ms)", max(times))


def _fill(folder, steps):
    chance, now, piece = np.random.default_rng(0), int(time.time()), 50_000
    with Folder(folder, FEATURES).writing("the benchmark") as (catalog, _):
        catalog.mark_simulated()
        for number in range(COMPARED):
            teller = FakeWorker(f"long{number}", origin=now - steps)
            for first in range(0, steps, piece):
                own, noise = np.arange(first, first + piece), chance.normal(1, 0.02, (2, piece))
                loss = (2 + number / 20 + 6 * (1 + own / 1000) ** -0.5) * noise[0]
                state = "finished" if first + piece >= steps else "running"
                about = {"config": {"number": number}}
                told = teller.tell(own, None, state, about, loss=loss, step_time=noise[1])
                messages.store(catalog[Runs], [messages.Delivery(ADMIN, told.encode())], now)


def drawing(args, folder, report):
    steps = 100_000 if args.quick else 1_000_000
    report.section(f"Runs: {COMPARED} of {steps:,} steps each")
    _fill(folder, steps)
    ids = ",".join(f"long{number}" for number in range(COMPARED))
    with Fastcol(folder) as server:
        server.ask("runs")  # as the list that leads to a comparison does
        for title, asked in {
            "by step": {},
            "by time": {"axis": "elapsed"},
            "a twentieth of the steps": {"from": steps // 2, "to": steps // 2 + steps // 20},
        }.items():
            answer, first_ms, rest_ms = median_ms(
                lambda asked=asked: server.ask(
                    "run_curves", id=ids, metric="loss", points=500, **asked
                ),
                args.runs,
            )
            drawn = [sum(curve["steps"]) for curve in answer["curves"]]
            assert len(drawn) == COMPARED and ("from" in asked or set(drawn) == {steps})
            report.figure(f"the API, {title}: first (ms)", first_ms)
            report.figure(f"the API, {title}: median (ms)", rest_ms, 300)
        if program := os.environ.get("FASTCOL_CHROMIUM") or shutil.which("chromium"):
            times = _in_browser(program, server.url, ids, min(args.runs, 7))
            report.figure("from the click to the curves in Chromium: first (ms)", times[0])
            report.figure("the same: median (ms)", statistics.median(times[1:]), 300)
        else:
            report.note("there is no Chromium, so the page was not timed")


def _in_browser(program, url, ids, rounds):
    from playwright.sync_api import sync_playwright

    from bench.dashboard import STOPWATCH, timed
    from tests.web.conftest import QUIET
    from tests.web.dashboard import Dashboard

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=QUIET).new_page()
        page.add_init_script(STOPWATCH)
        dashboard, times = Dashboard(page, url), []
        dashboard.open("#/runs")
        for _ in range(rounds + 1):
            dashboard.follow(f"Compare these {COMPARED}")
            times.append(timed(dashboard)[0])
            assert dashboard.legend("loss").count("long") == ids.count("long")
            dashboard.follow("Runs", exact=True)
        assert not dashboard.console, dashboard.console
        return times
