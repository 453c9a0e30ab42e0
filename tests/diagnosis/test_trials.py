"""A few of the benchmark's simulated trials, through the real ingest and store."""

import numpy as np
import pytest

from bench.why import FEW_SIGNALS, START, answer_to, ask, is_right, store_plot
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.demo.cluster.scenario import (
    FOREVER,
    SCENARIOS,
    Scenario,
    draw_fault,
    draw_run,
)
from fastcol_server.demo.cluster.training import train
from fastcol_server.demo.cluster.trials import draw_trial
from fastcol_server.demo.cluster.wiring import Wiring


@pytest.mark.parametrize(("seed", "scenario"), list(enumerate(SCENARIOS)))
def test_each_scenario_is_traced_to_its_part(tmp_path, seed, scenario):
    trial = draw_trial(seed, scenario, START, hosts_max=6)
    answer = answer_to(trial, tmp_path / "data")
    assert is_right(trial, answer), answer["summary"]


@pytest.mark.parametrize(
    ("seed", "scenario"), [(505, "storm"), (507, "congestion"), (526, "drops")]
)
def test_without_switch_data_no_wrong_part_is_named(tmp_path, seed, scenario):
    trial = draw_trial(seed, scenario, START, hosts_max=8)
    trial = trial._replace(setup=trial.setup._replace(lacks=trial.setup.lacks | FEW_SIGNALS))
    answer = answer_to(trial, tmp_path / "data")
    assert answer["layer"] in (trial.layer, "unknown") and answer["cause"]
    assert answer["component"] is None


def two_jobs(*scenarios):
    chance, wiring = np.random.default_rng(3), Wiring([f"n{n}" for n in range(8)], 2)
    runs = [draw_run(chance, str(n), np.arange(4) + 4 * n, START, FOREVER) for n in (0, 1)]
    faults = [
        draw_fault(chance, wiring, scenario, run, START + 600, FOREVER)
        for scenario, run in zip(scenarios, runs, strict=True)
    ]
    return Scenario(wiring, runs, faults, seed=3)


def test_another_jobs_storm_beyond_the_spines_does_not_hide_a_deadlock(tmp_path):
    store_plot(tmp_path / "data", two_jobs("deadlock", "storm"), START, START + 1200)
    with Folder(tmp_path / "data", FEATURES).reading() as planner:
        assert [ask(planner, job)["cause"] for job in "01"] == ["pfc_deadlock", "pfc_storm"]


def test_in_the_simulation_all_ranks_slow_together_and_look_busy():
    plot = two_jobs("congestion", "thermal")._replace(noise=0)
    gpus = train(plot, START + np.array([300, 750]), np.random.default_rng(0)).gpus
    assert gpus["gpu_util"].min() > 90
    throughput = gpus["nccl_ops"][..., 1] / gpus["nccl_ops"][..., 0]
    for fault in plot.faults:
        assert throughput[fault.run.hosts] == pytest.approx(1 - fault.loss, abs=0.04)
