"""The ClickHouse store beside the embedded one, and with several writers and leaders."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from fastcol.errors import FastcolError, Unavailable
from fastcol.metrics import BY_NAME, FIRST_CUSTOM_ID, MISSING
from fastcol.wire._packed import pack
from fastcol_server.core.storage.clickhouse import database, pushdown, reading, sealing, writing
from fastcol_server.core.storage.clickhouse import store as clickhouse
from fastcol_server.core.storage.embedded.store import EmbeddedStore
from fastcol_server.core.storage.interface import AGGREGATE, ALL_TIME, SPAN, Retention, Series
from tests.clickhouse import Chdb, shared
from tests.rig import DAY, T0

pytestmark = pytest.mark.slow

TEMP, ENERGY, THROTTLE = (BY_NAME[name].id for name in ("temp", "energy", "throttle"))
METRICS = [TEMP, ENERGY, THROTTLE, FIRST_CUSTOM_ID]


class Site:
    def __init__(self, house):
        self.house, self.url, self.now, self.stores = house, house.fresh_url(), T0 + DAY, []

    def server(self, ahead_s=0):
        self.stores.append(clickhouse.ClickHouseStore(self.url, lambda: self.now + ahead_s))
        return self.stores[-1]


@pytest.fixture(params=["chdb", "cluster"])
def site(request):
    site = Site(shared(request.param))
    yield site
    for store in site.stores:
        store.close()
    site.house.drop(site.url)


def packed(columns):
    table = np.array(columns, np.int64)
    return pack(table.ravel().data, table.shape[-1])


def temps(values, start=T0, entity=1):
    return Series(entity, 0, start, 1, 0, len(values), None, [TEMP], packed([values]))


def totals(store, start=T0, end=T0 + 3600):
    """Seconds and sum of four entities, which must be the same from each tier."""
    spans, found = np.array([(entity, start, end, 0) for entity in range(1, 5)], SPAN), set()
    for step in (3600, 30, 1):
        cells = store.read(spans, 1, [TEMP], np.arange(start, end + 1, step))
        found.add((cells["seconds"].sum(), cells["total"].sum()))
    [agreed] = found
    return agreed


def count(store, table):
    return store.database.numbers(["count()"], f"FROM {store.database.table(table)}").sum()


def before_insert(store, place, action):
    """Run `action` just before one of the store's next inserts."""
    insert, calls = store.database.insert, itertools.count()

    def hooked(name, rows):
        if rows and next(calls) == place:
            action()
        insert(name, rows)

    store.database.insert = hooked


def fail():
    raise Unavailable("cut off")


def random_series(chance):
    width, interval = chance.choice([0, 0, 0, 30, 3600]), chance.choice([1, 1, 5, 30])
    rows = chance.randint(1, {0: 900, 30: 50, 3600: 2}[width])
    start = chance.randrange(T0 - 9000, T0 + 9000) // (width or 1) * (width or 1)
    spans = (
        None if width or chance.random() < 0.7 else chance.choices([interval, 2 * interval], k=rows)
    )
    metrics, columns = sorted(chance.sample(METRICS, chance.randint(1, 4))), []
    for metric in metrics:
        values = np.array(chance.choices(range(90), k=rows))
        if metric == FIRST_CUSTOM_ID:
            values = (values / 8).view(np.int64)
        if width:
            last = values if metric == ENERGY else [MISSING] * rows
            columns += chance.choices(range(1, width + 1), k=rows), values, values, values, last
        else:
            columns.append(values.cumsum() if metric == ENERGY else values)
    head = chance.randint(1, 5), chance.choice([0, 3]), start, interval, width, rows
    return Series(*head, spans, metrics, packed(columns))


def random_read(chance):
    def moment():
        grain = chance.choice([1, 30, 3600])
        return chance.randrange(T0 - 10_800, T0 + 14_400) // grain * grain

    spans = [
        (chance.randint(1, 6), *sorted([moment(), moment()]), chance.randrange(3))
        for _ in range(chance.choice([1, 4, 30]))
    ]
    edges = sorted({T0 - 10_800, T0 + 14_400, *(moment() for _ in range(chance.choice([0, 9])))})
    return np.array(spans + spans[:1], SPAN), 3, chance.sample(METRICS, 3), np.array(edges)


def test_any_read_and_export_is_that_of_the_embedded_store(site, tmp_path, monkeypatch):
    monkeypatch.setattr(pushdown, "SPANS_AT_ONCE", 2)
    monkeypatch.setattr(reading, "CHUNKS_AT_ONCE", 120)
    monkeypatch.setattr(clickhouse, "SLICE_CHUNKS", 50)
    chance, ours = random.Random(len(site.house.ports)), site.server()

    def compare():
        for _ in range(3):
            asked = random_read(chance)
            got, expected = ours.read(*asked), theirs.read(*asked)
            for name in set(AGGREGATE.names) - {"last"}:  # of several entities, any may give that
                np.testing.assert_allclose(got[name], expected[name], 1e-9, err_msg=name)
        asked = chance.randint(1, 5), T0 - 5000, T0 + 5001
        assert sorted(ours.export(*asked), key=repr) == sorted(theirs.export(*asked), key=repr)

    with closing(EmbeddedStore(tmp_path, lambda: site.now)) as theirs:
        for retention in (
            None,
            Retention(DAY, free_bytes_min=0),
            Retention(DAY, DAY, 999 * DAY, 0),
        ):
            series = [random_series(chance) for _ in range(14)]
            for store in (ours, theirs):
                store.write(series)
            compare()
            site.now += 10
            for store in (ours, theirs):
                store.seal_all()
            site.now += 20 * DAY
            for store in (ours, theirs) if retention else ():
                store.expire(retention)
            compare()
        ours.write(series)
        theirs.write(series)
        compare()


def test_a_long_trend_is_added_up_inside_clickhouse(site, monkeypatch):
    store, hours, answers = site.server(), 90 * 24, []
    values = packed([[3600] * hours, [1] * hours, [9] * hours, [7200] * hours, [MISSING] * hours])
    store.write([Series(gpu, 0, T0, 1, 3600, hours, None, [TEMP], values) for gpu in range(8)])
    store.seal_all()
    select = store.database.select
    monkeypatch.setattr(
        store.database, "select", lambda sql: answers.append(select(sql)) or answers[-1]
    )
    spans = np.array([(gpu, 0, 2**62, 0) for gpu in range(8)], SPAN)
    days = store.read(spans, 1, [TEMP], T0 + DAY * np.arange(91))
    assert days["total"].ravel().tolist() == [8 * 24 * 7200] * 90
    assert sum(map(len, answers)) < 90 * 50
    assert store.read(spans, 1, [TEMP], np.array([0, 2**62]))["seconds"] == 8 * 90 * DAY


def test_a_write_that_fails_half_way_shows_nothing_and_may_be_repeated_anywhere(site):
    first, second = site.server(), site.server()
    batch = [temps([2] * 60, entity=entity) for entity in (1, 2)]
    before_insert(first, 1, fail)
    with pytest.raises(Unavailable):
        first.write(batch)
    assert totals(second) == (0, 0)
    for store in (second, first):
        store.write(batch)
        assert totals(first) == (120, 240)
        second.seal_all()
    assert totals(second) == (120, 240)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_leader_may_be_replaced_before_any_of_its_inserts(site, is_killed):
    old, new = site.server(), site.server(ahead_s=-3600)
    for place in range(6):  # its claim, three tiers, the change log and the marks
        start, hand_overs = T0 + 3600 * place, []

        def take_over(start=start, hand_overs=hand_overs):
            new.write([temps([3] * 100, start + 100)])
            new.seal_all()
            hand_overs.append(start)
            if is_killed:
                fail()

        old.write([temps([1] * 100, start)])
        new.expire(Retention())  # which takes the term
        before_insert(old, place, take_over)
        site.now += 60
        if is_killed:
            with pytest.raises(Unavailable):
                old.maintain()
            old = site.server()
        else:
            old.maintain()
        assert hand_overs and totals(new, start, start + 3600) == (200, 400)


def test_a_commit_that_comes_during_sealing_goes_on_waiting(site):
    leader, other = site.server(), site.server()
    other.write([temps([1] * 100)])
    before_insert(leader, 2, lambda: other.write([temps([3] * 100, T0 + 50)]))
    site.now += 60
    leader.maintain()
    assert totals(leader) == (150, 350) and leader.changes(-1).open
    leader.seal_all()
    assert totals(leader) == (150, 350) and not leader.changes(-1).open


def test_changes_reach_every_server_whatever_their_clocks(site):
    leader, slow, reader = site.server(), site.server(-DAY), clickhouse.ClickHouseReader(site.url)
    leader.write([temps([1] * 20, T0 + 605)])
    leader.seal_all()
    known = reader.changes(-1)
    assert (known.changed, known.open) == ([ALL_TIME], [])
    slow.write([temps([1] * 20, T0 + 5)])
    assert reader.changes(known.version) == (known.version, [], [(T0, T0 + 30)])
    site.server(DAY).maintain()
    version, *ranges = reader.changes(known.version)
    assert version > known.version and ranges == [[(T0, T0 + 30)], []]
    assert reader.changes(version).changed == []
    assert reader.changes(version + 1).changed == [ALL_TIME]  # as after restoring a backup
    reader.close()


def test_what_writers_left_is_dropped_only_once_it_is_sealed(site, monkeypatch):
    done, busy = site.server(), site.server()
    done.write([temps([1] * 10, entity=entity) for entity in (1, 2)])
    done.seal_all()
    busy.write([temps([1] * 10, entity=3)])
    done.expire(Retention())
    assert count(done, "arrivals") == 3
    monkeypatch.setattr(writing, "ENDS_COMMITS_S", 0)
    done.expire(Retention())
    assert count(done, "arrivals") == 1 and totals(done) == (30, 30)
    with pytest.raises(Unavailable, match="too long"):
        done.write([temps([1])])


def test_expired_rows_leave_the_disk_and_the_caches(site):
    store = site.server()
    store.write([temps([1] * 10, entity=entity) for entity in (1, 2)])
    store.seal_all()
    version = store.changes(-1).version
    site.now += 10 * DAY
    store.expire(Retention(DAY, DAY))
    assert [count(store, table) for table in database.TIER_TABLES.values()] == [0, 0, 2]
    assert ("TTL" in store.database.definition("hours")) == isinstance(site.house, Chdb)
    assert store.changes(version).changed == [(T0, T0 + DAY)]
    assert store.tier_use()["1h"].file_bytes > 0


def test_servers_may_start_at_once_and_the_first_catalog_owns_the_store(site):
    with ThreadPoolExecutor(3) as threads:
        first, second, _ = threads.map(site.server, range(3))
    assert [first.claim("é'1"), second.claim("0")] == ["é'1", "é'1"]
    first.database.insert("format", (9).to_bytes(4, "little"))
    for use in (site.server, lambda: clickhouse.ClickHouseReader(site.url).changes(0)):
        with pytest.raises(FastcolError, match=r"format 9.*upgrade"):
            use()


def test_a_seal_turns_its_rollups_into_rows_without_encoding_them(site, monkeypatch):
    store, put_chunk, given = site.server(), sealing.put_chunk, set()

    def recorded(tier, start, entity, chunk, stamp):
        given.add((tier, type(chunk).__name__))
        return put_chunk(tier, start, entity, chunk, stamp)

    monkeypatch.setattr(sealing, "put_chunk", recorded)
    store.write([temps([1, 2, 3])])
    store.seal_all()
    assert given == {(1, "bytes"), (30, "Grid"), (3600, "Grid")} and totals(store) == (3, 6)
