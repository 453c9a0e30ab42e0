"""One job's figures and findings, on cases worked by hand."""

import re
from collections import Counter
from pathlib import Path

import orjson
import pytest
from pytest import approx

from fastcol.errors import BadInput
from fastcol.metrics import BY_NAME
from fastcol.wire.records import Event, Hold, Job, Labels, Samples, Source
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.jobs.report import findings, windows
from fastcol_server.features.jobs.tables.jobs import Jobs
from tests.rig import DAY, T0
from tests.site import HOUR, record, sighting

BUSY = {"gpu_util": 98, "sm_active": 80, "mem_used": 70_000, "mem_total": 80_000}
IDLE = {"gpu_util": 0, "sm_active": 0, "mem_used": 0, "mem_total": 80_000}


def test_the_figures_of_two_gpus(site):
    site.gpu(0, 0, 3 * HOUR, **BUSY, power=600, tensor_active=50)
    site.gpu(
        1, 0, 3 * HOUR, **BUSY | {"sm_active": 40, "mem_used": 75_000}, power=300, tensor_active=20
    )
    site.deliver(sighting("1", 1807, 1807 + 2 * HOUR, gpus=(0, 1)))
    job = site.ask("job", id="1")
    assert (job["basis"], job["coverage"], job["gpus"], job["model"]) == ("sm_active", 1, 2, "H100")
    hours = [job[f"{name}_gpu_hours"] for name in ("allocated", "active", "idle")]
    assert hours == approx([4, 2 * 0.8 + 2 * 0.4, 1.6])
    assert (job["energy_kwh"], job["means"]["tensor_active"]) == approx((1.8, 35))
    assert (job["mem_peak_mib"], job["mem_total_mib"]) == (75_000, 80_000)
    assert [finding["kind"] for finding in job["findings"]] == ["imbalance"]


def test_a_healthy_job_gets_no_finding(site):
    for gpu in range(4):
        site.gpu(gpu, 0, HOUR, **BUSY)
    site.deliver(sighting("1", 0, HOUR, gpus=range(4), cpus=8, cpu_s=8 * HOUR))
    assert site.findings() == {}


def test_a_job_that_never_opens_its_gpu_is_idle(site):
    site.gpu(0, 0, HOUR, **IDLE)
    site.deliver(sighting("1", 0, HOUR, used_gpus=0))
    assert list(site.findings()) == ["idle"]
    assert "no process of the job" in site.findings()["idle"]["evidence"]
    assert site.ask("jobs", where="finding=idle")["jobs"][0]["idle_gpu_hours"] == 1


def test_one_gpu_of_eight(site):
    for gpu in range(8):
        site.gpu(gpu, 0, HOUR, **(IDLE if gpu else BUSY))
    site.deliver(sighting("1", 0, HOUR, gpus=range(8)))
    assert site.findings()["unused_gpus"]["summary"] == "It used 1 of its 8 GPUs."
    assert site.ask("job", id="1")["reclaimable_gpu_hours"] == 7


def test_an_idle_stretch_is_found_though_the_mean_looks_fine(site):
    site.gpu(0, 0, 8 * HOUR, **BUSY)
    site.gpu(0, 8 * HOUR, 10 * HOUR, **IDLE)
    site.deliver(sighting("1", 0, 10 * HOUR))
    job = site.ask("job", id="1")
    assert (job["activity"], job["reclaimable_gpu_hours"]) == approx((64, 2))
    assert job["idle_stretches"] == [{"from": T0 + 8 * HOUR, "to": T0 + 10 * HOUR}]
    assert "runs to its end" in site.findings()["idle_stretch"]["evidence"]


def test_a_gap_is_no_idle_stretch(site):
    site.gpu(0, 0, 4 * HOUR, **BUSY)
    site.gpu(0, 5 * HOUR, 10 * HOUR, **BUSY)
    site.deliver(sighting("1", 0, 10 * HOUR))
    assert (site.findings(), site.ask("job", id="1")["coverage"]) == ({}, 0.9)


@pytest.mark.parametrize("agent_saw_until", [HOUR, 2 * HOUR])
def test_with_half_the_data_missing_there_is_no_accusation(site, agent_saw_until):
    site.gpu(0, 0, HOUR, **IDLE)
    site.deliver(
        sighting("1", 0, agent_saw_until, ended=False), record("1", start=0, end=2 * HOUR, gpus=1)
    )
    job = site.ask("job", id="1")
    assert (job["coverage"], job["idle_gpu_hours"]) == (0.5, None)
    assert list(site.findings()) == ["thin_coverage"]


@pytest.mark.parametrize(
    ("levels", "fields", "kinds", "basis"),
    [
        (BUSY | {"sm_active": 9}, {}, ["busy_not_working"], "sm_active"),
        (BUSY | {"sm_active": 0}, {}, [], "gpu_util"),  # a dead sensor
        ({"gpu_util": 98}, {}, [], "gpu_util"),
        ({"gpu_util": 30}, {"cpus": 2, "cpu_s": 1.95 * HOUR}, ["cpu_starved"], "gpu_util"),
        ({"gpu_util": 30}, {"io_stall_s": 900}, ["io_starved"], "gpu_util"),
        (BUSY, {"oom_kills": 1}, ["out_of_memory"], "sm_active"),
        (BUSY | {"throttle": 0x44}, {}, ["throttled"], "sm_active"),
        (BUSY | {"throttle": 0x04}, {}, ["power_capped"], "sm_active"),
        ({"power": 70}, {}, ["thin_coverage"], None),
    ],
)
def test_findings(site, levels, fields, kinds, basis):
    site.gpu(0, 0, HOUR, **levels)
    site.deliver(sighting("1", 0, HOUR, **fields))
    assert (list(site.findings()), site.ask("job", id="1")["basis"]) == (kinds, basis)
    assert all(site.ask("jobs", where=f"finding={kind}")["jobs"] for kind in kinds)
    assert all(f["evidence"] and f["advice"] for f in site.findings().values())


def test_a_small_job_would_fit_a_slice(site):
    site.gpu(0, 0, HOUR, gpu_util=30, sm_active=10, mem_used=12_000, mem_total=81_559)
    site.deliver(sighting("1", 0, HOUR))
    assert "2g.20gb" in site.findings()["fits_smaller"]["advice"]


@pytest.mark.parametrize(
    ("busy_s", "util", "advice"),
    [
        (12, None, ("3g.40gb", "15% longer")),  # on 1g it would take 1.7 times as long
        (12, 100, ("3g.40gb", "15% longer")),
        (2, None, ("1g.10gb", "12% longer")),
        (20, None, None),
    ],
)
def test_a_slice_is_judged_by_the_busy_seconds(site, busy_s, util, advice):
    bursts = [second % 100 < busy_s for second in range(HOUR)]
    columns = [[9800 * on for on in bursts], [100 * (util or 100 * on) for on in bursts]]
    site.gpu(0, 0, HOUR, mem_used=5000, mem_total=81_559)
    site.send(Samples("gpu", "GPU-n1-0", T0, 1, HOUR, ["sm_active", "gpu_util"], columns))
    site.deliver(sighting("1", 0, HOUR))
    found = site.findings().get("fits_smaller")
    assert bool(found) == bool(advice)
    assert not advice or (advice[0] in found["advice"] and advice[1] in found["evidence"])


def test_a_job_that_is_95_percent_idle_is_waste_in_every_view(site):
    site.gpu(0, 0, HOUR, **BUSY | {"gpu_util": 6, "sm_active": 5})
    site.gpu(1, 0, HOUR, gpu_util=50)
    site.gpu(2, 0, HOUR, **BUSY)
    starved = sighting("2", 0, HOUR, gpus=[1], cpus=2, cpu_s=2 * HOUR)
    site.deliver(sighting("1", 0, HOUR), starved, sighting("3", 0, HOUR, gpus=[2]))
    assert site.findings()["mostly_idle"]["summary"] == "Its GPUs were 95% idle."
    assert "its GPUs were 95% idle" in site.ask("why", id="1")["summary"]
    assert {job["job"] for job in site.ask("jobs", where="finding=waste")["jobs"]} == {"1", "2"}


def test_the_dashboard_knows_the_same_findings():
    text = (Path(__file__).parents[3] / "web/lib/jobs.js").read_text()
    named, waste = text.partition("export const OWNERS")[0].split("export const WASTE")
    assert {*re.findall(r"\t(\w+): ", named)} == {*findings.KINDS}
    assert {*re.findall(r'"(\w+)"', waste)} == {*findings.WASTE}


@pytest.mark.parametrize("levels", [{"power": 500}, {"gpu_util": 90}])
@pytest.mark.parametrize("until", [HOUR // 2, HOUR])
def test_job_and_why_give_one_coverage(site, levels, until):
    site.gpu(0, 0, until, **levels)
    site.deliver(sighting("1", 0, HOUR))
    coverage = until / HOUR * ("gpu_util" in levels)
    site.store.seal_all()
    for _ in range(2):
        assert [site.ask(name, id="1")["coverage"] for name in ("job", "why")] == [coverage] * 2
        site.now += 200 * DAY
        site.store.expire(Retention(DAY, DAY, DAY, 0))


def test_a_large_jobs_idle_stretches_are_found_to_30_s(site, monkeypatch):
    monkeypatch.setattr(windows, "WINDOWS_READ_MAX", 500)
    stretches = [(600, 3000), (HOUR + 600, 3 * HOUR + 30)]
    for gpu in range(3):
        rests = [*stretches, (4 * HOUR, 5 * HOUR) if gpu else (0, 0)]  # GPU 0 works on
        level = 8000 if gpu else 3000
        values = [level * all(not a <= t < b for a, b in rests) for t in range(0, 6 * HOUR, 30)]
        site.send(Samples("gpu", f"GPU-n1-{gpu}", T0, 30, len(values), ["sm_active"], [values]))
    site.deliver(sighting("1", 0, 6 * HOUR, gpus=range(3)))
    job = site.ask("job", id="1")
    assert [(one["from"] - T0, one["to"] - T0) for one in job["idle_stretches"]] == stretches
    assert (job["idle_step"], job["reclaimable_gpu_hours"]) == (30, approx(3 * 9030 / HOUR))


@pytest.mark.parametrize("has_expired", [False, True])
def test_a_summary_of_the_first_release_is_redone_as_far_as_its_data_lasts(site, has_expired):
    site.gpu(0, 0, 600, **BUSY | {"gpu_util": 6, "sm_active": 5})
    site.gpu(0, 600, HOUR, **BUSY)
    site.deliver(sighting("1", 0, 600))
    site.store.seal_all()
    before, details = site.ask("job", id="1"), site.catalog[Jobs].details(1)
    old = {name: details[name] for name in ("seen", "prorated", "gpus", "idle_stretches", "xids")}
    if has_expired:
        site.now += 200 * DAY
        site.store.expire(Retention(DAY, DAY, 999 * DAY, 0))
    with site.catalog.transaction():
        run = site.catalog.database.execute
        run("UPDATE job_summaries SET summary = ?", orjson.dumps(old | {"findings": []}))
        run("UPDATE jobs SET findings = ''")
        run("DELETE FROM job_host_gpus")
    site.restart()
    assert site.attempts("findings") == [(["mostly_idle"],)]
    assert site.ask("job", id="1") == before


def test_only_its_own_xids_are_a_jobs(site):
    site.gpu(0, 0, HOUR, **BUSY)
    site.deliver(sighting("1", 100, 200))
    for gpu, second in ((0, 50), (0, 150), (1, 150)):
        site.send(Event("gpu", f"GPU-n1-{gpu}", T0 + second, "xid", "", {"xid": 79}))
    assert [xid["time"] - T0 for xid in site.ask("job", id="1")["xids"]] == [150]
    assert "hardware" in site.findings()["xid"]["advice"]


@pytest.mark.parametrize(
    ("codes", "severity", "word"),
    [
        ([63], "note", "stop no job"),
        ([63, 31], "problem", "application"),
        ([63, 48], "problem", "hardware"),
    ],
)
def test_an_xid_is_judged_by_its_class(codes, severity, word):
    (finding,) = findings.xid_findings(Counter((code, "n1") for code in codes))
    assert (finding.severity, word in finding.advice) == (severity, True)


@pytest.mark.slow
def test_a_storm_of_one_xid_hides_no_other(site):
    site.gpu(0, 0, HOUR, **BUSY)
    site.deliver(sighting("1", 0, HOUR))
    codes = [48, *[13] * 18_000, 79]
    events = [
        Event("gpu", "GPU-n1-0", T0 + 100 + n // 9, "xid", str(n), {"xid": code, "message": str(n)})
        for n, code in enumerate(codes)
    ]
    for at in range(0, len(events), 5000):
        site.send(*events[at : at + 5000])
    xids, finding = site.ask("job", id="1")["xids"], site.findings()["xid"]
    assert (len(xids), xids[0]["xid"], xids[-1]["xid"]) == (10_000, 48, 79)
    assert finding["summary"] == "Its GPUs reported 18,002 XID errors."
    assert finding["evidence"] == "XID 48 on n1 (1x), XID 79 on n1 (1x), XID 13 on n1 (18,000x)."
    assert "hardware" in finding["advice"]
    assert "XID 48" in site.ask("why", id="1")["summary"]


def test_a_mig_instance_counts_by_its_slices(site):
    instance = "GPU-p/1/3g.40gb"
    site.send(
        Labels("mig", instance, T0, {"profile": "3g.40gb", "gpu": "0"}),
        Samples("gpu", "GPU-p", T0, HOUR, 7, ["power"], [[700 * BY_NAME["power"].scale] * 7]),
        Samples("mig", instance, T0, HOUR, 7, ["sm_active"], [[5000] * 7]),
        Job("1", T0 + 7 * HOUR, {"start": T0}, {}, [Hold("mig", instance, T0, T0 + 7 * HOUR, 1)]),
    )
    job = site.ask("job", id="1")
    assert (job["allocated_gpu_hours"], job["active_gpu_hours"]) == approx((3, 1.5))
    assert job["energy_kwh"] == approx(2.1)


@pytest.mark.parametrize(
    ("hosts", "gpus", "activity"),
    [({"n1": [1]}, 1, 20), ({"n1": None}, 2, 40), ({"n1": None}, 1, None)],
)
def test_the_schedulers_record_joins_a_log_that_comes_later(site, hosts, gpus, activity):
    site.deliver(record("1", hosts, start=0, end=HOUR, gpus=gpus))
    assert site.attempts("activity") == [(None,)]
    for index, level in enumerate((6000, 2000)):
        site.send(Samples("gpu", index, T0, HOUR, 1, ["gpu_util"], [[level]]), source=Source.FILE)
    site.store.seal_all()
    assert site.attempts("activity") == [(activity and approx(activity),)]


def test_a_summary_follows_late_data_and_outlives_the_fine_tiers(site):
    site.gpu(0, 0, 600, **IDLE)
    site.deliver(sighting("1", 300, 1500))
    site.store.seal_all()
    assert site.attempts("coverage") == [(0.25,)]
    site.gpu(0, 600, HOUR, **BUSY)
    site.store.seal_all()
    assert site.attempts("coverage", "activity") == [(1, approx(60))]
    before = site.ask("job", id="1")
    site.now += 200 * DAY
    for hours_kept in (999 * DAY, DAY):
        site.store.expire(Retention(DAY, DAY, hours_kept, 0))
        assert site.ask("job", id="1") == before


def test_queries_group_and_filter_by_job(site):
    site.gpu(0, 0, 300, power=100)
    site.gpu(0, 300, 900, power=400)
    site.deliver(
        sighting("1", 0, 300, user="a"),
        sighting("2", 300, 600, share=0.25, user="a"),
        sighting("3", 300, 600, share=0.5, user="b"),
    )
    assert site.by("job", "power", "seconds") == {"1": 300, "2": 75, "3": 150, None: 375}
    assert site.by("user", "power") == {"a": 160, "b": 400, None: 400}
    alone = site.figures("power", step=300, where={"job": ["3"]})
    assert (alone["mean"], alone["coverage"]) == ([400], [1])


def test_a_finding_that_does_not_exist_is_no_empty_list(site):
    with pytest.raises(BadInput, match="no finding 'slow', only idle, "):
        site.ask("jobs", where="finding=slow")
