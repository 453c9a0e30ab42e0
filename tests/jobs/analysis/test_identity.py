"""Jobs and hosts that share a name, and records that say less than the agents saw."""

import pytest

from fastcol.errors import BadInput
from fastcol_server.core.inventory.timeline import HostRow
from tests.processes import fastcol
from tests.site import HOUR, record, sighting

N1 = {"n1": None}


@pytest.fixture
def twins(site):
    site.gpu(0, 0, HOUR, host="n1.north", gpu_util=80)
    site.gpu(0, 0, HOUR, host="n1.south", gpu_util=10)
    with site.catalog.transaction():
        rows = [HostRow(f"n1.{name}", 0, {"cluster": name}) for name in ("north", "south")]
        site.catalog.entities.set_host_labels(rows)
    return site


def test_of_two_hosts_with_one_name_a_job_gets_its_own_cluster_s(twins):
    for job, cluster in (("1", "north"), ("2", "south")):
        twins.deliver(record(job, N1, cluster=cluster, user=cluster, start=0, end=HOUR, gpus=1))
    assert sorted(twins.attempts("job", "activity")) == [("1", 80), ("2", 10)]
    rows = twins.ask("usage", by="cluster,user", start=0, end=HOUR)["rows"]
    hours = {(*row["labels"].values(),): row["allocated_gpu_hours"] for row in rows}
    assert {k: v for k, v in hours.items() if v} == {("north", "north"): 1, ("south", "south"): 1}


def test_it_gets_neither_where_nothing_tells_them_apart(twins):
    twins.deliver(record("1", N1, start=0, end=HOUR, gpus=1))
    assert twins.attempts("allocated_gpu_hours", "activity") == [(1, None)]


def test_a_record_with_no_gpus_yields_to_the_agents(site):
    site.gpu(0, 0, HOUR, gpu_util=50)
    site.deliver(record("1", N1, start=0, end=HOUR, gpus=0), sighting("1", 0, HOUR))
    site.deliver(record("2", {"n1": [0]}, start=1, end=HOUR, gpus=0))
    assert site.attempts("gpus", "allocated_gpu_hours", "coverage", "idle_gpu_hours") == [
        (1, 1, 1, 0.5),
        (0, 0, None, None),
    ]


def test_a_job_on_unlabelled_gpus_counts_toward_its_own_cluster(site):
    site.gpu(0, 0, 2 * HOUR, gpu_util=50)
    site.deliver(record("1", N1, cluster="a", start=0, end=HOUR, gpus=1))
    period = {"start": 0, "end": 2 * HOUR}
    assert site.ask("usage", where="cluster=a", **period)["total"]["active_gpu_hours"] == 0.5
    rows = site.ask("usage", by="cluster", **period)["rows"]
    assert [(row["labels"]["cluster"], row["installed_gpu_hours"]) for row in rows] == [
        ("a", None),
        (None, 1),
    ]


def test_a_number_stands_for_its_tasks_and_components(site):
    for job in ("7_0", "7_91", "7+1", "7_x", "70", "70_1"):
        site.deliver(record(job, start=0, end=60, gpus=1))
    assert {job["job"] for job in site.ask("jobs", where="job=7")["jobs"]} == {"7_0", "7_91", "7+1"}
    assert len(site.ask("job", id="70")["attempts"]) == 1
    with pytest.raises(BadInput, match="job 7 has parts, such as 7"):
        site.ask("job", id="7")


def test_another_cluster_s_job_is_no_attempt(tmp_path):
    rows = [("a", "REQUEUED", 0), ("b", "FAILED", 100), ("a", "COMPLETED", 200)]
    lines = [f"7,{c},{state},{1750000000 + t},{1750000050 + t},1\n" for c, state, t in rows]
    (tmp_path / "jobs.csv").write_text("id,cluster,state,start,end,gpus\n" + "".join(lines))
    data = "--data", str(tmp_path / "data")
    fastcol("import", str(tmp_path / "jobs.csv"), *data)
    shown = fastcol("job", "7", "--attempt", "2", *data)
    assert "Job 7: COMPLETED" in shown.stdout and "2 of 2" in shown.stdout
    assert "also used on b" in shown.stderr
