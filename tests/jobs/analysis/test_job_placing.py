"""Which GPUs a job had and what share of them, in whatever order that is told."""

from itertools import permutations

import pytest
from pytest import approx

from fastcol.wire.records import Labels, Samples
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.storage.interface import Retention
from tests.rig import DAY, T0
from tests.site import HOUR, Site, record, sighting

HOURS = {"start": 0, "end": HOUR}


def host(site, *levels, name="n1"):
    for index, level in enumerate(levels):
        site.gpu(index, 0, 2 * HOUR, host=name, gpu_util=level)


def settle(site):
    site.store.seal_all()
    site.ask("jobs")


def test_jobs_that_share_a_node_are_told_why_they_have_no_figures(site):
    host(site, 90, 70, 40, 0)
    site.deliver(*(record(id, {"n1": None}, **HOURS, gpus=2, user="u") for id in "12"))
    settle(site)
    for _ in range(2):
        job = site.ask("job", id="1")
        assert (job["activity"], job["activity_bounds"]) == (None, approx([20, 80]))
        [finding] = job["findings"]
        assert finding["evidence"] == "Its record gives it 2 of the 4 GPUs of n1, but not which."
        assert finding["evidence"] in site.ask("why", id="1")["summary"]
        site.now += 200 * DAY
        site.store.expire(Retention(DAY, DAY, DAY, 0))
    assert site.ask("job", Scope("u"), id="1")["activity_bounds"] is None


@pytest.mark.parametrize(("level", "kind"), [(0, "idle"), (9, "mostly_idle")])
def test_waste_is_known_where_every_gpu_of_the_node_shows_it(site, level, kind):
    host(site, level, 0, 0, 0)
    site.deliver(record("1", {"n1": None}, **HOURS, gpus=1))
    assert list(site.findings()) == [kind, "unattributed"]


def test_a_job_has_what_the_others_leave(site):
    host(site, 90, 70, 40, 0)
    site.deliver(record("1", {"n1": None}, **HOURS, gpus=2, user="a"))
    settle(site)
    site.deliver(record("2", {"n1": [0]}, **HOURS, gpus=1), sighting("3", 0, HOUR, gpus=[3]))
    assert site.ask("job", id="1")["activity"] == approx(55)
    assert site.by("job", "gpu_util")["1"] == approx(55)
    [row] = site.ask("usage", Scope("a"), by="user", **HOURS)["rows"]
    assert row["active_gpu_hours"] == approx(1.1)


@pytest.mark.parametrize("hosts", [{"n1": None, "n2": None}, {"n1": [0, 1], "n2": [0]}])
def test_a_job_may_have_more_gpus_on_one_host_than_another(site, hosts):
    host(site, 90, 60)
    host(site, 30, name="n2")
    site.deliver(record("1", hosts, **HOURS, gpus=3))
    assert site.attempts("coverage", "activity") == [approx((1, 60))]


@pytest.mark.parametrize(
    ("report", "words"),
    [
        (record("1", **HOURS, gpus=1), "its record names no host"),
        (record("1", {"n9": None}, **HOURS, gpus=1), "none of its hosts has any"),
        (record("1", {"n1": None}, **HOURS, gpus=0), "lists no GPU"),
        (record("1", {"n1": None}, **HOURS), "does not say how many"),
        (record("1", {"n1": None}, **HOURS, gpus=8), "more GPUs than the 2"),
        (record("1", {"n1": [5]}, **HOURS, gpus=1), "names GPUs that n1 is not known to have"),
    ],
)
def test_a_job_with_no_data_has_a_reason(site, report, words):
    host(site, 90, 60)
    site.deliver(report)
    job = site.ask("job", id="1")
    assert words in (job["remark"] or job["findings"][0]["evidence"])
    assert words in site.ask("why", id="1")["summary"]


def test_a_summary_follows_labels_and_rivals_that_come_later(tmp_path_factory):
    steps = [
        lambda site: site.send(Samples("gpu", "GPU-n1-0", T0, HOUR, 1, ["gpu_util"], [[4000]])),
        lambda site: site.send(Labels("gpu", "GPU-n1-0", T0, {"gpu": "0"})),
        lambda site: site.deliver(record("1", {"n1": [0]}, **HOURS, gpus=1)),
        lambda site: site.deliver(sighting("2", HOUR // 2, HOUR)),
    ]
    for order in list(permutations(steps))[::3]:
        site = Site(tmp_path_factory.mktemp("data"))
        for step in order:
            step(site)
            settle(site)
        found = site.attempts("allocated_gpu_hours", "active_gpu_hours", "coverage")
        assert found == [approx((0.75, 0.3, 1)), approx((0.25, 0.1, 1))]
        site.close()
