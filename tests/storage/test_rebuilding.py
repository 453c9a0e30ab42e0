"""A flipped bit in any tier: the finer tier answers, repairs it, and an incident says so."""

import time
from contextlib import closing

import pytest

from fastcol.cli.main import main
from fastcol.errors import FastcolError
from fastcol.wire.records import Rollups
from fastcol_server.app.housekeeping import Housekeeping
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.storage.embedded.chunks import ChunkReader
from fastcol_server.core.storage.embedded.paging import KEY
from fastcol_server.core.storage.embedded.partitions import Partition
from fastcol_server.core.storage.embedded.verify import verify_store
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.admin.migration.source import Source
from fastcol_server.features.alerts.tables.incidents import Incidents
from tests.alerts.watch import Watch
from tests.faults.test_damage import HARMS
from tests.rig import DAY, T0, samples
from tests.storage.test_cold import VALUES, Site

HOUR = 3600
FOR_GOOD = Retention(*[9999 * DAY] * 3, 0)


def flip(rig, tier, start=T0, entity=1, at=-1):
    """One bit, on the disk."""
    with ChunkReader(rig.store._environments) as reader:
        stored = bytearray(reader.raw(tier, start, entity))
    rig.close()
    path = rig.folder / str(Partition.holding(tier, start))
    if not path.exists():
        [path] = rig.cold_files
    whole, sound = path.read_bytes(), bytes(stored)
    stored[at] ^= 4
    assert sound and sound in whole
    path.write_bytes(whole.replace(sound, stored))
    (rig.folder / "cache.db").unlink()
    rig.open()


def repair(rig):
    """As a running server does."""
    housekeeping = Housekeeping(rig.pipeline, FOR_GOOD, None)
    rig.planner.damage.save()
    while rig.planner.damage.waiting():
        housekeeping._repair()
        rig.store.maintain()
        time.sleep(0.001)


def answer(rig, end=T0 + 3 * DAY, step="total", start=T0):
    found = rig.query("temp", start, end, step).as_json()
    [series] = found["series"]
    assert series["approximate"] == bool(found["missing"])
    return list(series["mean"]), [(part["from"], part["to"]) for part in found["missing"]]


def damage_events(rig):
    events = rig.catalog.events.find(EVERYTHING, 0, 2**40, {"name": ["damaged"]}, 99)
    return " ".join(event["fields"]["message"] for event in events)


def problems(rig):
    rig.restart()
    return verify_store(rig.folder).problems


def assert_not_migrated(rig):
    with closing(Source(rig.folder, False)) as source, pytest.raises(FastcolError, match="repair"):
        source.days()


@pytest.fixture
def days(rig):
    """Two hours of two GPUs on each of two days: 10 on the first, and 50 on the second."""
    for entity in ("GPU-a", "GPU-b"):
        for start, value in ((T0, 10), (T0 + DAY, 50)):
            rig.send(samples([value] * 2 * HOUR, start, entity=entity))
    rig.store.seal_all()
    return rig


@pytest.mark.parametrize("at", [0, 4, -1])
@pytest.mark.parametrize("tiers", [[HOUR], [30], [HOUR, 30]])
def test_the_finer_tier_answers_and_repairs(days, tiers, at):
    for tier in tiers:
        flip(days, tier, at=at)
    for _ in range(2):
        assert answer(days) == ([30], [])
        assert days.figures("temp", T0, T0 + 900, 300)["seconds"] == [600] * 3
        assert list(days.store.export(1, T0, T0 + 1))
        repair(days)
    assert (
        "made anew" in damage_events(days)
        and "lost" not in damage_events(days)
        and not problems(days)
    )
    assert len(list(days.folder.glob("damaged/*.chunk"))) == len(tiers)


@pytest.mark.parametrize("tier", [HOUR, 30])
def test_new_data_for_a_damaged_chunk_hides_none_of_the_old(days, tier):
    flip(days, tier, T0 if tier == HOUR else T0 + 600)
    days.send(samples([10] * 30), samples([10] * 30, T0 + 5 * HOUR))
    days.store.seal_all()
    assert days.figures("temp", T0, T0 + DAY)["seconds"] == [4 * HOUR + 30]
    repair(days)
    assert not problems(days) and not days.planner.damage.losses()


def test_with_nothing_finer_left_every_answer_says_what_is_missing(days, capsys):
    days.now += 200 * DAY
    days.store.expire(Retention(free_bytes_min=0))
    flip(days, HOUR)
    for change in (lambda _: None, repair, type(days).restart):
        change(days)
        assert answer(days) == ([pytest.approx(110 / 3)], [(T0, T0 + DAY)])
        assert answer(days, start=T0 + DAY) == ([50], [])
    by_gpu = days.query("temp", T0, T0 + HOUR, by=["uuid"]).as_json()
    assert by_gpu["missing"] == [{"labels": {"uuid": "GPU-a"}, "from": T0, "to": T0 + HOUR}]
    by_day = days.query("temp", T0, T0 + 2 * DAY, DAY)
    assert by_day.is_approximate().ravel().tolist() == [True, False]
    assert "is lost" in damage_events(days) and not problems(days)
    assert (
        main(["query", f"--data={days.folder}", "--metric=temp", "--step=total", "--tz=UTC"]) == 0
    )
    assert "missing from 2025-01-08T00:00:00Z to 2025-01-09" in capsys.readouterr().err.replace(
        "+00:00", "Z"
    )
    days.send(samples([10] * 2 * HOUR))
    assert answer(days, T0 + 2 * HOUR) == ([10], [])


def test_an_hour_that_was_sent_as_a_rollup_is_missing_though_others_come_back(days):
    days.send(
        Rollups(
            "gpu", "GPU-a", T0 + 9 * HOUR, 1, HOUR, 1, ["temp"], [[HOUR], [9], [9], [9 * HOUR], [0]]
        )
    )
    days.store.seal_all()
    flip(days, HOUR)
    assert answer(days, T0 + 2 * HOUR) == ([10], [])
    assert answer(days, T0 + 10 * HOUR)[1] == [(T0 + 2 * HOUR, T0 + 10 * HOUR)]


@pytest.mark.parametrize("by_hand", [False, True])
def test_lost_windows_are_missing_only_where_their_hour_is_cut(days, by_hand):
    days.now += 20 * DAY
    days.store.expire(Retention(DAY, free_bytes_min=0))
    flip(days, 30, T0 + 600)
    if by_hand:
        days.store.repair()
    for _ in range(2):
        assert answer(days, T0 + 1800, 600)[1] == [(T0 + 600, T0 + 1200)]
        repair(days)
    days.store.repair(days.planner.damage.losses())
    assert days.figures("temp", T0, T0 + HOUR)["seconds"] == [2 * HOUR]
    assert answer(days, T0 + HOUR) == ([10], [])


@pytest.mark.parametrize(
    ("tier", "harm"), [(HOUR, "no header"), (HOUR, "no last pages"), (30, "cut in half")]
)
def test_a_whole_file_is_read_round_and_made_anew(days, tier, harm):
    days.close()
    path = days.folder / str(Partition(tier, T0))
    path.write_bytes(HARMS[harm](path.read_bytes()))
    days.open()
    for change in (
        lambda _: None,
        lambda _: days.store._environments.salvage(Partition(tier, T0)),
        repair,
    ):
        change(days)
        assert days.figures("temp", T0, T0 + 2 * DAY)["seconds"] == [8 * HOUR]
        assert answer(days, T0 + 900, 300) == ([10] * 3, [])
    assert not problems(days) and days.store._environments.is_whole(Partition(tier, T0))


@pytest.mark.parametrize("noticed_by", ["start", "expiry", "seal"])
@pytest.mark.parametrize("tiers", [[HOUR], [30], [HOUR, 30]])
def test_a_file_that_was_removed_hides_nothing_and_is_made_anew(days, tiers, noticed_by, capsys):
    days.restart()
    for tier in tiers:
        (days.folder / str(Partition(tier, T0))).unlink()
    days.store._environments.close()  # a process may open each file only once
    assert len(verify_store(days.folder).problems) == len(tiers)
    asked = ["query", f"--data={days.folder}", "--metric=temp", "--step=total", "--format=csv"]
    assert main([*asked, f"--from={T0}", f"--to={T0 + 600}"]) == 0
    assert ",10,10,10,1200\n" in capsys.readouterr().out
    assert_not_migrated(days)
    if noticed_by == "start":
        days.restart()
    elif noticed_by == "expiry":
        days.store.expire(FOR_GOOD)
    else:
        days.send(samples([10] * 30))
        days.store.seal_all()
    days.store._environments.close()
    assert_not_migrated(days)
    for _ in range(2):
        assert days.figures("temp", T0, T0 + 2 * DAY)["seconds"] == [8 * HOUR]
        assert answer(days, T0 + 900, 300) == ([10] * 3, [])
        repair(days)
    assert "removed" in damage_events(days) and not problems(days)


@pytest.mark.parametrize("bit", [0, 22, 31, 32, 61, 62, 63, 77])
@pytest.mark.parametrize(("tier", "entity"), [(HOUR, 1), (HOUR, 2), (30, 2)])
def test_a_flipped_bit_in_a_key_hides_nothing(days, tier, entity, bit):
    with ChunkReader(days.store._environments) as reader:
        head = reader.raw(tier, T0, entity)[:8]
    days.close()
    key, path = KEY.pack(T0 // 600, entity, 0), days.folder / str(Partition(tier, T0))
    wrong = (int.from_bytes(key) ^ 1 << 79 - bit).to_bytes(KEY.size)
    assert key + head in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(key + head, wrong + head))
    days.open()
    for _ in range(2):
        assert days.figures("temp", T0, T0 + 2 * DAY)["seconds"] == [8 * HOUR]
        assert days.figures("temp", T0, T0 + 900, 300)["seconds"] == [600] * 3
        repair(days)
    assert damage_events(days) and not problems(days)


def test_a_flipped_bit_in_the_cache_changes_no_answer(rig):
    rig.send(*(samples([30] * 600, entity=f"GPU-{number}") for number in range(40)))
    rig.store.seal_all()
    for _ in range(2):
        assert rig.figures("temp", T0, T0 + DAY)["mean"] == [30]
        database = rig.cache.database
        [(cells,)] = database.execute("SELECT cells FROM entries WHERE length(cells)")
        with database.transaction():
            wrong = cells[:30] + bytes([cells[30] ^ 4]) + cells[31:]  # in its total
            database.execute("UPDATE entries SET cells = ? WHERE length(cells)", wrong)


@pytest.fixture
def cold(tmp_path):
    (tmp_path / "slow").mkdir()
    with closing(Site(tmp_path / "data", tmp_path / "slow")) as site:
        site.fill()
        site.now += 6 * DAY
        site.work()
        yield site


def test_a_cold_day_repairs_its_windows_even_after_late_data_has_summed_their_hour(cold):
    flip(cold, 30)
    assert cold.seconds() == VALUES
    cold.send(samples([1], T0 + 1500))
    cold.store.seal_all()
    cold.work()
    repair(cold)
    assert cold.figures("temp", T0, T0 + HOUR)["seconds"] == [3001] and not problems(cold)


def test_a_damaged_cold_chunk_is_answered_by_its_rollups_and_told_of_once(cold):
    flip(cold, 1)
    for _ in range(2):
        cold.now += 1
        assert cold.query("temp", T0, T0 + 60, 1).as_json()["series"][0]["approximate"]
        repair(cold)
    assert damage_events(cold).count(".day") == 1


def test_it_raises_an_incident(tmp_path):
    with closing(Watch(tmp_path, hosts=1, gpus=1)) as site:
        site.send(samples([1] * 60, entity="GPU-n1-0"))
        site.store.seal_all()
        [entity] = [s.entity for s in site.catalog.entities.label_index().spans if s.kind == "gpu"][
            :1
        ]
        flip(site, HOUR, entity=entity)
        site.start()
        site.query("temp", T0, T0 + DAY)
        site.wait(60)
        assert [alert.rule for alert in site.catalog[Incidents].firing(EVERYTHING)] == [
            "data_damaged"
        ]
