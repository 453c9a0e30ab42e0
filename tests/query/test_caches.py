"""Pre-aggregates never change an answer, nor does reading only a part of the head."""

import json
import random

import numpy as np
import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Rollups
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query import planner, reading, totals
from fastcol_server.core.query.endpoints import ENDPOINTS
from fastcol_server.core.query.request import Query
from fastcol_server.core.storage.embedded.verify import verify_store
from tests.rig import DAY, T0, labels, on_every_store, samples

METRICS = ["temp", "energy"]
GPUS = [f"GPU-{number}" for number in range(4)]


@pytest.fixture(autouse=True)
def small_fleets_are_cached(monkeypatch):
    monkeypatch.setattr(planner, "CACHE_FROM_SPANS", 1)
    monkeypatch.setattr(reading, "GROUP_SPANS_MIN", 2)


def check(rig, query):
    cached = rig.planner.run(query, EVERYTHING)
    plain = planner.Planner(rig.catalog, rig.store, None, rig.planner.clock).run(query, EVERYTHING)
    for place in range(len(query.metrics)):
        for name, column in plain.columns(place).items():
            np.testing.assert_allclose(cached.columns(place)[name], column, err_msg=str(query))


@pytest.mark.parametrize(
    ("house", "seed"),
    [("embedded", 0), ("embedded", 1), ("chdb", 0), ("cluster", 1)],
    indirect=["house"],
)
def test_a_live_fleet_with_late_data_gets_the_same_answers_from_the_caches(rig, seed, monkeypatch):
    monkeypatch.setattr(totals, "BYTES_MAX", 6000 if seed else 1 << 20)
    chance, begin = random.Random(seed), T0 + DAY - 900
    rig.send(*(labels(gpu, T0, rack=f"r{i % 2}") for i, gpu in enumerate(GPUS)))
    rig.send(*(samples([9] * 20, T0, entity=gpu, interval=3600) for gpu in GPUS))
    rig.send(labels(GPUS[0], begin + 700, rack="r1"))
    for start in range(begin + 600 * bool(rig.url), begin + (1200 if rig.url else 1800), 30):
        rig.now = start + 30
        records = [samples([7 * start], start, "energy", gpu, 30) for gpu in GPUS]
        records += (samples(chance.choices(range(50), k=30), start, entity=gpu) for gpu in GPUS)
        if chance.random() < 0.3:
            records.append(samples([99] * 9, chance.randrange(begin - 99, start), entity=GPUS[1]))
        rig.send(*records)
        rig.store.maintain()
        since, step = chance.choice([(T0, 3600), (T0, "total"), (begin, 60), (begin, 10)])
        for by in ([], [chance.choice(["rack", "uuid"])]):
            check(rig, Query(METRICS, since, rig.now, step, by=by))


@on_every_store
def test_unsealed_windows_are_cached_once_they_are_quiet(rig):
    rig.now = T0 + 300
    rig.send(samples([1] * 300))
    edges = np.arange(T0, T0 + 301, 30)
    assert rig.cache.plan(edges, T0, T0 + 300).covered == []
    rig.now += 20
    rig.store.maintain()
    assert rig.store.tier_use()["1s"].start is None
    assert rig.cache.plan(edges, T0, T0 + 300).covered == [(T0, T0 + 300)]


@on_every_store
def test_windows_that_beat_an_hourly_rollup_do_so_for_all_of_its_hour(rig):
    rig.send(Rollups("gpu", "GPU-a", T0, 1, 3600, 1, ["temp"], [[60], [5], [5], [300], [None]]))
    rig.store.seal_all()
    first_minutes = {"start": T0, "end": T0 + 600}
    assert rig.by("cluster", **first_minutes) == {None: 5}
    rig.send(samples([8] * 100, T0 + 3000))
    assert rig.by("uuid", **first_minutes) == {}
    rig.store.seal_all()
    assert rig.by("uuid", **first_minutes) == rig.by("cluster", **first_minutes) == {}


def test_sealed_seconds_fill_their_pages(rig):
    chance = random.Random(1)
    for gpu in range(200):
        rows = chance.randrange(100, 600)
        columns = [chance.choices(range(50_000), k=rows) for _ in range(4)]
        metrics = ["power", "mem_used", "pcie_tx", "pcie_rx"]
        rig.send(*map(samples, columns, [T0] * 4, metrics, [f"GPU-{gpu}"] * 4))
    rig.store.seal_all()
    rig.close()
    tier = verify_store(rig.folder).tiers["1s"]
    assert tier.file_bytes < 1.07 * tier.chunk_bytes


def ask(rig, **parameters):
    pairs = {"metric": "temp", "by": "uuid", "step": "1s", **parameters}.items()
    return json.loads(ENDPOINTS["query"].ask(rig.planner, EVERYTHING, pairs))["series"]


def test_groups_are_ranked_by_their_mean_and_one_without_data_is_not(rig):
    readings = [[50, 50], [None, None], [70, None], [0, 90]]
    rig.send(*(samples(values, entity=gpu) for gpu, values in zip(GPUS, readings, strict=True)))
    assert [series["mean"] for series in ask(rig, lowest="2")] == [[0, 90], [50, 50]]
    highest = ask(rig, highest="9", figures="max")
    assert [series["labels"]["uuid"] for series in highest] == ["GPU-2", "GPU-0", "GPU-3"]
    assert highest[0]["max"] == [70, None] and "mean" not in highest[0]
    for wrong, message in (
        ({"figures": "avg"}, "no figure 'avg'"),
        ({"lowest": "0"}, "whole number from 1"),
        ({"lowest": "1", "highest": "1"}, "not both"),
    ):
        with pytest.raises(BadInput, match=message):
            ask(rig, **wrong)
