"""A mute only delays, covers what it names, and ends when its window does."""

import pytest

from fastcol.errors import BadInput
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.features.alerts.tables.incidents import Incidents
from tests.alerts.test_rules import NO_BURN


def mute(site, /, **covers):
    return site.change("maintenance", to=site.now + 4 * 3600, reason="r", **covers)["window"]


def muted(site):
    return {one.place for one in site.catalog[Incidents].firing(EVERYTHING) if one.muted}


@pytest.mark.parametrize("lasts_s", [0, 7200])
def test_faults_from_before_and_within_a_window_page_as_it_ends(watch, lasts_s):
    site = watch(NO_BURN, hosts=3, gpus=1)
    site.event("xid", xid=48)
    site.wait()
    window = mute(site, hosts=["n1", "n2", "n3"])
    site.event("xid", "n2", xid=79)
    site.event("xid", "n3", xid=63)
    site.gpu("n2", 0)["ecc_uncorrected"] = 0.1
    site.wait()
    site.gpu("n2", 0)["ecc_uncorrected"] = 0
    site.wait(lasts_s, 1800)
    assert site.told == [(1, "critical"), (1, "muted")]
    site.change("maintenance", "DELETE", id=window)
    site.engine.evaluate()
    assert site.told[2:] == [(1, "critical"), (2, "critical"), (3, "warning")] and not muted(site)
    site.wait(120, 60)
    assert site.firing >= {
        ("xid_memory", "n1 GPU 0"),
        ("xid_bus", "n2 GPU 0"),
        ("ecc_uncorrected", "n2 GPU 0"),
    }


def test_the_next_round_after_a_window_tells_what_lasts_and_not_what_is_over(watch):
    site = watch(NO_BURN + "warm = { metric = 'temp', above = 70, over = '15m' }", hosts=3, gpus=1)
    window = mute(site, site=True)
    site.gpu("n1", 0)["temp"] = 99
    del site.status["n2"]
    status = site.status.pop("n3")
    site.wait(900, 300)
    assert len(muted(site)) == 3
    site.status["n3"] = status
    site.wait()
    site.change("maintenance", "DELETE", id=window)
    site.engine.evaluate()  # neither slow rule is due in it
    assert site.firing == {("warm", "n1 GPU 0"), ("agent_silent", "n2")}
    assert [one["muted"] for one in site.incidents] == [None, None]


@pytest.mark.parametrize(
    ("covers", "expected"),
    [
        ({"where": {"uuid": "GPU-n1-0"}}, {"n1 GPU 0"}),
        ({"where": {"uuid": "GPU-n1-1"}}, {"n1 GPU 1"}),
        ({"where": {"uuid": "GPU-n3-0"}}, {"n3 GPU 0"}),
        ({"where": {"gpu": "1"}}, {"n1 GPU 1", "n2 GPU 1"}),
        ({"where": {"gpu": "0"}, "hosts": ["n2"]}, {"n2 GPU 0"}),
        ({"where": {"rack": "r2"}}, {"n3 GPU 0", "n3"}),
    ],
)
def test_a_window_covers_the_parts_that_have_its_labels(watch, covers, expected):
    site = watch(gpus=2)
    site.add_host("n3", 1, rack="r2")
    site.wait()
    mute(site, **covers)
    for host, parts in site.parts.items():
        site.event("sxid", host, None, sxid=1, fatal=True)
        for index in range(len(parts)):
            site.event("xid", host, index, xid=48)
    site.wait()
    assert len(site.firing) == 8 and muted(site) == expected
    assert [one["severity"] for one in site.incidents if not one["muted"]].count("critical") >= 2


@pytest.mark.parametrize(
    ("covers", "message"),
    [
        ({"hosts": ["3"]}, "no host is called 3.*`fastcol alerts resolve 3`"),
        ({"hosts": ["n1", "n22"]}, "nothing matches n22. .*--allow-unknown"),
        ({"where": {"rack": "r9"}}, "nothing matches rack=r9"),
        ({"hosts": ["n1"], "where": {"uuid": "GPU-n2-0"}}, "nothing matches uuid=GPU-n2-0"),
    ],
)
def test_a_window_that_would_mute_nothing_is_refused(watch, covers, message):
    site = watch(gpus=1)
    with pytest.raises(BadInput, match=message):
        mute(site, **covers)
    assert site.ask("maintenance")["windows"] == []
    assert mute(site, allow_unknown=True, **covers) == 1
