"""How often the verdict is right on simulated faults, and how long a large job's takes."""

import gc
import shutil
import statistics
import time
from collections import Counter

import numpy as np
import orjson

from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.demo.cluster.feed import Feed
from fastcol_server.demo.cluster.scenario import (
    FOREVER,
    SCENARIOS,
    Scenario,
    draw_fault,
    draw_run,
)
from fastcol_server.demo.cluster.trials import draw_trial
from fastcol_server.demo.cluster.wiring import Wiring
from fastcol_server.features.diagnosis.endpoints import ENDPOINTS

START = 1_750_000_200
FIRST_SEED = 100_000  # the thresholds were chosen on seeds under 10,000
LAYERS = ("gpu", "host", "nic", "switch", "application", "none", "unknown")
FEW_SIGNALS = frozenset(["nccl", "switches", "sm_active"])
TIMED = ("healthy", "thermal", "storm", "deadlock")


def store_plot(path, plot, start, end, tick_s=10):
    feed = Feed(plot, tick_s)
    with Folder(path, FEATURES).writing("a benchmark") as (catalog, store):
        catalog.mark_simulated()
        pipeline = Pipeline(catalog, store)

        def send(batches):
            for answer in pipeline.submit([batch.encode() for batch in batches]):
                assert not answer.details, answer

        send(feed.inventory(start))
        for since in range(start, end, 1800):
            send(feed.play(since, min(end, since + 1800)))
            store.seal_all()


def ask(planner, job):
    return orjson.loads(ENDPOINTS["why"].ask(planner, EVERYTHING, [("id", job)]))


def answer_to(trial, path):
    store_plot(path, trial.setup, trial.start, trial.end)
    with Folder(path, FEATURES).reading() as planner:
        answer = ask(planner, trial.job)
    shutil.rmtree(path)
    return answer


def is_right(trial, answer):
    return answer["layer"] == trial.layer and answer["component"] in (trial.components or [None])


def trials(folder, report, seeds, scenarios, hosts_max, lacks=frozenset()):
    """Notes the confusion matrix, and gives the shares that were wrong and that blamed wrongly."""
    counts = {scenario: Counter() for scenario in scenarios}
    for number, seed in enumerate(seeds):
        scenario = scenarios[number % len(scenarios)]
        trial = draw_trial(seed, scenario, START, hosts_max)
        trial = trial._replace(setup=trial.setup._replace(lacks=trial.setup.lacks | lacks))
        answer = answer_to(trial, folder / "trial")
        is_misled = answer["layer"] not in (trial.layer, "none", "unknown") or (
            answer["layer"] != "unknown" and answer["component"] not in (*trial.components, None)
        )
        counts[scenario].update(
            {answer["layer"]: 1, "trials": 1, "right": is_right(trial, answer), "misled": is_misled}
        )
    columns = ("trials", *LAYERS, "right", "misled")
    rows = [["Simulated", *columns]]
    rows += ([SCENARIOS[name], *(int(own[c]) for c in columns)] for name, own in counts.items())
    report.note("\n" + "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows))
    total = sum(counts.values(), Counter())
    return 100 - 100 * total["right"] / total["trials"], 100 * total["misled"] / total["trials"]


def accuracy(args, folder, report):
    count, hosts_max = (9, 8) if args.quick else (200, 128)
    seeds = [range(FIRST_SEED + n * count, FIRST_SEED + (n + 1) * count) for n in range(3)]
    report.section(f"Verdicts on simulated faults, in jobs of 16 to {8 * hosts_max} GPUs")
    wrong, misled = trials(folder, report, seeds[0], list(SCENARIOS), hosts_max)
    report.figure("layer or component not right, % of trials", wrong, 5)
    report.figure("another layer or component blamed, % of trials", misled)

    report.section("Verdicts on simulated healthy jobs")
    _, misled = trials(folder, report, seeds[1], ["healthy"], hosts_max)
    report.figure("anything blamed, % of trials", misled, 1)

    report.section("Verdicts on simulated faults, with no NCCL, switch data or SM activity")
    wrong, misled = trials(folder, report, seeds[2], list(SCENARIOS), hosts_max, FEW_SIGNALS)
    report.figure("layer or component not right, % of trials", wrong)
    report.figure("another layer or component blamed, % of trials", misled)


def speed(args, folder, report):
    hosts, end = 8 if args.quick else 128, START + 4200
    report.section(f"The verdict on a simulated job of {8 * hosts} GPUs, one of {len(TIMED)}")
    chance = np.random.default_rng(1)
    wiring = Wiring([f"n{number}" for number in range(hosts * len(TIMED))], hosts // 4)
    runs = [
        draw_run(chance, str(number), np.arange(hosts) + number * hosts, START, FOREVER)
        for number in range(len(TIMED))
    ]
    faults = [
        draw_fault(chance, wiring, scenario, run, START + 2100, FOREVER)
        for scenario, run in zip(TIMED[1:], runs[1:], strict=True)
    ]
    store_plot(folder / "timed", Scenario(wiring, runs, faults, 1), START, end, 30)
    gc.set_threshold(100_000)  # as the server and the command do
    for scenario, run in zip(TIMED, runs, strict=True):
        took = []
        with Folder(folder / "timed", FEATURES).reading() as planner:
            for _ in range(4):
                began = time.perf_counter()
                answer = ask(planner, run.id)
                took.append(time.perf_counter() - began)
        name = f"{scenario} ({answer['cause'] or answer['layer']})"
        report.figure(f"{name}, s", statistics.median(took[1:]), 2)
        report.figure(f"{name}, with the catalog and the map to load, s", took[0], 2)
