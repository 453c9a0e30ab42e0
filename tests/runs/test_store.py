"""Workers' values become one series, whatever the order and however often they arrive."""

import math
import random
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest

from fastcol import limits
from fastcol.errors import BadInput, Unavailable
from fastcol.runs import messages
from fastcol.runs.messages import Worker
from fastcol_server.features.runs.api import delete_run
from fastcol_server.features.runs.messages import Delivery, read, store
from fastcol_server.features.runs.tables import log
from fastcol_server.features.runs.tables import points as run_points
from fastcol_server.features.runs.tables import series as run_series
from fastcol_server.features.runs.tables.runs import ADMIN, Runs
from tests.rig import T0
from tests.runs.workers import FakeWorker, deliver, steps_of

NAN, INF = math.nan, math.inf


def between(start, end):
    return {"from": start, "to": end}


@pytest.mark.parametrize("seed", range(4))
def test_any_order_and_resends_give_each_steps_mean_extremes_and_outlier(site, monkeypatch, seed):
    monkeypatch.setattr(run_series, "BLOCK_POINTS", 16)
    chance, told, expected = random.Random(seed), [], defaultdict(dict)
    for rank in range(5):
        teller = FakeWorker(rank=rank, workers=5, per_worker=["loss"])
        steps = chance.sample(range(0, 600, 3), 150)
        for at in range(0, 150, 25):
            values = [chance.randrange(-40, 40) / 4 for _ in range(25)]
            told.append(teller.tell(steps[at : at + 25], loss=values))
            for step, value in zip(steps[at : at + 25], values, strict=True):
                expected[step][rank] = value
    for message in chance.sample(2 * told, 2 * len(told)):
        deliver(site, message)
        if chance.random() < 0.3:
            steps_of(site)
    site.restart()
    deliver(site, *told)

    found = steps_of(site)
    assert found["step"] == sorted(expected)
    for i, step in enumerate(found["step"]):
        values = expected[step]
        mean, low, high = (f(list(values.values())) for f in (np.mean, min, max))
        far = low if round(mean - low, 9) > round(high - mean, 9) else high
        outlier = None if low == high else min(rank for rank in values if values[rank] == far)
        row = [found[name][i] for name in ("mean", "min", "max", "count", "outlier")]
        assert row == [pytest.approx(mean), low, high, len(values), outlier]
    own = steps_of(site, rank=3)
    assert dict(zip(own["step"], own["mean"], strict=True)) == {
        step: values[3] for step, values in expected.items() if 3 in values
    }


def test_nan_and_infinity_are_kept_with_the_rank_that_had_them(site):
    by_rank = [[1, 1, 1, NAN, INF], [1, -INF, 1, NAN, -INF], [NAN, 1, INF, NAN, 1]]
    for rank, values in enumerate(by_rank):
        deliver(site, FakeWorker(rank=rank, workers=3).tell(range(5), loss=values))
    found = steps_of(site)
    assert found["mean"] == ["NaN", "-Infinity", "Infinity", "NaN", "NaN"]
    assert found["min"] == [1, "-Infinity", 1, "NaN", "-Infinity"]
    assert found["outlier"] == [2, 1, 2, None, 0]
    assert site.ask("run", id="r1")["metrics"] == {"loss": "NaN"}
    [curve] = site.ask("run_curves", id="r1", metric="loss", points=1)["curves"]
    assert (curve["mean"], curve["steps"], curve["not_finite"]) == ([None], [0], [5])


def test_one_workers_values_come_back_exactly(site):
    values = [0.1, -0.0, 5e-324, 1.7976931348623157e308, 1 / 3]
    steps = [0, 7, 10**12, 10**12 + 1, messages.LAST_STEP]
    deliver(site, FakeWorker().tell(steps, times=range(5), loss=values))
    found = steps_of(site)
    assert (found["step"], [*map(repr, found["mean"])]) == (steps, [*map(repr, values)])
    first = site.ask("run_steps", id="r1", metric="loss", limit=2)
    assert (first["step"], first["next"]) == ([0, 7], 10**12)


@pytest.mark.parametrize("order", [1, -1])
def test_a_resumed_run_replaces_the_steps_that_it_does_again(site, order):
    first = FakeWorker().tell(range(10), loss=1, about={"config": {"lr": 1}})
    second = FakeWorker(start=100, launch="b").tell(
        range(6, 13), loss=2, state="finished", about={"config": {"lr": 2}}
    )
    for message in [first, second][::order]:
        deliver(site, message)
    assert steps_of(site)["mean"] == [1] * 6 + [2] * 7
    run = site.ask("run", id="r1")
    assert (run["state"], run["step"], run["config"]) == ("finished", 12, {"lr": 2})
    assert [attempt["state"] for attempt in run["attempts"]] == ["dead", "finished"]
    [curve] = site.ask("run_curves", id="r1", metric="loss", axis="time")["curves"]
    assert sum(curve["steps"]) == 17


def test_launches_that_look_alike_are_told_apart_by_their_ranks(site):
    for start, value in (0, 1), (100, 5):
        for rank in (0, 1):
            deliver(
                site, FakeWorker(rank=rank, workers=2, start=start).tell([0], loss=value + rank)
            )
    assert (steps_of(site)["mean"], steps_of(site)["count"]) == ([5.5], [2])


def test_a_run_is_dead_once_silent_and_lives_again_when_heard(site):
    first, second = (FakeWorker(rank=rank, workers=2) for rank in (0, 1))

    def state(after_s, *told):
        site.now = T0 + after_s
        deliver(site, *told)
        return site.ask("run", id="r1")["state"]

    assert state(10, first.tell(end=10, state="finished"), second.tell(end=10)) == "running"
    assert state(11 + limits.RUN_SILENCE_S) == "dead"
    early = second.tell(end=900)
    assert state(1000, second.tell(end=1000)) == "running"
    assert state(1001, second.tell(end=1001, state="failed"), early) == "failed"


def test_a_worker_whose_clock_is_behind_is_not_dead(site):
    late = Delivery(ADMIN, FakeWorker().tell().encode(), site.now - T0)
    store(site.catalog[Runs], [late], site.now)
    assert site.ask("run", id="r1")["state"] == "running"


@pytest.mark.parametrize(
    ("start", "end", "points"),
    [(0, 60_000, 50), (777, 41_000, 300), (9, 60_000, 1000), (28_000, 31_000, 900)],
)
def test_a_curve_is_that_of_the_single_steps(site, start, end, points):
    chance, steps = np.random.default_rng(1), np.arange(60_000)
    values = chance.normal(size=(3, len(steps)))
    values[1, 30_000] = 99
    for rank in range(3):
        deliver(site, FakeWorker(rank=rank, workers=3).tell(steps, loss=values[rank]))
    deliver(site, FakeWorker(start=10**5, launch="b").tell(steps[20_001:25_003], loss=7))
    values[:, 20_001:25_003] = 7
    answer = site.ask("run_curves", id="r1", metric="loss", points=points, **between(start, end))
    [curve], width = answer["curves"], answer["width"]
    assert points // 2 <= len(curve["x"]) <= points + 1
    for i, x in enumerate(curve["x"]):
        some = values[:, x : x + width]
        expected = [pytest.approx(some.mean()), some.min(), some.max(), some.shape[1]]
        assert [curve[name][i] for name in ("mean", "min", "max", "steps")] == expected
    assert curve["outlier"][curve["max"].index(99)] == 1

    [timed] = site.ask("run_curves", id="r1", metric="loss", axis="elapsed", points=40)["curves"]
    assert sum(timed["steps"]) == 65_002
    assert timed["x"][timed["max"].index(99)] == 28_800


@pytest.mark.sqlite
def test_a_thousand_workers_take_the_room_of_a_few_series(site):
    chance, sizes = np.random.default_rng(2), []
    for run, workers in ("one", 1), ("many", 1024):
        tellers = (FakeWorker(run, rank, workers) for rank in range(workers))
        deliver(site, *(one.tell(range(500), loss=chance.normal(size=500)) for one in tellers))
        assert steps_of(site, id=run)["count"] == [workers] * 500
        with closing(sqlite3.connect(site.folder / "runs.db")) as file:
            sizes += file.execute("SELECT sum(length(points)) FROM blocks").fetchone()
    assert sizes[1] - sizes[0] < 4 * sizes[0]


def test_a_run_that_is_costly_to_fold_is_behind_only_while_it_runs(site, monkeypatch):
    monkeypatch.setattr(log, "COSTLY_S", -1)
    monkeypatch.setattr(log, "REST", 1e12)
    teller, site.now, seen = FakeWorker(), T0 + 9, []
    for step, state in enumerate(["running", "running", "finished"]):
        deliver(site, teller.tell([step], state=state, loss=1))
        seen.append([site.ask("run", id="r1")[name] for name in ("step", "current")])
    assert seen == [[0, True], [0, False], [2, True]]


def test_series_past_the_limits_are_dropped_and_counted(site, monkeypatch):
    monkeypatch.setattr(limits, "RUN_METRICS", 2)
    monkeypatch.setattr(limits, "RUN_WORKER_SERIES", 1)
    teller = FakeWorker(per_worker=["a", "b"], dropped=100)
    deliver(site, teller.tell(range(3), a=1, b=2))
    assert site.ask("run", id="r1")["dropped"] == 103
    deliver(site, teller.tell(range(3, 8), c=3, a=4))
    run = site.ask("run", id="r1")
    assert (run["metrics"], run["per_worker"], run["dropped"]) == ({"a": 4, "b": 2}, ["a"], 108)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"run": "../x"}, "message.run"),
        ({"name": "a\nb"}, "name must be printable"),
        ({"time": NAN}, "message.time"),
        ({"state": ["x"]}, "message.state"),
        ({"about": {"config": {"a": b"x"}}}, "plain JSON"),
        ({"about": {"flops_per_step": "many"}}, "flops_per_step"),
        ({"tables": [(["a"], b"x" * 25)]}, "whole rows"),
        ({"tables": [(["a"], "A" * 32)]}, "whole rows"),
        ({"stream": "a\n"}, "message.stream"),
        ({"sequence": True}, "message.sequence"),
        ({"worker": Worker("w", "a", 2, 2, T0)}, "no rank 2 among 2"),
        ({"worker": Worker("w", "a", 0, 1, T0, gpus=[""])}, "gpus must be printable"),
        ({"tables": [([""], b"\0" * 24)]}, "names"),
        ({"tables": [(["a"], np.array([0.5, 0, 0]).tobytes())]}, "whole number"),
        ({"tables": [(["a"], np.array([1, NAN, 0]).tobytes())]}, "epoch"),
    ],
)
def test_a_wrong_message_is_refused_by_itself(site, change, cause):
    wrong, right = FakeWorker().tell()._replace(**change), FakeWorker("r2").tell([0], loss=1)
    with pytest.raises(BadInput, match=cause):
        deliver(site, wrong, right)
    assert [run["id"] for run in site.ask("runs")["runs"]] == ["r2"]


def test_garbage_is_refused_and_a_newer_format_is_named():
    data, chance = FakeWorker().tell(range(9), loss=1, about={}).encode(), random.Random(3)
    with pytest.raises(BadInput, match="format 2"):
        read(data[:4] + b"\2" + data[5:])
    for cut in range(len(data)):
        with pytest.raises(BadInput):
            read(data[:cut])
    for at in range(len(data) - len(messages.FORMAT.body(data)), len(data)):
        with pytest.raises(BadInput):
            read(data[:at] + bytes([data[at] ^ chance.randrange(1, 256)]) + data[at + 1 :])


def test_points_wait_while_the_disk_is_nearly_full(site):
    told = [Delivery(ADMIN, FakeWorker().tell([0], loss=1).encode())]
    with pytest.raises(Unavailable, match="nearly full"):
        store(site.catalog[Runs], told, site.now, shutil.disk_usage(site.folder).total + 1)
    assert site.ask("runs")["runs"] == []


@pytest.mark.parametrize("width", [4, 16, 128, 1024, 8192])
def test_every_digest_gives_the_exact_buckets(site, width):
    values = np.random.default_rng(0).normal(size=16_384)
    deliver(site, FakeWorker().tell(range(len(values)), loss=values))
    [curve] = site.ask("run_curves", id="r1", metric="loss", points=len(values) // width)["curves"]
    for name in ("mean", "min", "max"):
        assert curve[name] == pytest.approx(getattr(values.reshape(-1, width), name)(axis=1))


@pytest.mark.sqlite
def test_damage_is_found_and_the_rest_stays_readable(site):
    deliver(site, FakeWorker().tell(range(10_000), loss=1))
    steps_of(site)
    with closing(sqlite3.connect(site.folder / "runs.db")) as file, file:
        file.execute("UPDATE blocks SET points = zeroblob(99) WHERE first = 4096")
        file.execute("UPDATE blocks SET cells = zeroblob(99) WHERE first = 0")
        file.execute("UPDATE blocks SET rough = zeroblob(99) WHERE first = 8192")
    runs = site.catalog[Runs]
    assert runs.log_problems()[1] == "runs.db: steps 4096 to 8191 of 'loss' of run r1 are damaged"
    assert len(runs.log_problems()) == 3
    for points, lost in (9, 10_000 - 8192), (40, 4096):
        [curve] = site.ask("run_curves", id="r1", metric="loss", points=points)["curves"]
        assert curve["damaged"] and sum(curve["steps"]) <= 10_000 - lost
    runs.log.repair()
    found = steps_of(site)
    assert (runs.log_problems(), len(found["step"]), found["damaged"]) == ([], 10_000 - 4096, True)


def test_a_deleted_run_stays_deleted_and_its_id_can_be_used_again(site):
    teller = FakeWorker()
    deliver(site, teller.tell(range(9), loss=1), FakeWorker("r2").tell([0], loss=3))
    steps_of(site)
    delete_run(site.catalog, ADMIN, "r1")
    assert deliver(site, teller.tell([9], loss=1)) == [{"deleted": True}]
    assert site.catalog[Runs].log.series.find([1]) == []
    assert [run["id"] for run in site.ask("runs")["runs"]] == ["r2"]
    deliver(site, FakeWorker(start=2 * 10**9).tell([0], loss=2))
    assert steps_of(site)["mean"] == [2]


def test_the_stored_and_spooled_formats_stay_readable():
    block = bytes.fromhex(
        "cc34bf751c48d2d440000000220500010013dc090012020f0023000108000a020022f87f1000a0f03f00"
        "0000000000f07f"
    )
    assert run_points.unpack(block).tolist() == [(5, 1500, 2, 1, 0, 3.0, 1.0, 2.0)]
    [message] = read(
        bytes.fromhex(
            "4652554e01e0000000e70000007e3ecfeed28da372756ea27231a46e616d650500f22175736572a27531"
            "a76163636f756e74c0a6776f726b657289a26964a477302d30a66c61756e6368a161a472616e6b00a71f"
            "00f11f7301a57374617274ce677dc000a4686f7374c0a36a6f62c0a7636c7573746572c0a467707573c0"
            "a673747265616d4900f248a873657175656e636501a474696d65cb41d9df7000c00000a57374617465a7"
            "72756e6e696e67a764726f7070656400a561626f7574c0a67461626c6573919291a46c6f7373c4180000"
            "0000000008400000c00070dfd9411000e0e03faa7065725f776f726b657290"
        )
    )
    assert (message.run, message.worker.start) == ("r1", T0)
    assert message.tables == [(["loss"], np.array([3, T0 + 3, 0.5], "<f8").tobytes())]


def test_a_run_that_was_heard_under_a_clock_far_ahead_does_not_run_until_then(site):
    teller, now = FakeWorker(), site.now
    site.now += 10**8
    deliver(site, teller.tell([0], loss=1)._replace(time=site.now))
    site.now = now
    assert site.ask("run", id="r1")["state"] == "dead"
    deliver(site, teller.tell([1], loss=1)._replace(time=now))
    assert site.ask("run", id="r1")["state"] == "running"
