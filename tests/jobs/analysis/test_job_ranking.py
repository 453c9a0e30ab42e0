"""Jobs are ranked all together, by their hours inside the range."""

import random

import pytest
from pytest import approx

from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.jobs.report import ranking
from fastcol_server.features.jobs.tables import jobs
from tests.rig import DAY
from tests.site import HOUR, record, sighting

NAMES = ("allocated", "active", "idle", "reclaimable")


def ranked(site, sort, **options):
    rows = site.ask("jobs", sort=sort, **options)["jobs"]
    return {row["job"]: tuple(row[f"{n}_gpu_hours_in_range"] for n in NAMES) for row in rows}


@pytest.mark.parametrize("few", [0, 99])
def test_both_bases_are_ranked_together(site, monkeypatch, few):
    monkeypatch.setattr(jobs, "FEW", few)
    for index, levels in enumerate([{"sm_active": 10}, {"gpu_util": 20}, {"sm_active": 90}]):
        site.gpu(index, 0, HOUR, **levels)
        site.deliver(sighting(str(index), 0, HOUR, gpus=[index]))
    for options in ({}, {"start": 0}):
        assert "".join(ranked(site, "-idle", **options)) == "012"
        assert "".join(ranked(site, "activity", **options)) == "012"


def test_only_the_hours_inside_the_range_count_even_when_the_fine_data_has_gone(site):
    site.gpu(0, 0, 20 * HOUR, sm_active=0)
    site.gpu(1, 0, 9 * HOUR, sm_active=0)
    site.gpu(1, 9 * HOUR, 20 * HOUR, sm_active=75)
    site.gpu(2, 0, 20 * HOUR, gpu_util=20)
    site.gpu(3, 0, 20 * HOUR, sm_active=0)
    site.deliver(
        sighting("long", 0, 20 * HOUR, gpus=(0, 1)),
        sighting("inside", 8 * HOUR, 11 * HOUR, gpus=[2]),
        record("waited", {"n1": [3]}, submit=0, start=12 * HOUR, end=20 * HOUR, gpus=1),
    )
    expected = {
        "long": approx((8, 2.25, 5.75, 5)),
        "inside": approx((3, 0.6, 2.4, 0)),
        "waited": (0, 0, 0, 0),
    }
    for _ in range(2):
        found = ranked(site, "-idle", start=8 * HOUR, end=12 * HOUR)
        assert (list(found), found) == (list(expected), expected)
        assert list(ranked(site, "-idle")) == ["long", "waited", "inside"]
        site.store.seal_all()
        site.ask("jobs")
        site.now += 200 * DAY
        site.store.expire(Retention(DAY, DAY, 999 * DAY, 0))


@pytest.mark.parametrize("sort", ["-idle", "idle", "-gpu_hours", "-reclaimable"])
def test_pages_follow_one_order(site, monkeypatch, sort):
    monkeypatch.setattr(ranking, "READ_AT_ONCE", 2)
    chance = random.Random(1)
    for index in range(24):
        start = chance.randrange(0, 6 * HOUR, 30)
        end = start + chance.randrange(600, 5 * HOUR, 30)
        site.gpu(index, start, end if index % 8 else start + 60, sm_active=index % 5 * 20)
        site.deliver(sighting(str(index), start, end, gpus=[index]))
    site.store.seal_all()
    period = {"start": 3 * HOUR, "end": 7 * HOUR}
    whole = ranked(site, sort, **period)
    assert whole.keys() == ranked(site, "start", **period).keys()
    column = NAMES.index(sort.lstrip("-").replace("gpu_hours", "allocated"))
    values = [hours[column] for hours in whole.values()]
    known = sorted((one for one in values if one is not None), reverse=sort[0] == "-")
    assert values == known + [None] * values.count(None)
    pages = [ranked(site, sort, limit=3, page=page, **period) for page in range(1, 10)]
    assert [job for page in pages for job in page] == list(whole)
