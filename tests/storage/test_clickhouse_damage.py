"""A flipped bit in a real part of ClickHouse's."""

from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from fastcol.errors import Unavailable
from fastcol_server.app.housekeeping import Housekeeping
from fastcol_server.core.storage.clickhouse.client import Client, Damaged
from fastcol_server.core.storage.interface import Retention
from tests.clickhouse import Chdb, Cluster
from tests.rig import DAY, T0, Rig, samples
from tests.storage.test_rebuilding import FOR_GOOD, HOUR, answer, damage_events

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["chdb", "server"])
def engine(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("house")
    with Chdb(folder) if request.param == "chdb" else Cluster(folder, 1) as house:
        yield house


@pytest.fixture
def site(engine, tmp_path):
    with closing(Rig(tmp_path, engine.fresh_url().partition("?")[0])) as rig:
        for start, value in ((T0, 10), (T0 + 64 * DAY, 50)):  # in different partitions
            rig.now = start + DAY
            rig.send(samples([value] * HOUR, start))
            rig.store.seal_all()
        yield rig


def flip(engine, site, table):
    where = f"database = '{urlsplit(site.url).path[1:]}' AND table = '{table}' AND active"
    part = Path(engine.sql(f"SELECT path FROM system.parts WHERE {where} ORDER BY name LIMIT 1"))
    files = [path for path in part.glob("*.bin") if path.stem in ("data", "total", "chunk")]
    for path in files:
        data = bytearray(path.read_bytes())
        # A compact part has all columns in one file, and a query reads only some.
        for at in range(30, len(data), 40) if path.stem == "data" else [30]:
            data[at] ^= 4
        path.write_bytes(data)
    assert files


def repair(site):
    housekeeping = Housekeeping(site.pipeline, FOR_GOOD, None)
    for _ in range(2):
        housekeeping._repair()
    assert not site.planner.damage.waiting()


@pytest.mark.parametrize("table", ["hours", "windows"])
def test_the_finer_tier_answers_and_repairs(engine, site, table):
    flip(engine, site, table)
    for _ in range(2):
        assert answer(site, T0 + 70 * DAY) == ([30], [])
        assert answer(site, T0 + 900, 300) == ([10] * 3, [])
        repair(site)
    assert f"table {table} fails" in damage_events(site) and "made anew" in damage_events(site)
    name = f"{urlsplit(site.url).path[1:]}.{table}"
    sums = "sum(arraySum(total)), sum(arraySum(seconds))"
    assert engine.sql(f"SELECT {sums} FROM {name} FINAL").split() == [str(60 * HOUR), "7200"]


def test_damaged_seconds_are_answered_by_their_rollups(engine, site):
    flip(engine, site, "samples")
    for _ in range(2):
        [series] = site.query("temp", T0, T0 + 5, 1).as_json()["series"]
        assert series["approximate"] and series["mean"] == pytest.approx([10] * 5)
        repair(site)
    assert "table samples fails" in damage_events(site)


def test_with_nothing_finer_left_the_answer_says_what_is_missing(engine, site):
    site.store.expire(Retention(DAY, DAY, 9999 * DAY))
    flip(engine, site, "hours")
    for _ in range(2):
        mean, [(start, end)] = answer(site, T0 + 70 * DAY)
        assert (mean, start) == ([50], T0) and T0 + HOUR <= end <= T0 + 64 * DAY
        repair(site)


def test_damage_that_shows_only_while_losses_are_worked_out_is_an_ordinary_error(site, monkeypatch):
    run = Client.run

    def failing(client, sql, *more, **options):
        if "`hours`" in sql or ("`windows`" in sql and "LIMIT 1" in sql):
            raise Damaged("Code: 40. Checksum doesn't match", 40)
        return run(client, sql, *more, **options)

    monkeypatch.setattr(Client, "run", failing)
    with pytest.raises(Unavailable, match="Checksum"):
        answer(site)
