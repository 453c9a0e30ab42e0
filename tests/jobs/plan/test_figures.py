"""Small cases, worked by hand."""

import numpy as np
import pytest
from pytest import approx

from fastcol_server.features.jobs.plan.candidates import Candidate
from fastcol_server.features.jobs.plan.forecast import estimate
from tests.jobs.plan.jobs import HOUR, job, plan, plans

GIB = 1024
WEEK = 168


def test_demand_counts_queued_work():
    # By hour: 4 4 6 6 2 2 3 0 0 0. The last job was cancelled while it waited.
    found = plan([job(0, 0, 4, 4), job(2, 4, 7, 2), job(6, None, 7)], [0, 5, 10])
    assert found["demand"] == {
        "mean": 2.7,
        "median": 2,
        "p95": 6,
        "peak": 6,
        "running": [3.6, 0.8],
        "queued": [0.8, 0.2],
        "peaks": [6, 3],
        "running_mean": 2.2,
        "means": [4.4, 1],
    }
    assert found["gpu_hours"] == 22
    assert found["jobs"] == {"total": 3, "replayed": 2, "never_started": 1, "no_submit": 0}
    assert found["observed_wait_p95_s"] == 2 * HOUR


@pytest.mark.parametrize(
    ("wait_s", "node_gpus", "gpus", "waited"),
    [(0, 1, 6, 0), (0, 4, 8, 0), (2 * HOUR - 1, 1, 6, 0), (2 * HOUR, 1, 4, 2 * HOUR)],
)
def test_the_pool_for_a_target(wait_s, node_gpus, gpus, waited):
    needed = plan([job(0, 0, 4, 4), job(2, 4, 7, 2)], [0, 10], wait_s, node_gpus)["needed"]
    assert (needed["gpus"], needed["wait_p95_s"]) == (gpus, waited)
    assert (needed["nodes"], needed["allocated"]) == (gpus / node_gpus, approx(2.2 / gpus))


def test_one_job_in_twenty_may_be_late():
    jobs = [job(at, at, at + 1) for at in range(19)]
    assert plan([*jobs, job(18, 19, 20)], [0, 20])["needed"]["gpus"] == 1
    assert plan([*jobs[1:], job(18, 19, 20)], [0, 20])["needed"]["gpus"] == 2


def test_a_pool_is_never_smaller_than_the_mean_load():
    assert plan([job(0, 0, 10)] * 5, [0, 10], 1000 * HOUR)["needed"]["gpus"] == 5


def test_the_range_cuts_jobs_and_a_held_job_is_not_demand():
    running, held = job(0, 1, None, 2, seen=30), job(5, 15, 16, eligible=14)
    found = plan([running, held, job(0, 0, 10, 64)], [10, 20])
    assert (found["gpu_hours"], found["demand"]["queued"]) == (21, [0.1])
    assert (found["needed"]["gpus"], found["observed_wait_p95_s"]) == (3, HOUR)


def test_what_is_not_known_is_counted():
    jobs = [job(None, 0, 1), job(0, 0, 1, None), job(0, 0, 1, 0), job(0, None, 1, account=None)]
    found = plans(jobs, [0, 1])
    seen, waiting = found["groups"]
    assert found["unsized_jobs"] == 1
    assert (seen["jobs"]["no_submit"], seen["observed_wait_p95_s"]) == (1, None)
    assert (waiting["group"], waiting["needed"], waiting["demand"]["peak"]) == (None, None, 1)


def test_teams_that_take_turns_need_fewer_gpus_together():
    jobs = [job(0, 0, 1, 4), job(1, 1, 3, 4, account="b"), job(0, 0, 1, model="H100")]
    found = plans(jobs, [0, 3], limit=2)
    sizes = [
        (p["group"], p["model"], p["needed"]["gpus"]) for p in found["groups"] + found["pools"]
    ]
    assert sizes == [("b", "A100", 4), ("a", "A100", 4), (None, "A100", 4), (None, "H100", 1)]
    assert found["omitted"] == 1


def test_reclaiming_touches_only_jobs_with_enough_telemetry():
    idle = job(0, 0, 4, 2, reclaimable_s=6 * HOUR)
    thin = job(1, 1, 2, 2, reclaimable_s=HOUR, idle_s=None)
    found = plan([idle, thin], [0, 4])["reclaim"]
    assert found == {"gpu_hours": 6, "gpus": 2, "saved_gpus": 2, "unknown": 0.2}
    assert plan([thin], [0, 4])["reclaim"]["gpu_hours"] is None


@pytest.mark.parametrize(
    ("name", "bound", "free"),
    [
        ("tensor", {"tensor_active": 50}, {"tensor_active": 49}),
        ("fp64", {"fp64_active": 50}, {"fp64_active": 0}),
        ("memory_bandwidth", {"dram_active": 60}, {"dram_active": 59}),
        ("memory_size", *({"mem_peak_mib": mib, "mem_total_mib": 100} for mib in (90, 89))),
        ("interconnect", {"pcie": 15 * GIB}, {"pcie": 14 * GIB, "nvlink": 139 * GIB}),
        ("interconnect", {"pcie": 0, "nvlink": 140 * GIB}, {"pcie": 0, "nvlink": 0}),
        ("power", *({"power": watts, "power_limit": 400} for watts in (360, 359))),
    ],
)
def test_missing_telemetry_is_unknown_rather_than_not_bound(name, bound, free):
    partial = job(0, 0, 2, pcie=0, power=1, mem_peak_mib=1)
    thin = job(0, 0, 4, **bound, idle_s=None)
    jobs = [job(0, 0, 1, **bound), job(0, 0, 1, 2, **free), partial, thin, job(0, 0, 1)]
    assert plan(jobs, [0, 4])["bound"][name] == {"bound": 0.1, "not_bound": 0.2, "unknown": 0.7}


def test_memory_is_weighted_by_gpu_hours():
    jobs = [
        job(0, 0, 6, mem_peak_mib=5 * GIB),
        job(0, 0, 1, 2, mem_peak_mib=70 * GIB),
        job(0, 0, 2),
    ]
    memory = plan(jobs, [0, 6])["memory"]
    assert {b["up_to_gib"]: b["share"] for b in memory.pop("bins") if b["share"]} == {
        5: 0.6,
        80: 0.2,
    }
    assert memory == {"median_gib": 5, "p95_gib": 70, "peak_gib": 70, "unknown": 0.2}


def back_to_back(**figures):
    """A job of four hours starts each hour, so four run at once."""
    return [job(at, at, at + 4, **figures) for at in range(10)]


@pytest.mark.parametrize(
    ("figures", "speedups", "gpus"),
    [
        ({"gpu_util": 100}, (4, None), [1, 1]),
        ({"gpu_util": 100}, (2, 4), [1, 2]),
        ({"gpu_util": 50}, (4, None), [1, 3]),  # 2 h of waiting on the host, and 0.5 h of work
        ({"sm_active": 100}, (4, None), [1, 4]),
        ({}, (0.5, None), [4, 8]),
        ({"gpu_util": 100, "mem_peak_mib": 60 * GIB}, (1, None), [4, 8]),  # two GPUs a job
    ],
)
def test_a_candidates_range(figures, speedups, gpus):
    candidate = Candidate("new", 40, *speedups, price=1000, power_w=500)
    [found] = plan(back_to_back(**figures), [0, 13], candidates=[candidate])["candidates"]
    assert (found["gpus"], found["cost"]) == (gpus, [1000 * count for count in gpus])
    assert found["kw"] == [count / 2 for count in gpus]
    too_large = "mem_peak_mib" in figures
    assert (found["fits"], found["too_large"], found["unknown"]) == (0, too_large, not too_large)


def test_a_speedup_holds_only_for_its_baseline():
    table = [
        Candidate("x", 80, 1),
        Candidate("x", 80, 4, baseline="a100", node_gpus=2),
        Candidate("y", 80, 2, baseline="A10"),
    ]
    jobs = back_to_back(gpu_util=100, model="NVIDIA A100-SXM4")
    [found] = plan(jobs, [0, 13], candidates=table)["candidates"]
    assert (found["name"], found["gpus"], found["nodes"], found["cost"]) == (
        "x",
        [2, 2],
        [1, 1],
        None,
    )


def growing(weeks):
    return [job(WEEK * w, WEEK * w, WEEK * (w + 1), 10 + w) for w in range(weeks)]


def test_a_steady_rise_is_forecast_by_its_trend():
    [month] = plan(growing(12), [0, 12 * WEEK])["forecast"]["months"]
    assert (month["method"], month["backtests"], month["last_month_error"]) == ("trend", 3, 4)
    assert (month["mean"], *month["interval"]) == approx((23.5,) * 3)
    assert (month["from"], month["to"]) == (12 * WEEK * HOUR, 16 * WEEK * HOUR)
    assert month["gpus"] == [26, 26]  # 23.5, and a little over the 1.5 that are spare now
    months = plan(growing(26), [0, 26 * WEEK])["forecast"]["months"]
    assert [(month["ahead"], month["mean"]) for month in months] == [(1, 37.5), (3, 45.5)]


def test_candidates_are_sized_and_priced_for_the_forecast():
    same = [Candidate("same", 80, 1, price=10, power_w=500)]
    found = plan(growing(26), [0, 26 * WEEK], candidates=same)
    [one], (near, far) = found["candidates"], found["forecast"]["months"]
    assert (one["ahead"], one["gpus"], one["past_gpus"]) == (3, far["gpus"], [35, 35])
    assert (one["gpus"], one["cost"], one["kw"]) == ([48, 48], [480, 480], [24, 24])
    [one] = plan(growing(26), [0, 26 * WEEK], candidates=same, ahead=2)["candidates"]
    assert (one["ahead"], one["gpus"]) == (1, near["gpus"])


def test_a_faster_candidate_needs_fewer_for_the_forecast():
    hours = range(0, 26 * WEEK, 2)
    jobs = [job(h, h, h + 2, gpu_util=100) for h in hours for _ in range(8 + h // WEEK // 2)]
    table = [Candidate("same", 80, 1), Candidate("fast", 80, 2)]
    same, fast = plan(jobs, [0, 26 * WEEK], wait_s=HOUR, candidates=table)["candidates"]
    assert same["gpus"][0] > same["past_gpus"][1]
    assert fast["gpus"] == approx([count / 2 for count in same["gpus"]], abs=1)


def test_a_step_is_forecast_as_last_month():
    found = estimate(np.array([0.0] * 2 + [10.0] * 14), 1)
    assert (found.method, found.mean, found.last_month_error) == ("last_month", 10, 0)


def test_a_new_team_gets_no_forecast_however_long_the_range():
    found = plan(growing(11), [-50 * WEEK, 11 * WEEK])["forecast"]
    assert found == {"refused": "77 days of history, and a forecast needs 84", "months": []}


@pytest.mark.parametrize(("weeks", "ahead"), [(12, 1), (40, 1), (60, 3)])
@pytest.mark.parametrize("wanders", [False, True])
def test_the_interval_holds_about_as_often_as_it_says(weeks, ahead, wanders):
    chance, held = np.random.default_rng(weeks), []
    for _ in range(200):
        noise = chance.normal(0, 5, weeks + 4 * ahead)
        series = 300 + np.arange(len(noise)) + (noise.cumsum() if wanders else noise)
        low, high = estimate(series[:weeks], ahead).interval
        held.append(low <= series[-4:].mean() <= high)
    assert 0.7 <= np.mean(held) <= 0.92
