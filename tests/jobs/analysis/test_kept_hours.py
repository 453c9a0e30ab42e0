"""Usage stays the same as the finer tiers expire."""

import pytest
from pytest import approx

from fastcol.metrics import BY_NAME
from fastcol.wire.records import Hold, Job, Labels, Samples, Source
from fastcol_server.app import expiry
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.jobs.report.summaries import catch_up
from fastcol_server.features.jobs.usage.cache import keep_hours
from tests.processes import Server, fastcol, wait_for
from tests.rig import DAY, T0
from tests.site import HOUR, record

YEARS = 999 * DAY
NO_SECONDS, ONLY_HOURS = Retention(DAY, YEARS, YEARS, 0), Retention(DAY, DAY, YEARS, 0)
TURN, HOURS = 1813, 4  # alice is busy for this long in each hour, and bob idle for the rest
EXACT = {
    "alice": approx((0, HOURS * TURN * 700 / 3.6e6, False)),
    "bob": approx((HOURS * (1 - TURN / HOUR), HOURS * (HOUR - TURN) * 100 / 3.6e6, False)),
}
on_two_stores = pytest.mark.parametrize("house", ["embedded", "chdb"], indirect=True)


def readings(site, start, end, entity="GPU-a", kind="gpu", **levels):
    columns = [[level * BY_NAME[name].scale] * (end - start) for name, level in levels.items()]
    site.send(Samples(kind, entity, T0 + start, 1, end - start, list(levels), columns))


def job(name, start, end, user, time=None):
    return record(name, {"n1": [0]}, time, start=start, end=end, gpus=1, user=user)


@pytest.fixture
def shared(site):
    site.send(Labels("gpu", "GPU-a", T0, {"gpu": "0", "model": "H100"}))
    for hour in range(0, HOURS * HOUR, HOUR):
        readings(site, hour, hour + TURN, gpu_util=100, power=700)
        readings(site, hour + TURN, hour + HOUR, gpu_util=0, power=100)
        site.deliver(
            job(f"a{hour}", hour, hour + TURN, "alice"),
            job(f"b{hour}", hour + TURN, hour + HOUR, "bob"),
        )
    site.store.seal_all()
    return site


def by_user(site, *scope, **period):
    rows = site.ask("usage", *scope, by="user", **period)["rows"]
    names = "idle_gpu_hours", "energy_kwh", "approximate"
    return {r["labels"]["user"]: tuple(map(r.get, names)) for r in rows if not r["no_job"]}


def age(site, retention):
    site.now += 120 * DAY
    site.store.expire(retention)
    site.close()
    (site.folder / "cache.db").unlink()
    site.open()


@on_two_stores
def test_two_users_who_take_turns_keep_their_own_figures(shared):
    assert by_user(shared) == EXACT
    for retention in (NO_SECONDS, ONLY_HOURS, ONLY_HOURS):
        assert keep_hours(shared.planner)
        age(shared, retention)
        assert by_user(shared) == EXACT
        assert by_user(shared, Scope("bob")) == {"bob": EXACT["bob"]}
    assert shared.store.tier_use()["30s"].start is None


def test_what_could_not_be_exact_is_marked(shared):
    age(shared, NO_SECONDS)
    rough = by_user(shared)
    assert rough["bob"][2] and rough["bob"][0] == approx(EXACT["bob"].expected[0], rel=0.01)
    keep_hours(shared.planner)
    age(shared, ONLY_HOURS)
    assert by_user(shared) == {user: approx(figures) for user, figures in rough.items()}
    shared.close()
    printed = fastcol("report", "--data", shared.folder, "--by", "user")
    assert "Some figures are approximate" in printed.stdout + printed.stderr


def test_records_that_are_corrected_after_expiry(shared):
    keep_hours(shared.planner)
    age(shared, ONLY_HOURS)
    shared.deliver(job("b0", TURN, HOUR, "zoe", time=DAY))
    assert by_user(shared)["zoe"] == approx((1 - TURN / HOUR, (HOUR - TURN) / 36_000, False))
    shared.deliver(job("b0", TURN, 3000, "zoe", time=DAY + 1))
    keep_hours(shared.planner)
    found = by_user(shared)
    assert found["zoe"] == approx(((3000 - TURN) / HOUR, (3000 - TURN) / 36_000, True))
    assert found["alice"] == EXACT["alice"]
    assert by_user(shared, start=0, end=600)["alice"] == approx((0, 600 * 700 / 3.6e6, True))


@pytest.mark.parametrize("has_expired", [False, True])
def test_late_data_counts(site, has_expired):
    site.send(Labels("gpu", "GPU-a", T0, {"gpu": "0"}))
    for start, end in ((0, 600), (1200, HOUR)):
        readings(site, start, end, gpu_util=100)
    site.deliver(job("1", 0, TURN, "alice"))
    site.store.seal_all()
    keep_hours(site.planner)
    if has_expired:
        age(site, NO_SECONDS)
    readings(site, 600, 1200, gpu_util=0)
    site.store.seal_all()
    keep_hours(site.planner)
    age(site, ONLY_HOURS)
    assert by_user(site)["alice"] == approx((600 / HOUR, None, has_expired))


@on_two_stores
def test_expiry_waits_for_the_hours_but_not_for_ever(shared, monkeypatch):
    def has_windows():
        gate.run(ONLY_HOURS, shared.now)
        return shared.store.tier_use()["30s"].start is not None

    gate = expiry.Expiry(shared.pipeline)
    shared.now += 120 * DAY
    assert has_windows()
    catch_up(shared.planner, 60)
    assert has_windows()
    keep_hours(shared.planner)
    assert not has_windows() and by_user(shared) == EXACT

    readings(shared, 5 * HOUR, 6 * HOUR, gpu_util=1)
    shared.store.seal_all()
    shared.now += 120 * DAY
    assert has_windows()
    monkeypatch.setattr(expiry, "WAIT_S", 0)
    assert not has_windows()


@pytest.mark.slow
def test_a_server_that_was_off_for_months_keeps_the_hours_first(shared):
    shared.close()
    assert any(shared.folder.glob("30s/*.mdb"))
    with Server(
        shared.folder, "--trust-clock", "--keep-1s=1d", "--keep-30s=1d", "--keep-1h=99y"
    ) as server:
        wait_for(lambda: not any(shared.folder.glob("30s/*.mdb")))
        rows = server.get("usage", by="user", start=T0, end=T0 + DAY)["rows"]
    assert [(r["idle_gpu_hours"], r["energy_kwh"], r["approximate"]) for r in rows[:2]] == [
        *EXACT.values()
    ]


def test_damage_is_found_and_leaves_a_marked_estimate(shared):
    keep_hours(shared.planner)
    assert shared.catalog.problems() == []
    with shared.catalog.transaction():
        shared.catalog.database.execute("UPDATE hour_parts SET parts = ? WHERE hour = ?", b"x", T0)
    assert "2025-01-08T00:00:00Z is damaged" in shared.catalog.problems()[0]
    age(shared, ONLY_HOURS)
    assert by_user(shared)["bob"][2]


def test_a_mig_job_gets_its_slices_part_of_the_energy(site):
    site.send(Labels("gpu", "GPU-a", T0, {"gpu": "0", "model": "H100"}))
    readings(site, 0, HOUR, power=700)
    for user, instance in {"alice": "GPU-a/1/3g.40gb", "bob": "GPU-a/5/2g.20gb"}.items():
        site.send(Labels("mig", instance, T0, {"gpu": "0", "model": "H100", "parent": "GPU-a"}))
        readings(site, 0, HOUR, instance, "mig", sm_active=50)
        fields = {"start": T0, "end": T0 + HOUR, "user": user}
        holds = [Hold("mig", instance, T0, T0 + HOUR, 1)]
        site.send(Job(user, T0 + HOUR, fields, {}, holds), source=Source.AGENT)
    energies = [row["energy_kwh"] for row in site.ask("usage", by="user")["rows"]]
    assert energies == approx([0.3, 0.2, 0.2])
    assert site.ask("job", id="alice")["energy_kwh"] == approx(0.3)


def test_jobs_with_different_sensors_add_up_to_their_owners_row(site):
    site.gpu(0, 0, 2 * HOUR, gpu_util=100, sm_active=20, power=500)
    site.gpu(0, 0, 2 * HOUR, host="n2", gpu_util=60, power=300)
    site.gpu(0, 0, HOUR, host="n2", sm_active=10)
    for host in ("n1", "n2"):
        site.deliver(record(host, {host: None}, start=0, end=2 * HOUR, gpus=1, user="alice"))
    jobs, row = site.ask("jobs")["jobs"], site.ask("usage", by="user")["rows"][0]
    assert row["active_gpu_hours"] == approx(0.4 + 0.1 + 0.6)
    for name in ("active_gpu_hours", "idle_gpu_hours", "energy_kwh"):
        assert sum(one[name] for one in jobs) == approx(row[name])
