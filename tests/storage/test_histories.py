"""Seeded random histories, with gaps, duplicates, rival sources and late data, against numpy."""

import os
import random
from itertools import pairwise, product

import numpy as np
import pytest

from fastcol.wire.records import Samples, Source
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query import planner
from fastcol_server.core.query.request import Query
from fastcol_server.core.storage.interface import Retention
from tests.app.reference import Reference, summarise
from tests.rig import DAY, T0, labels

START, END = T0 - 2 * 3600, T0 + 2 * 3600  # across a day's and every partition's edge
METRICS = ["power", "energy", "throttle", "site.score"]
GPUS = ["GPU-a", "GPU-b", "GPU-c"]
HOUSE_SEEDS = int(os.environ.get("FASTCOL_CLICKHOUSE_SEEDS", 2))


def column(chance, metric, start, interval, rows):
    times = range(start, start + rows * interval, interval)
    draw = {
        "power": lambda _: chance.randrange(70_000),
        "energy": lambda time: (time - START) % 5000 * 300 + chance.randrange(200),
        "throttle": lambda _: chance.choice([0, 1, 5, 0x24]),
        "site.score": lambda _: chance.uniform(-1e6, 1e6),
    }[metric]
    holes = chance.choice([0, 0, 0.05, 0.6])
    return [None if chance.random() < holes else draw(time) for time in times]


def history(chance):
    sent = []
    for _ in range(45):
        interval = chance.choice([1, 1, 1, 2, 7, 30, 45])
        rows = chance.randint(1, chance.choice([40, 2500]) // interval + 1)
        start = chance.randrange(START, END - rows * interval)
        # Rivals of one rank share a grid, as two copies of one log do.
        start += -start % interval * (start + (rows + 1) * interval < END)
        metrics = chance.sample(METRICS, chance.randint(1, 4))
        values = [column(chance, metric, start, interval, rows) for metric in metrics]
        record = Samples("gpu", chance.choice(GPUS), start, interval, rows, metrics, values)
        sent.append((record, chance.choice([Source.AGENT, Source.AGENT, Source.FILE])))
    sent += chance.sample(sent, 10)
    chance.shuffle(sent)
    return sent


def queries(chance):
    yield from (Query(METRICS, START, END, step, by=["cluster"]) for step in ("total", 3600, 600))
    for step in (1, 7, 30, 90, 1800, "total"):
        start = chance.randrange(START, END - 300)
        end = min(END, start + (300 if step == 1 else 3000 if step in (7, 30) else DAY))
        yield Query(METRICS, start, end, step, by=[chance.choice(["uuid", "cluster"])])


def check(rig, reference, move, query):
    result = rig.planner.run(query, EVERYTHING)
    before = np.arange(START, END) < move
    members = {(gpu,): [(gpu, True)] for gpu in GPUS}
    members["x",] = [("GPU-a", before), ("GPU-b", True)]
    members["y",] = [("GPU-a", ~before), ("GPU-c", True)]
    for place, metric in enumerate(METRICS):
        figures = result.columns(place)
        seconds = {gpu: reference.seconds(gpu, metric) for gpu in GPUS}
        for group, parts in members.items():
            if (query.by == ["uuid"]) != (group[0] in GPUS):
                continue
            table = np.array([np.where(held, seconds[gpu], np.nan) for gpu, held in parts])
            buckets = pairwise(result.edges - START)
            expected = np.array([summarise(table[:, a:b].ravel(), metric) for a, b in buckets])
            if group not in result.groups:
                assert not expected[:, 0].any()
                continue
            row = result.groups.index(group)
            got = np.array([figures[name][row] for name in ("seconds", "mean", "min", "max")]).T
            np.testing.assert_allclose(got, expected, 1e-9, err_msg=f"{metric} {group} {query}")
    assert not result.aggregates["prorated"].any()


@pytest.mark.parametrize(
    ("house", "seed"),
    [
        *product(["embedded"], range(2)),
        *(pytest.param("embedded", seed, marks=pytest.mark.slow) for seed in range(2, 8)),
        *product(["chdb", "cluster"], range(HOUSE_SEEDS)),
    ],
    indirect=["house"],
)
def test_every_state_of_the_store_agrees_with_the_reference(rig, seed, monkeypatch):
    monkeypatch.setattr(planner, "CACHE_FROM_SPANS", 1 if seed % 2 else 100)
    chance, reference = random.Random(seed), Reference(START, END)
    move = chance.randrange(START, END)
    rig.send(labels("GPU-a", move, cluster="y"), labels("GPU-a", START, cluster="x"))
    rig.send(labels("GPU-b", START, cluster="x"), labels("GPU-c", START, cluster="y"))
    rig.send(Samples("gpu", "GPU-a", START, 1, 1, METRICS, [[None]] * 4))
    for record, source in history(chance):
        rig.send(record, source=source)
        reference.add(record, source)
        if chance.random() < 0.15:
            chance.choice([rig.store.seal_all, rig.store.seal_all, rig.restart])()
            check(rig, reference, move, Query(METRICS, START, END, 1200, by=["cluster"]))

    asked = list(queries(chance))
    for change in (lambda: None, rig.restart, lambda: rig.store.seal_all(), rig.restart):
        change()
        for query in asked:
            check(rig, reference, move, query)

    # Aligned ranges get the same answer from each tier, once the finer ones have gone.
    rig.now += 100 * DAY
    for retention, step, gone in (
        (Retention(DAY, 999 * DAY, 999 * DAY, 0), 30, "1s"),
        (Retention(DAY, DAY, 999 * DAY, 0), 3600, "30s"),
    ):
        rig.store.expire(retention)
        assert rig.store.tier_use()[gone].start is None
        check(rig, reference, move, Query(METRICS, START, END, step, by=["uuid"]))
