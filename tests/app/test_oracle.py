"""Seeded random sites against the reference: in every view, and as their data ages."""

import csv
import io
import json
import math
import os
from datetime import datetime
from itertools import pairwise

import pandas as pd
import pytest
from pytest import approx

from fastcol.cli.main import main
from fastcol.wire.records import Batch
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.jobs.report.summaries import catch_up
from fastcol_server.features.jobs.tasks import keep_usage
from tests.app.reference import USAGE_PARTS
from tests.app.sites import END, HOUR, START, ZONES, RandomSite
from tests.processes import Server, wait_for
from tests.rig import DAY, T0

SEEDS = int(os.environ.get("FASTCOL_ORACLE_SEEDS", 4))
GROUPINGS = (["model"], ["cluster", "model"], ["user"], ["account", "cluster"], ["user", "model"])
YEARS = 999 * DAY

pytestmark = pytest.mark.timeout(600)


def near(expected):
    if isinstance(expected, dict):
        return {name: near(value) for name, value in expected.items()}
    if isinstance(expected, tuple):
        return tuple(map(near, expected))
    return approx(expected, rel=1e-6, abs=1e-6) if isinstance(expected, float) else expected


def deliver(site, made):
    for record, host, source in made.sent:
        site.send(record, host=host, source=source)
        if made.chance.random() < 0.01:  # so that caches and summaries meet late data
            made.chance.choice([site.store.seal_all, site.restart, lambda: work(site)])()


def work(site):
    """What a server does in the background."""
    catch_up(site.planner, math.inf)
    keep_usage(site.planner)


def check_query(answer, truth, kind, by, may_be_rough=False):
    edges = [*answer["times"], answer["to"]]
    for at, bucket in enumerate(pairwise(edges)):
        expected = truth.query(answer["series"][0]["metric"], kind, by, *bucket)
        for series in answer["series"]:
            group = tuple(series["labels"][name] for name in by)
            figures = expected.pop(group, (0, None, None, None))
            assert may_be_rough or not series["approximate"]
            if not series["approximate"]:
                found = tuple(series[name][at] for name in ("seconds", "mean", "min", "max"))
                assert found == near(figures), (by, group, bucket)
        assert not expected


def check_queries(site, made, finest_s):
    """An answer that is not marked approximate is exact. One on a tier's edges is unmarked."""
    chance = made.chance
    for metric, kind, by in [
        ("power", "gpu", ["cluster", "model"]),
        ("gpu_util", "gpu", ["user"]),
        ("sm_active", "gpu", ["account", "host"]),
        ("sm_active", "mig", ["job"]),
    ]:
        start = chance.randrange(START, END - 2 * HOUR, finest_s)
        end = chance.randrange(start + HOUR, END + 1, finest_s)
        step, zone = chance.choice(["total", "2h", "1d"]), chance.choice(ZONES)
        where = {"start": start - T0, "end": end - T0, "step": step, "tz": zone}
        answer = site.ask("query", metric=metric, kind=kind, by=by, **where)
        is_cut = by != ["cluster", "model"] or (finest_s == HOUR and zone == "Asia/Kolkata")
        check_query(answer, made.truth, kind, by, may_be_rough=finest_s > 1 and is_cut)


def check_job(row, truth, attempt):
    basis, sums = truth.job(attempt)
    observed = sums["active"] + sums["idle"]
    expected = {
        "end": attempt.end,
        "user": attempt.labels["user"],
        "allocated_gpu_hours": sums["allocated"],
        "coverage": observed / sums["allocated"],
        "basis": basis if observed else None,
        "active_gpu_hours": sums["active"] if observed else None,
        "idle_gpu_hours": sums["idle"] if observed >= 0.75 * sums["allocated"] else None,
        "energy_kwh": sums["energy_kwh"] if observed else None,
        "mem_peak_mib": truth.peak(attempt, "mem_used"),
    }
    assert {name: row[name] for name in expected} == near(expected), attempt


def check_jobs(rows, truth):
    listed = {(str(row["job"]), row["start"]): row for row in rows}
    assert listed.keys() == {(attempt.labels["job"], attempt.start) for attempt in truth.attempts}
    for attempt in truth.attempts:
        check_job(listed[attempt.labels["job"], attempt.start], truth, attempt)


def check_usage(rows, truth, by, start, end, only=None):
    """`rows` are pairs of a group and its figures."""
    expected = truth.usage(by, start, end)
    if only:
        expected = {group: sums for group, sums in expected.items() if group[0] == only}
    for group, row in rows:
        sums = expected.pop(group, None) or dict.fromkeys(
            [*USAGE_PARTS, "allocated", "energy_kwh"], 0
        )
        hours = {name: row[f"{name}_gpu_hours"] or 0 for name in (*USAGE_PARTS, "allocated")}
        found = hours | {"energy_kwh": row["energy_kwh"] or 0}
        assert found == near({name: float(sums[name]) for name in found}), (by, group, start, end)
        if (installed := row["installed_gpu_hours"]) is not None:
            outside = hours["unallocated"] + row["unobserved_unallocated_gpu_hours"]
            assert installed == near(hours["unavailable"] + outside + hours["allocated"])
    assert not expected


def grouped(report, by):
    return [(tuple(row["labels"][name] for name in by), row) for row in report["rows"]]


def check_reports(site, made, finest_s):
    chance, truth = made.chance, made.truth
    check_jobs(site.ask("jobs", limit=1000)["jobs"], truth)
    for attempt in chance.sample(truth.attempts, 3):
        report = site.ask("job", id=attempt.labels["job"], at=attempt.start - T0)
        check_job(report, truth, attempt)
    for by in GROUPINGS:
        start = chance.randrange(START, END - 3 * HOUR, chance.choice([HOUR, finest_s]))
        end = chance.randrange(start + HOUR, END + 1, finest_s)
        # Once the seconds have gone, only whole hours are kept for each job.
        if finest_s > 1:
            start, end = start - start % HOUR, end - end % HOUR
        period = {"start": start - T0, "end": end - T0}
        report = site.ask("usage", by=by, **period)
        check_usage(grouped(report, by), truth, by, start, end)
        (whole,) = truth.usage([], start, end).values()
        assert report["total"]["installed_gpu_hours"] == near(whole["installed"])
        if by[0] == "user":
            own = site.ask("usage", Scope("u1"), by=by, **period)
            check_usage(grouped(own, by), truth, by, start, end, only="u1")
    zone = chance.choice(ZONES if finest_s == 1 else ZONES[::2])
    report = site.ask("usage", by="user", step="1d", tz=zone, start=START - T0, end=END - T0)
    assert len(report["times"]) == 2
    for at, day in enumerate(pairwise([*report["times"], END])):
        rows = grouped(report, ["user"])
        steps = [(group, {k: v[at] for k, v in row["steps"].items()}) for group, row in rows]
        check_usage(steps, truth, ["user"], *day)


@pytest.mark.parametrize(
    ("house", "seed"),
    [
        ("embedded", 0),
        *(pytest.param("embedded", seed, marks=pytest.mark.slow) for seed in range(1, SEEDS)),
        ("chdb", 6),
    ],
    indirect=["house"],
)
def test_every_figure_agrees_with_the_reference_as_the_data_ages(site, seed):
    made = RandomSite(seed)
    deliver(site, made)

    def check(finest_s):
        check_queries(site, made, finest_s)
        check_reports(site, made, finest_s)

    if seed % 2 == 0:  # the others are first asked when their seconds have gone
        check(1)
    site.store.seal_all()
    site.restart()
    work(site)
    if seed % 2 == 0:
        check(1)
    site.now += 120 * DAY
    for retention, finest_s in [
        (Retention(DAY, YEARS, YEARS, 0), 30),
        (Retention(DAY, DAY, YEARS, 0), HOUR),
    ]:
        site.store.expire(retention)
        assert site.store.tier_use()["1s" if finest_s == 30 else "30s"].start is None
        check(finest_s)
    site.close()
    (site.folder / "cache.db").unlink()  # nothing may rest on what is only a cache
    site.open()
    check(HOUR)


def numbers(row):
    def value(text):
        try:
            return float(text)
        except ValueError:
            return text or None

    return {name: value(text) for name, text in row.items()}


def epoch(text):
    return int(datetime.fromisoformat(str(text)).timestamp())


@pytest.mark.slow
def test_the_commands_the_api_and_exports_agree_with_the_reference(tmp_path, capsys):
    made, keep = RandomSite(100), [f"--keep-{tier}=50y" for tier in ("1s", "30s", "1h")]
    truth, start, end = made.truth, START + 1234, END - 4321

    def run(*words):
        assert main([*map(str, words)]) == 0
        return capsys.readouterr().out

    def table(*words):
        return list(csv.DictReader(io.StringIO(run(*words, "--format", "csv"))))

    def check_commands(*target):
        period = ["--from", start, "--to", end, *target]
        listed = json.loads(run("jobs", *target, "--format", "json"))
        check_jobs(listed["jobs"], truth)
        rows = [
            numbers(row)
            | {"job": row["job"], "start": epoch(row["start"]), "end": epoch(row["end"])}
            for row in table("jobs", *target, "--tz", "Asia/Kolkata")
        ]
        check_jobs(rows, truth)
        for by in GROUPINGS:
            rows = [numbers(row) for row in table("report", "--by", ",".join(by), *period)]
            names = [[None if row[n] == "(no job)" else row[n] for n in by] for row in rows]
            check_usage(zip(map(tuple, names), rows, strict=True), truth, by, start, end)
        asked = ["--metric", "gpu_util", "--by", "account", "--step", "1d", *period]
        answer = json.loads(run("query", *asked, "--tz", "Asia/Kolkata", "--format", "json"))
        check_query(answer, truth, "gpu", ["account"])
        for name, read in {"csv": pd.read_csv, "parquet": pd.read_parquet}.items():
            path = tmp_path / f"{target[0].strip('-')}.{name}"
            run(
                "export",
                "--metric",
                "power",
                "--by",
                "model",
                "--step",
                "1h",
                *period,
                "--output",
                path,
            )
            rows = read(path)
            assert len(rows) > 15
            for row in rows.itertuples():
                begin = epoch(row.time)
                bucket = max(start, begin), min(end, begin - begin % HOUR + HOUR)
                expected = truth.query("power", "gpu", ["model"], *bucket)[row.model,]
                assert (row.seconds, row.mean, row.min, row.max) == near(expected)

    with Server(tmp_path / "data", *keep) as server:
        for record, host, source in made.sent:
            server.send(Batch(host, source, [record]))
        wait_for(lambda: server.get("jobs")["current"])
        answer = server.get("query", metric="power", by="user", start=start, end=end, step="2h")
        check_query(answer, truth, "gpu", ["user"])
        check_commands("--url", server.url)
    check_commands("--data", tmp_path / "data")
