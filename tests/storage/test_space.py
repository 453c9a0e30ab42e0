"""The disk's outlook. Its free space is made up here; faults/test_full_disk.py has a real one."""

from collections import namedtuple
from contextlib import closing

import pytest

from fastcol.errors import Unavailable
from fastcol.wire.records import Event, Job
from fastcol_server.app.housekeeping import Housekeeping
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.storage.embedded import space
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.alerts.tables.incidents import Incidents
from tests.alerts.watch import Watch
from tests.rig import DAY, T0, samples

RESERVE = 1 << 30
Usage = namedtuple("Usage", "total free")


@pytest.fixture
def room(monkeypatch):
    """Sets the bytes that are free beyond the reserve."""

    def leave(size):
        monkeypatch.setattr(space, "disk_usage", lambda _: Usage(1 << 40, RESERVE + int(size)))

    return leave


@pytest.fixture
def daily(rig):
    """The bytes that a day adds, after eight days that are alike."""
    for day in range(8):
        values = [second * second % 89 for second in range(0, DAY, 10)]
        rig.now = T0 + (day + 1) * DAY
        rig.send(samples(values, T0 + day * DAY, interval=10))
        rig.store.seal_all()
    return sum(use.file_bytes for use in rig.store.tier_use().values()) / 8


def test_the_days_left_follow_from_growth_expiry_and_the_budget(rig, daily, room):
    room(12 * daily)
    assert rig.store.outlook(Retention()).days_left == pytest.approx(12, abs=0.5)
    assert "about 12 days left" in rig.store.outlook(Retention()).summary
    assert rig.store.outlook(Retention(7 * DAY, 7 * DAY)) is None
    assert rig.store.outlook(Retention(windows_s=7 * DAY, bytes_max=1)) is None
    room(40 * daily)
    assert rig.store.outlook(Retention()) is None


@pytest.mark.parametrize(
    ("taken", "days"), [(lambda hour: hour, 10), (lambda hour: 9 * (hour > 3), None)]
)
def test_a_neighbour_that_keeps_growing_counts_and_one_large_file_does_not(rig, room, taken, days):
    for hour in range(9):
        rig.now += 3600
        room((248 - taken(hour)) << 20)
        outlook = rig.store.outlook(Retention())
    assert (outlook and outlook.days_left) == days


def test_at_the_limit_series_wait_events_pass_nothing_goes_and_it_pages(tmp_path, room):
    with closing(Watch(tmp_path, hosts=1, gpus=1)) as site:
        site.send(samples([1] * 60, entity="GPU-n1-0"))
        site.store.seal_all()
        housekeeping = Housekeeping(site.pipeline, Retention(*[9999 * DAY] * 3), None)

        def alerts():
            housekeeping._due.clear()
            housekeeping.step()
            site.now += 15
            site.engine.evaluate(everything=True)
            return {one.rule: one for one in site.catalog[Incidents].firing(EVERYTHING)}

        room(1 << 40)
        assert not alerts()
        room(10 * 24 * sum(path.stat().st_size for path in tmp_path.glob("*/2025-01-10.mdb")))
        assert alerts()["disk_filling"].severity == "warning"
        room(-125 << 20)
        with pytest.raises(Unavailable, match="less than 1,024 MiB free"):
            site.send(samples([2], site.now, entity="GPU-n1-0"))
        site.send(Event("gpu", "GPU-n1-0", site.now, "xid", "1", {"xid": 79}))
        firing = alerts()
        assert firing["disk_filling"].severity == "critical" and "xid_bus" in firing
        assert site.store.tier_use()["1s"].start == T0
        room(1 << 40)
        site.send(samples([2], site.now, entity="GPU-n1-0"))


@pytest.mark.parametrize("has_jobs", [False, True])
def test_senders_that_must_wait_are_not_blamed(tmp_path, room, has_jobs):
    with closing(Watch(tmp_path, hosts=1, gpus=1)) as site:
        housekeeping = Housekeeping(site.pipeline, Retention(*[9999 * DAY] * 3), None)

        def silence(seconds):
            housekeeping._due.clear()
            housekeeping.step()
            for _ in range(seconds // 30):
                site.now += 30
                if has_jobs:
                    site.send(Job("7", site.now, {"start": site.now - 30}, {}, []))
                site.pipeline.save_reports()
                site.engine.evaluate(everything=True)
            return {rule for rule, _ in site.firing} - {"disk_filling"}

        room(-1)
        assert not silence(900)
        room(1 << 40)
        assert not silence(60)
        assert ("gpu_missing" if has_jobs else "agent_silent") in silence(360)
