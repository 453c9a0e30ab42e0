"""An exporter's job labels become spans."""

import random

import pytest
from pytest import approx

from fastcol.sources.exporters.naming import meaning_of
from fastcol.wire.records import Hold, Job, Source
from tests.prometheus.inputs.exporter import card, gpu, line
from tests.rig import T0

UTIL, TEMP = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_GPU_TEMP"


def play(site, jobs, until, label="hpc_job", since=0, skip=range(0)):
    """Scrapes of a GPU whose `jobs` each have a range."""
    for time in range(since, until, 30):
        present = [job for job, (start, end) in jobs.items() if start <= time < end] or [""]
        if time not in skip:
            site.scrape("".join(line(UTIL, gpu("n1", **{label: j}), 80) for j in present), time)


@pytest.mark.parametrize(
    ("labels", "job"),
    [
        ({"hpc_job": "123_4"}, "123_4"),
        ({"jobid": "9", "userid": "5"}, "9"),
        ({"pod": "p", "namespace": "ml", "container": "c"}, "ml/p"),
        ({"pod_name": "p", "pod_namespace": "ml"}, "ml/p"),
        ({"exported_pod": "p", "exported_namespace": "ml", "pod": "x", "namespace": "y"}, "ml/p"),
        ({"pod": "nvidia-dcgm-exporter-x7", "namespace": "gpu-operator"}, None),
        ({"pod": "", "namespace": "", "hpc_job": "", "job": "dcgm"}, None),
    ],
)
def test_each_spelling_names_the_job(labels, job):
    found = meaning_of(UTIL, gpu("n1", **labels)).job
    assert (found and found[0]) == job


def test_jobs_follow_each_other_and_add_no_series(site):
    play(site, {"1": (60, 300), "2": (300, 900)}, 900)
    assert site.holds("n1") == [("1", 60, 300, 1), ("2", 300, 900, 1)]
    jobs = {job["job"]: job for job in site.ask("jobs")["jobs"]}
    assert (jobs["1"]["state"], jobs["1"]["end"], jobs["2"]["state"]) == (
        "ENDED",
        T0 + 300,
        "RUNNING",
    )
    assert len(site.ask("entities")["entities"]) == 1
    assert site.total("gpu_util", "seconds") == 900


def test_pods_that_share_a_gpu_never_sum_to_more_than_it(site):
    play(site, {"a": (0, 1800), "b": (300, 900), "c": (600, 1200)}, 2100, "pod")
    held = {pod: site.ask("job", id=f"default/{pod}")["allocated_gpu_hours"] for pod in "abc"}
    assert held == approx({"a": 1300 / 3600, "b": 250 / 3600, "c": 250 / 3600}, abs=1e-3)
    assert site.total("gpu_util", "seconds") == 2100


def test_a_job_keeps_its_gpu_through_missing_data_and_is_not_accused(site):
    play(site, {"1": (0, 900)}, 1200, skip=range(240, 690))
    job = site.ask("job", id="1")
    assert site.holds("n1") == [("1", 0, 900, 1)]
    assert job["coverage"] == approx(0.5) and job["idle_gpu_hours"] is None


def test_a_requeued_job_has_two_attempts_and_a_restart_makes_none(site):
    play(site, {"1": (0, 300)}, 600)
    play(site, {"1": (600, 1500)}, 900, since=600)
    site.restart()
    play(site, {"1": (600, 1500)}, 1800, since=900)
    attempts = site.ask("job", id="1")["attempts"]
    assert sorted((a["start"] - T0, a["end"] - T0) for a in attempts) == [(0, 300), (600, 1500)]


@pytest.mark.parametrize("seed", range(4))
def test_shards_that_lag_change_no_span(site, seed):
    chance = random.Random(seed)
    requests = [
        (time + lag, (name, gpu("n1", hpc_job=str(time // 300 + 1)), [(time, 50)]))
        for name, lag in ((UTIL, 0), (TEMP, chance.uniform(0, 200)))
        for time in range(0, 1500, 30)
    ]
    for _, request in sorted(requests, key=lambda pair: pair[0]):
        site.write(request)
    assert site.holds("n1")[:4] == [(str(n + 1), 300 * n, 300 * n + 300, 1) for n in range(4)]
    assert len(site.ask("jobs")["jobs"]) == 5


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("start", [0, 10, 70])
def test_a_job_that_the_agent_sees_too_counts_once(site, order, start):
    fields = {"start": T0 + start, "end": T0 + 630, "cluster": "north", "user": "u1", "cpus": 8}
    seen = Job("7", T0 + 630, fields, {}, [Hold("gpu", card("n1"), T0 + start, T0 + 630, 1.0)])
    labelled = gpu("n1.site", UUID=card("n1"), jobid="7", userid="4000000", cluster="other")
    for deliver in [
        lambda: site.send(seen),
        lambda: site.write((UTIL, labelled, [(time, 50) for time in range(30, 630, 30)])),
    ][::order]:
        deliver()
    [job] = site.ask("jobs")["jobs"]
    assert (job["user"], job["cluster"], job["cpus"], job["nodes"]) == ("u1", "north", 8, 1)
    report = site.ask("job", id="7")
    assert report["allocated_gpu_hours"] == approx((630 - min(start, 30)) / 3600, abs=1e-3)
    assert [use["cpus"] for use in report["host_use"]] == [8]


def test_the_schedulers_record_adds_the_owner(site):
    play(site, {"7": (30, 600)}, 900)
    fields = {"start": T0 + 20, "end": T0 + 610, "user": "u1", "gpus": 1, "state": "COMPLETED"}
    site.send(Job("7", T0 + 610, fields, {"n1": None}), host="sacct", source=Source.SCRAPE)
    assert site.by("user", "gpu_util", "seconds")["u1"] == 570


def test_jobstats_gives_the_job_as_a_value(site):
    labels = {"minor_number": "0", "name": "Simulated A100", "uuid": card("n1")}
    for time in range(0, 600, 30):
        job = 41 if 60 <= time < 300 else 0
        values = {"duty_cycle": 90, "jobId": job, "jobUid": job and 4_000_000}
        site.scrape("".join(line(f"nvidia_gpu_{k}", labels, v) for k, v in values.items()), time)
    assert site.holds("t1") == [("41", 60, 300, 1)]
    assert site.by("user", "gpu_util")["4000000"] == 90


def test_activity_that_sticks_at_zero_gives_no_idle_verdict(site):
    labels = gpu("n1", hpc_job="7")
    for time in range(0, 600, 30):
        site.scrape(line(UTIL, labels, 100) + line("DCGM_FI_PROF_SM_ACTIVE", labels, 0), time)
    job = site.ask("job", id="7")
    assert job["basis"] == "gpu_util" and not job["findings"]
