"""The usage report: by hand, and against a count of every second."""

import csv
import io
import json
import random
from collections import Counter

import pytest
from pytest import approx

from fastcol.errors import BadInput
from fastcol.wire.records import Outage, Source
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import HostRow
from fastcol_server.features.jobs.usage import cache
from tests.processes import Server
from tests.query.commands import output_of
from tests.rig import DAY, T0
from tests.site import HOUR, record, sighting

PARTS = ("unavailable", "unallocated", "unobserved", "idle", "active")


def hours(row, *names):
    return [row[f"{name}_gpu_hours"] for name in names]


def outage(site, host, start, end):
    site.send(Outage(host, T0 + start, T0 + end, "drained", ""), source=Source.SCRAPE)


@pytest.fixture
def worked(site):
    """Three GPUs for ten hours. GPU 1 has no data for hours 2 to 5."""
    site.gpu(0, 0, 10 * HOUR, gpu_util=100, sm_active=50, power=500)
    site.gpu(1, 0, 2 * HOUR, gpu_util=0, sm_active=0, power=100)
    site.gpu(1, 5 * HOUR, 10 * HOUR, gpu_util=0, sm_active=0, power=100)
    site.gpu(0, 0, 10 * HOUR, host="n2", model="A100", gpu_util=25, power=200)
    site.deliver(
        sighting("1", 0, 4 * HOUR, gpus=(0, 1), account="vision", user="u1"),
        sighting("2", HOUR, 7 * HOUR, host="n2", account="physics", user="u2"),
    )
    outage(site, "n2", 6 * HOUR, 9 * HOUR)  # it drains for an hour, with job 2 still on it
    site.store.seal_all()
    return site


def test_the_way_from_installed_to_active(worked):
    report = worked.ask("usage", rate=["2", "a100=1"])
    total = report["total"]
    assert hours(total, "installed", "available", "allocated") == approx([30, 28, 14])
    assert hours(total, *PARTS) == approx([2, 13, 3, 4 + 4.5, 2 + 1.5])
    assert (total["energy_kwh"], total["cost"]) == approx((5 + 0.7 + 2, 16 + 6))
    vision, physics, rest = report["rows"]
    assert hours(vision, "allocated", "active", "idle", "unobserved") == approx([8, 2, 4, 2])
    assert (vision["basis"], physics["basis"], total["basis"]) == ("sm_active", "gpu_util", "both")
    assert (vision["energy_kwh"], vision["idle_cost"], rest["no_job"]) == (approx(2.2), 8, True)
    assert {basis: [row["labels"] for row in rows] for basis, rows in report["waste"].items()} == {
        "sm_active": [{"account": "vision"}],
        "gpu_util": [{"account": "physics"}],
    }


def test_filters_groups_steps_and_scope(worked):
    by_model = worked.ask("usage", by="model", rate="h100=2")
    assert [hours(row, "installed", "allocated") for row in by_model["rows"]] == [[20, 8], [10, 6]]
    assert [row["cost"] for row in (*by_model["rows"], by_model["total"])] == [16, None, None]
    mine = worked.ask("usage", where="user=u2", step="5h", start=HOUR, end=9 * HOUR)
    assert hours(mine["total"], "installed", "allocated") == [None, 6]
    assert sum(mine["rows"][0]["steps"]["allocated_gpu_hours"]) == 6
    scoped = worked.ask("usage", Scope("u2"))
    assert hours(scoped["total"], "installed", "allocated") == [None, 6]


def test_three_pods_on_one_gpu_never_sum_to_more_than_the_device(site):
    site.gpu(0, 0, HOUR, gpu_util=90, power=300)
    site.deliver(*(sighting(name, 0, HOUR, user=name) for name in "abc"))
    report = site.ask("usage", by="user")
    assert hours(report["total"], "installed", "allocated") == approx([1, 1])
    assert [row["energy_kwh"] for row in report["rows"][:3]] == approx([0.1] * 3)
    assert site.figures("power", where={"job": ["a"]})["seconds"] == approx([HOUR / 3])


@pytest.mark.parametrize("hosts", [{"n1": None}, None])
def test_a_job_on_no_known_gpu_is_allocated_but_unobserved(site, hosts):
    for gpu in range(4):
        site.gpu(gpu, 0, HOUR, gpu_util=50)
    site.deliver(record("1", hosts, start=0, end=HOUR, gpus=1, model="h100"))
    total = site.ask("usage")["total"]
    assert hours(total, "installed", "unallocated", "unobserved", "active") == [4, 3, 1, None]


def test_cached_hours_follow_jobs_data_outages_and_labels(worked, monkeypatch):
    def totals():
        return hours(
            worked.ask("usage", start=0, end=DAY)["total"], "allocated", "active", PARTS[0]
        )

    assert totals() == approx([14, 3.5, 2])
    with monkeypatch.context() as patch:
        patch.delattr(cache, "Accounting")
        assert totals() == approx([14, 3.5, 2])
    worked.deliver(record("1", {"n1": None}, start=0, end=3 * HOUR, gpus=2))
    assert totals() == approx([12, 3, 2])
    worked.gpu(1, 2 * HOUR, 3 * HOUR, gpu_util=100, sm_active=100)
    for change in (lambda: None, worked.store.seal_all):
        change()
        assert totals() == approx([12, 4, 2])
    outage(worked, "n2", 6 * HOUR, 10 * HOUR)
    assert totals() == approx([12, 4, 3])
    with worked.catalog.transaction():
        worked.catalog.entities.set_host_labels([HostRow("n2", 0, {"cluster": "b"})])
    assert worked.ask("usage", where="cluster=b", start=0, end=DAY)["total"]["basis"] == "gpu_util"


@pytest.mark.parametrize("seed", range(4))
def test_random_sites_agree_with_a_count_of_every_second(site, seed):
    chance, length, steps = random.Random(seed), 4 * HOUR, range(0, 4 * HOUR, 600)
    level, owner, down = {}, {}, set()
    for host in ("n1", "n2"):
        for start in steps:
            if start in (0, steps[-1]) or chance.random() < 0.8:
                level[host, start] = chance.randrange(100)
                site.gpu(0, start, start + 600, host=host, gpu_util=level[host, start])
        cuts = sorted(chance.sample(range(length), 12))
        for start, end in zip(cuts[::2], cuts[1::2], strict=True):
            account = chance.choice("ab")
            site.deliver(sighting(f"{host}-{start}", start, end, host=host, account=account))
            owner |= {(host, second): account for second in range(start, end)}
        start, end = sorted(chance.sample(range(length), 2))
        outage(site, host, start, end)
        down |= {(host, second) for second in range(start, end)}
    site.store.seal_all()
    for start, end in [(0, length), sorted(chance.sample(range(length), 2))] * 2:
        counted = Counter()
        for moment in ((host, second) for host in ("n1", "n2") for second in range(start, end)):
            util = level.get((moment[0], moment[1] // 600 * 600))
            if moment in owner and util is not None:
                counted.update({"active": util / 100, "idle": 1 - util / 100})
            elif moment in down and moment not in owner:
                counted["unavailable"] += 1
            else:
                counted["unobserved" if util is None else "unallocated"] += 1
            counted[owner.get(moment)] += 1
        report = site.ask("usage", start=start, end=end)
        parts = [(part or 0) * HOUR for part in hours(report["total"], *PARTS)]
        assert parts == approx([counted[name] for name in PARTS], abs=1e-3)
        assert report["total"]["installed_gpu_hours"] * HOUR == approx(2 * (end - start))
        for row in (row for row in report["rows"] if not row["no_job"]):
            assert row["allocated_gpu_hours"] * HOUR == approx(counted[row["labels"]["account"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "host"}, "no 'host' to group"),
        ({"rate": "x"}, "a rate is"),
        ({"step": "5m"}, "whole hours"),
    ],
)
def test_a_wrong_report_names_its_cause(site, options, message):
    with pytest.raises(BadInput, match=message):
        site.ask("usage", **options)


def test_the_commands_print_the_same_from_a_folder_and_a_server(worked, capsys):
    worked.deliver(record("3", start=0, end=HOUR, gpus=0, name="=cmd()\x1b[2J", state="FAILED"))
    worked.close()
    commands = [
        ["jobs", "--format", "csv"],
        ["job", "1"],
        ["report", "--format", "csv"],
        ["report"],
    ]

    def outputs(*target):
        return [output_of(capsys, *words, *target, "--tz", "UTC") for words in commands]

    jobs, job, report, table = printed = outputs("--data", worked.folder)
    rows = {row["job"]: row for row in csv.DictReader(io.StringIO(jobs))}
    assert (rows["1"]["gpus"], rows["1"]["end"]) == ("2", "2025-01-08T04:00:00Z")
    assert rows["3"]["name"].startswith("'=")
    assert "8.00 GPU-hours on 2 GPUs" in job and "Most idle GPU-hours, by gpu_util" in table
    cells = (r[f"{part}_gpu_hours"] for r in csv.DictReader(io.StringIO(report)) for part in PARTS)
    assert sum(float(cell or 0) for cell in cells) == approx(30)
    assert "\x1b" not in output_of(capsys, "job", "3", "--data", worked.folder)
    with Server(worked.folder, "--keep-1h", "99y") as server:
        assert outputs("--url", server.url) == printed
    with Server(worked.folder, "--rate", "3") as server:
        priced = output_of(capsys, "report", "--url", server.url, "--format", "json")
        assert json.loads(priced)["total"]["cost"] == approx(42)


def test_time_on_hosts_with_no_data_is_not_taken_from_other_hosts(site):
    site.gpu(0, 0, HOUR, host="n1", gpu_util=50)
    site.gpu(0, 0, HOUR, host="n2", gpu_util=0)
    site.deliver(record("1", {"n1": None, "n3": None}, start=0, end=HOUR, gpus=2))
    total = site.ask("usage", start=0, end=HOUR)["total"]
    assert hours(total, "installed", "allocated", "unallocated", "uncounted") == [None, 2, 1, 1]
