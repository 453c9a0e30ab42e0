"""Finding and comparing runs, what they cost, and who sees them."""

import math

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Event
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.runs import cost
from fastcol_server.features.runs.api import delete_run
from fastcol_server.features.runs.tables.runs import Writer
from tests.rig import DAY, T0
from tests.runs.workers import FakeWorker, deliver
from tests.site import HOUR, record, sighting


@pytest.fixture
def sweep(site):
    for start, (id, loss, config) in enumerate(
        [
            ("a", 3, {"lr": 0.001, "opt.name": "adam", "amp": True, "dims": [1, 2]}),
            ("b", 1, {"lr": "1e-2", "opt.name": "adam", "amp": False}),
            ("c", math.nan, {"lr": 0.1, "opt.name": "a=b"}),
        ]
    ):
        about = {"config": config, "commit": id * 40, "packages": {"numpy": "2", "x": id}}
        about["diff"] = "+x" if id == "b" else None
        deliver(site, FakeWorker(id, start=start).tell([0], loss=loss, about=about))
    return site


@pytest.mark.parametrize(
    ("asked", "ids"),
    [
        ({}, "cba"),
        ({"where": "config.lr=1e-3"}, "a"),
        ({"where": ["config.lr=0.001", "config.lr=0.1"]}, "ca"),
        ({"where": ["config.lr>0.001", "config.lr < 0.1"]}, "b"),
        ({"where": "config.opt.name=a=b"}, "c"),
        ({"where": "config.opt.name!=adam"}, "c"),
        ({"where": "config.amp=True"}, "a"),
        ({"where": "config.amp="}, "c"),
        ({"where": "config.dims=[1, 2]"}, "a"),
        ({"where": "metric.loss<=3"}, "ba"),
        ({"where": "metric.loss=nan"}, "c"),
        ({"where": ["commit=bbbbbbb", "state=dead"]}, "b"),
        ({"sort": "metric.loss"}, "bac"),
        ({"sort": "-metric.loss"}, "abc"),
        ({"sort": "-config.lr", "limit": 2, "page": 2}, "a"),
        ({"start": 1, "end": 2}, "b"),
        ({"id": "b,a"}, "ba"),
    ],
)
def test_runs_are_filtered_and_sorted(sweep, asked, ids):
    assert "".join(run["id"] for run in sweep.ask("runs", **asked)["runs"]) == ids


def test_a_wrong_request_is_told_why(sweep):
    for name, asked, cause in [
        ("runs", {"where": "lr=1"}, "config.NAME"),
        ("runs", {"where": "config.lr<small"}, "needs a number"),
        ("runs", {"sort": "loss"}, "metric.NAME"),
        ("run", {"id": "z"}, "no run has the id 'z'"),
        ("run_curves", {"id": "a", "metric": "los"}, "did you mean loss"),
        ("run_curves", {"id": "a", "metric": "loss", "rank": 0}, "per_worker"),
        ("run_steps", {"id": "a", "metric": "loss", "from": "-1d"}, "whole number"),
    ]:
        with pytest.raises(BadInput, match=cause):
            sweep.ask(name, **asked)


def test_a_comparison_has_only_what_differs(sweep):
    found = sweep.ask("run_diff", id="a,b")
    assert found["config"] == {"amp": [True, False], "dims": [[1, 2], None], "lr": [0.001, "1e-2"]}
    assert (found["packages"], [*found["code"]]) == ({"x": ["a", "b"]}, ["commit"])
    assert found["diffs"] == [None, "+x"]


def hardware(site):
    for index, level in enumerate((80, 60, 10, 10)):
        site.gpu(index, 0, 3 * HOUR, gpu_util=100, sm_active=level, power=500)
    site.deliver(sighting("7", 0, 3 * HOUR, gpus=(0, 1, 2), user="u1", cluster="north"))
    site.deliver(sighting("8", 0, 3 * HOUR, gpus=(3,), user="u2"))
    for gpu, time in (1, 1000), (3, 1001), (1, 2 * HOUR):
        site.send(Event("gpu", f"GPU-n1-{gpu}", T0 + time, "xid", "", {"xid": 79}))


def train(site, gpus, workers=2, state="finished", end=HOUR + 600, id="r1", **more):
    """An hour at a step each 2 s, of which each needs what one H100 can do in a second."""
    for rank, own in enumerate(gpus):
        teller = FakeWorker(id, rank, workers, 600, gpus=[f"GPU-n1-{n}" for n in own], **more)
        about, times = {"flops_per_step": 989e12}, range(600, end, 2)
        deliver(site, teller.tell(range(len(times)), times, state, about, end, step_time=2))


def figures(site, *scope, id="r1"):
    [run] = site.ask("runs", *scope, id=id)["runs"]
    return [run[name] for name in ("gpus", "gpu_hours", "energy_kwh", "sm_active", "mfu")]


@pytest.mark.parametrize(
    ("gpus", "job", "expected"),
    [
        ([[0], [1]], "7", [2, 2, 1, 70, 25]),  # part of a job
        ([[0], [1]], None, [2, 2, 1, 70, 25]),
        ([[0]], "7", [3, 3, 1.5, 50, 100 / 6]),  # only rank 0 logs
        ([[], []], "7", [3, 3, 1.5, 50, 100 / 6]),
        ([[0]], None, [1, 1, 0.5, 80, None]),
        ([[], []], None, [None] * 5),
        ([[8], [9]], None, [2, 2, None, None, None]),  # no agent watches them
    ],
)
def test_a_run_costs_its_own_gpus_for_its_own_time(site, gpus, job, expected):
    hardware(site)
    train(site, gpus, job=job)
    assert figures(site) == pytest.approx(expected)
    assert site.ask("run", id="r1")["partial"] == (gpus == [[0]] and not job)


def test_another_clusters_job_of_that_id_is_not_the_runs(site):
    hardware(site)
    train(site, [[], []], job="7", cluster="south")
    assert figures(site) == [None] * 5


def test_the_schedulers_count_serves_without_telemetry(site):
    site.deliver(record("7", start=0, end=3 * HOUR, gpus=16))
    train(site, [[], []], job="7")
    assert figures(site) == [16, 16, None, None, None]


def test_a_dead_run_has_the_xid_that_came_after_its_last_word(site):
    hardware(site)
    train(site, [[0], [1]], state="running", end=990, job="7")
    train(site, [[0], [1]], end=990, job="7", id="r2")
    assert [(x["uuid"], x["time"] - T0) for x in site.ask("run", id="r1")["xids"]] == [
        ("GPU-n1-1", 1000)
    ]
    assert site.ask("run", id="r2")["xids"] == []


def test_figures_follow_late_telemetry_and_outlive_it(site):
    train(site, [[0], [1]], job="7")
    assert figures(site) == [2, 2, None, None, None]
    hardware(site)
    site.store.seal_all()
    site.now += 3 * DAY
    assert figures(site) == pytest.approx([2, 2, 1, 70, 25])
    train(site, [[0], [1]], job="7", id="unseen")
    cost.cache_costs(site.planner)
    site.now += 2000 * DAY
    site.store.expire(Retention(DAY, DAY, DAY, 0), site.now)
    assert site.figures("power")["mean"] == [None]
    for scope in ((), (Scope("u1"),)):
        assert figures(site, *scope, id="unseen") == pytest.approx([2, 2, 1, 70, 25])


@pytest.mark.parametrize(
    ("model", "tflops"),
    [("NVIDIA H100 80GB HBM3", 989), ("NVIDIA H100 PCIe", 756), ("NVIDIA A100-SXM4-40GB", 312),
     ("NVIDIA L40", 181), ("NVIDIA L40S", 362), ("NVIDIA H20", 148), ("NVIDIA H200 NVL", 835),
     ("NVIDIA GB300", 2500), ("NVIDIA B200", 2250), ("Tesla V100S-PCIE-32GB", 130),
     ("NVIDIA A10", 125), ("NVIDIA RTX A4000", None), (None, None)],
)  # fmt: skip
def test_a_models_peak(model, tflops):
    assert cost.peak_flops(model) == (tflops and tflops * 1e12)


def test_a_user_sees_their_own_and_their_accounts_runs(site):
    me = Scope("u1", frozenset(["physics"]))
    asked = {"run": {}, "runs": {}, "run_diff": {}}
    asked |= {name: {"metric": "loss"} for name in ("run_curves", "run_steps")}

    def errors():
        for name, more in asked.items():
            with pytest.raises(BadInput) as caught:
                site.ask(name, me, id="theirs", **more)
            yield str(caught.value)

    before = list(errors())
    for id, user, account in ("mine", "u1", None), ("ours", "u3", "physics"), ("theirs", "u2", "x"):
        deliver(site, FakeWorker(id, user=user, account=account).tell([0], loss=1))
    assert list(errors()) == before
    assert [run["id"] for run in site.ask("runs", me)["runs"]] == ["mine", "ours"]


@pytest.mark.parametrize("job", ["8", None])
def test_naming_anothers_job_or_gpu_shows_a_user_nothing_of_it(site, job):
    hardware(site)
    train(site, [[3]], workers=1, job=job)
    assert figures(site) == pytest.approx([1, 1, 0.5, 10, 50])  # which is now kept
    assert figures(site, Scope("u1")) == [1, 1, None, None, None]
    run = site.ask("run", Scope("u1"), id="r1")
    assert (run["xids"], run["model"], run["attempts"][0]["kind"]) == ([], None, None)


def test_a_token_writes_only_to_its_own_runs(site):
    first, second, ingest = Writer("viewer", "u1"), Writer("viewer", "u2"), Writer("ingest")
    deliver(site, FakeWorker("r1", user="u2").tell(), writer=first)
    deliver(site, FakeWorker("r2", user="u2").tell(), writer=ingest)
    assert [run["user"] for run in site.ask("runs", id="r1,r2")["runs"]] == ["u1", "u2"]
    for id, writer in ("r1", second), ("r1", ingest), ("r2", first):
        with pytest.raises(BadInput, match="may not write"):
            deliver(site, FakeWorker(id, start=5).tell([0], loss=1), writer=writer)
        with pytest.raises(BadInput, match="may delete"):
            delete_run(site.catalog, writer, id)
    delete_run(site.catalog, second, "r2")
    assert [(run["id"], run["metrics"]) for run in site.ask("runs")["runs"]] == [("r1", {})]
