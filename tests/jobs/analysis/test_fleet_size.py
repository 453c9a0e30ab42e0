"""How many GPU-hours were installed: by data, by the scheduler and by an inventory."""

import csv
import io
import json

import pytest
from pytest import approx

from fastcol.errors import BadInput
from fastcol.wire.records import Inventory, Source
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.features.jobs.usage.fleet import is_model
from tests.jobs.analysis.test_usage import hours, outage
from tests.jobs.test_polling import Rig as Polled
from tests.processes import fastcol
from tests.rig import DAY, T0
from tests.site import HOUR, record

FLEET = ("installed", "unavailable", "unallocated", "unobserved_unallocated", "allocated")


def total(site, end=DAY, **more):
    return hours(site.ask("usage", start=0, end=end, **more)["total"], *FLEET)


def by_model(site):
    rows = site.ask("usage", by="model", start=0, end=HOUR)["rows"]
    return {
        row["labels"]["model"]: hours(row, "installed", "unallocated", "allocated") for row in rows
    }


def listed(site, host, gpus, start=None, end=None):
    times = (None if time is None else T0 + time for time in (start, end))
    site.send(Inventory(host, None, *times, gpus), source=Source.FILE)


def live(site, host, start, end, gpus=1):
    site.now = T0 + end
    for gpu in range(gpus):
        site.gpu(gpu, start, end, host=host, gpu_util=50)


def test_with_job_records_alone_the_size_is_unknown(site):
    site.deliver(record("1", {"n1": None}, start=0, end=HOUR, gpus=4, account="a"))
    report = site.ask("usage", by="cluster", step="1h", start=0, end=2 * HOUR)
    assert hours(report["total"], *FLEET, "uncounted") == [None, None, None, None, 4, 4]
    assert report["total"]["allocated_of_available"] is None
    assert report["rows"][0]["steps"]["available_gpu_hours"] == [None, None]
    site.close()
    table = fastcol("report", "--data", site.folder)
    assert ["installed", "unknown"] in [line.split() for line in table.stdout.splitlines()]
    assert "size is unknown" in table.stdout + table.stderr
    [row] = csv.DictReader(
        io.StringIO(fastcol("report", "--data", site.folder, "--format=csv").stdout)
    )
    assert (row["installed_gpu_hours"], float(row["allocated_gpu_hours"])) == ("", 4)


def test_a_cluster_that_only_jobs_name_has_no_size(site):
    site.gpu(0, 0, 2 * HOUR, gpu_util=50)
    site.deliver(record("1", {"n1": None}, start=0, end=HOUR, gpus=1, cluster="east"))
    report = site.ask("usage", by="cluster")
    assert hours(report["rows"][0], "installed", "allocated") == [None, 1]
    assert report["total"]["installed_gpu_hours"] == 2


def test_cloud_hosts_count_only_while_they_exist(site):
    for day in range(3):
        live(site, f"cloud{day}", day * DAY + 600, (day + 1) * DAY + 600, gpus=2)
    site.store.seal_all()
    for site.now in (T0 + 4 * DAY, T0 + 40 * DAY):
        assert total(site, 30 * DAY) == approx([144, 0, 144, 0, 0])


@pytest.mark.parametrize(
    ("news", "expected"),
    [
        (lambda site: live(site, "n1", 20 * DAY, 20 * DAY + HOUR), [481, 0, 2, 479, 0]),
        (lambda site: outage(site, "n1", DAY, 20 * DAY), [480, 456, 1, 23, 0]),
        (
            lambda site: site.deliver(
                record("1", {"n1": None}, start=19 * DAY, end=20 * DAY, gpus=1)
            ),
            [480, 0, 1, 455, 24],
        ),
        (lambda site: listed(site, "n1", {"h100": 1}, 0, 20 * DAY), [480, 0, 1, 479, 0]),
    ],
    ids=["comes back", "is down", "runs a job", "is in the inventory"],
)
def test_a_silent_host_was_installed_if_it(site, news, expected):
    live(site, "n1", 0, HOUR)
    site.store.seal_all()
    site.now = T0 + 30 * DAY
    assert total(site, 30 * DAY) == [1, 0, 1, 0, 0]
    news(site)
    site.now = T0 + 30 * DAY
    assert total(site, 30 * DAY) == approx(expected)


def test_sinfo_keeps_a_silent_host_installed_unless_it_is_powered_off(site, tmp_path_factory):
    for host in ("n1", "cloud"):
        live(site, host, 0, HOUR)
    sinfo = Polled(tmp_path_factory.mktemp("sinfo"), "sinfo")
    sinfo.now = T0
    sinfo.start()
    sinfo.standin.prints("n1,idle,Unknown,none", "cloud,idle~,Unknown,none")
    site.now = T0 + 2 * DAY
    site.send(*sinfo.poll(DAY), host="sinfo", source=Source.SCRAPE)
    assert total(site, 2 * DAY) == approx([25, 0, 2, 23, 0])


def test_a_gpu_that_fails_in_a_host_that_goes_on_is_still_installed(site):
    live(site, "n1", 0, HOUR, gpus=2)
    live(site, "n1", HOUR, DAY)
    site.now += DAY
    assert total(site, 20 * HOUR) == approx([40, 0, 21, 19, 0])


def test_an_inventory_adds_the_gpus_that_do_not_report(site):
    site.gpu(0, 0, DAY, model="NVIDIA H100 80GB", gpu_util=50)
    listed(site, "n1.example.org", {"h100": 2})
    listed(site, "n2", {"A100": 4}, 0)
    listed(site, "n2", {"A100": 8}, 12 * HOUR, 18 * HOUR)
    site.deliver(record("1", {"n2": None}, start=0, end=HOUR, gpus=3))
    outage(site, "n2", 11 * HOUR, 13 * HOUR)
    site.store.seal_all()
    assert total(site) == approx([48 + 96, 12, 24, 24 + 96 - 15, 3])
    assert by_model(site) == {"A100": [4, None, 3], "NVIDIA H100 80GB": [2, 1, 0]}
    listed(site, "n2", {"A100": 0}, 12 * HOUR)
    assert total(site)[0] == approx(48 + 48)


def test_a_job_that_names_no_host_leaves_other_models_alone(site):
    for gpu in range(2):
        site.gpu(gpu, 0, HOUR, model="NVIDIA H100", gpu_util=50)
        site.gpu(gpu, 0, HOUR, host="n2", model="NVIDIA A100-SXM4", gpu_util=50)
    site.deliver(record("1", start=0, end=HOUR, gpus=1, model="a100", user="alice"))
    expected = {"NVIDIA H100": [2, 2, 0], "NVIDIA A100-SXM4": [2, 1, 1]}
    assert by_model(site) == expected
    [own] = site.ask("usage", Scope("alice"), by="model")["rows"]
    assert (own["labels"], own["approximate"]) == ({"model": "NVIDIA A100-SXM4"}, False)
    site.deliver(record("2", start=0, end=HOUR, gpus=3, model="t4"))
    site.deliver(record("3", start=0, end=HOUR, gpus=3, model="h100", cluster="x", user="bob"))
    assert by_model(site) == expected | {"t4": [None, None, 3], "NVIDIA H100": [None, 0, 3]}


def test_a_job_with_no_host_and_no_model_is_spread_and_marked(site):
    listed(site, "n1", {"H100": 6})
    listed(site, "n2", {"A100": 2})
    site.deliver(record("1", start=0, end=HOUR, gpus=4))
    assert by_model(site) == {"H100": approx([6, None, 3]), "A100": approx([2, None, 1])}
    marks = [site.ask("usage", by=by)["total"]["approximate"] for by in ("model", "user")]
    assert marks == [True, False]


@pytest.mark.parametrize(
    ("name", "model", "fits"),
    [
        ("a100_80gb", "NVIDIA A100-SXM4-80GB", True),
        ("a100_40gb", "NVIDIA A100-SXM4-80GB", False),
        ("a10", "NVIDIA A100-SXM4-80GB", False),
        ("rtx6000", "Quadro RTX 6000", True),
        ("nvidia_h100_80gb_hbm3", "H100", True),
        ("T4|P100", "P100", True),
    ],
)
def test_a_schedulers_name_for_a_model(name, model, fits):
    assert is_model(name, model) == fits


@pytest.mark.parametrize(
    "bad",
    [("n1", None, T0, T0, {"": 1}), ("n1", None, None, None, {"": -1}), ("n1", 3, None, None, {})],
)
def test_a_wrong_record_is_refused(site, bad):
    with pytest.raises(BadInput):
        site.send(Inventory(*bad), source=Source.FILE)


def imported(folder, text, *options):
    (folder / "nodes.csv").write_text(text)
    words = "import", folder / "nodes.csv", "--data", folder / "data", "--tz=UTC", "--format=json"
    return json.loads(fastcol(*words, *options, check=False).stdout)["files"][0]


def test_alibabas_nodes(tmp_path, samples):
    found = imported(tmp_path, (samples / "jobs/alibaba_2023_nodes.csv").read_text())["found"]
    assert found == {"hosts": 1523, "hosts with GPUs": 1213, "GPUs": 6212}


@pytest.mark.slow
def test_an_inventory_is_imported_and_again_changes_nothing(tmp_path):
    text = "Host;GPUs;Model;From;To\nn1;8;H100;2025-01-01;\ncpu;0\n"
    text += "n2;2;T4;2025-01-02;2025-01-03\nn2;1;L4;2025-01-02;2025-01-03\n"
    for _ in range(2):
        found = imported(tmp_path, text, "--label", "cluster=east")["found"]
        assert found == {"hosts": 3, "hosts with GPUs": 2, "GPUs": 11}
    asked = (
        "--from=2024-12-01",
        "--to=2025-01-11",
        "--tz=UTC",
        "--by=cluster,model",
        "--format=json",
    )
    rows = json.loads(fastcol("report", "--data", tmp_path / "data", *asked).stdout)["rows"]
    assert {(*row["labels"].values(), row["installed_gpu_hours"]) for row in rows} == {
        *(("east", "H100", 1920), ("east", "T4", 48), ("east", "L4", 24))
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("host,gpus\nn1,eight\n", "line 2: the GPUs of n1 must be a count"),
        ("host,gpu,model\nn1,0,T4\nn1,1,T4\n", "line 3: n1 is there twice"),
        ("host,gpus,from,to\nn1,8,2025-02-01,2025-01-01\n", "is not after"),
    ],
)
def test_a_wrong_inventory_names_its_cause(tmp_path, text, message):
    assert message in imported(tmp_path, text)["error"]
