"""The cold tier. A renamed folder stands in for an unmounted one, and a FIFO for a hung one."""

import errno
import os
import shutil
import threading
import time
from contextlib import closing

import pytest

from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.storage.embedded import background
from fastcol_server.core.storage.embedded.cold import files, moving, tiering
from fastcol_server.core.storage.embedded.cold.manifest import ManifestFile, settle
from fastcol_server.core.storage.embedded.partitions import Environments
from fastcol_server.core.storage.embedded.verify import verify_store
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.admin import archive
from tests.rig import DAY, T0, Rig, samples

KEPT = Retention(5 * DAY, 5 * DAY, 999 * DAY, 0)
VALUES = [30 + i * i % 41 for i in range(1500)]
LOCAL = "1s/2025-01-08.mdb"


class Site(Rig):
    def __init__(self, folder, place):
        folder.mkdir(exist_ok=True)
        self.place, self.notices = place, []
        super().__init__(folder)

    def open(self):
        super().open()
        settle(self.folder, self.place, 100 * DAY, 0)
        self.store.cold.takes_days = bool(self.place)

    def fill(self, values=VALUES, start=T0):
        self.send(samples(values, start), samples(values[::-1], start, entity="GPU-b"))
        self.store.seal_all()

    def work(self, retention=KEPT):
        """One round of expiry, and all the work that follows from it."""
        self.store.expire(retention)
        self.store.cold._checked_at = -tiering.CHECK_EVERY_S
        while self.store.maintain() or self.store.cold.is_busy:
            time.sleep(0.001)
        self.notices += self.store.take_notices()

    def seconds(self, start=T0, count=1500):
        result = self.query("temp", start, start + count, 1, by=["uuid"])
        assert not result.aggregates["prorated"].any()
        cells = result.aggregates[0, 0]
        return [cell["total"] if cell["seconds"] else None for cell in cells]

    def verify(self):
        self.restart()  # a process may open each file only once
        return verify_store(self.folder)

    @property
    def cold_files(self):
        return sorted(self.place.glob("*/*"))

    @property
    def told(self):
        return [notice.name for notice in self.notices]


@pytest.fixture
def site(tmp_path):
    (tmp_path / "slow").mkdir()
    with closing(Site(tmp_path / "data", tmp_path / "slow")) as site:
        site.fill()
        site.now += 6 * DAY
        yield site


@pytest.fixture
def moved(site):
    site.work()
    assert site.told == ["moved"] and not (site.folder / LOCAL).exists()
    site.notices.clear()
    return site


def unmount(site):
    site.place.rename(site.place.with_name("away"))
    site.place.mkdir()


def mount(site):
    site.place.rmdir()  # which fails if anything was written to the mount point
    site.place.with_name("away").rename(site.place)


def test_a_day_moves_at_its_retention_keeps_its_rollups_and_expires_at_last(site):
    site.work(Retention(7 * DAY, 7 * DAY, 999 * DAY, 0))
    assert not site.cold_files
    site.now += 50 * DAY
    site.work()
    [file] = site.cold_files
    site.work()
    assert site.seconds() == VALUES
    use = site.store.tier_use()
    assert (use["1s"], use["cold"]) == ((None, 0), (T0, file.stat().st_size))
    report = site.verify()
    assert (report.tiers["cold"].samples, report.problems) == (3000, [])

    site.now += 50 * DAY
    site.work()
    assert site.told == ["moved", "expired", "expired"]
    assert site.query("temp", T0, T0 + 60, 1).aggregates["prorated"].min() == 3600
    site.now += tiering.GRACE_S
    site.work()
    assert not site.cold_files


def test_under_disk_pressure_days_move_early_and_go_only_for_a_budget(site):
    pressure = Retention(99 * DAY, 99 * DAY, 999 * DAY, 2**60)
    site.work(pressure)
    assert site.told == ["moved"] and site.seconds() == VALUES
    site.fill(start=T0 + DAY)
    unmount(site)
    site.work()
    site.work(pressure)
    assert site.told == ["moved", "cold_trouble"] and site.seconds(T0 + DAY) == VALUES
    site.work(Retention(99 * DAY, 99 * DAY, 999 * DAY, 0, bytes_max=1))
    assert site.told == ["moved", "cold_trouble", "disk_pressure"]


def test_while_it_is_unmounted_days_wait_and_answers_say_what_they_lack(moved):
    site = moved
    site.fill(start=T0 + DAY)
    site.now += 6 * DAY
    unmount(site)
    site.restart()
    site.work()
    site.work()
    assert site.told == ["cold_trouble"] and site.seconds(T0 + DAY) == VALUES
    with pytest.raises(Unavailable, match="1 s data of 2025-01-08 is in the cold folder"):
        site.seconds()
    assert site.figures("temp", T0, T0 + 60, 30)["seconds"] == [60, 60]
    assert site.query("temp", T0 + 7, T0 + 2 * DAY).aggregates["prorated"].max() == 30
    with pytest.raises(Unavailable, match="is it mounted"):
        site.store.repair()

    mount(site)
    site.work()
    assert site.told == ["cold_trouble", "cold_back", "moved"]
    assert site.seconds() == site.seconds(T0 + DAY) == VALUES
    unmount(site)
    assert "cannot be read" in site.verify().problems[0]


def test_a_hung_folder_holds_up_one_query_for_a_while_and_no_write(moved, monkeypatch):
    monkeypatch.setattr(background, "ANSWER_WITHIN_S", 0.2)
    [file] = moved.cold_files
    file.rename(file.with_suffix(".kept"))
    os.mkfifo(file)
    threads = threading.active_count()
    for _ in range(5):
        with pytest.raises(Unavailable, match="has not answered"):
            moved.seconds()
    assert threading.active_count() <= threads + 1
    moved.fill([7], T0 + 1500)
    moved.work()
    assert moved.told == ["cold_trouble"] and not any(moved.folder.glob("journal/*"))

    os.close(os.open(file, os.O_WRONLY))
    file.with_suffix(".kept").rename(file)
    time.sleep(0.05)
    assert moved.seconds(count=1501) == [*VALUES, 7]


def test_late_data_waits_out_an_outage_and_ends_in_the_cold_file(moved, monkeypatch):
    site, expected = moved, [*VALUES, None, 1, 2, 3]
    unmount(site)
    site.fill([1, 2, 3], T0 + 1501)
    site.work()
    site.restart()
    assert not any(site.folder.glob("journal/*"))
    with pytest.raises(Unavailable, match="late data"):
        site.query("temp", T0, T0 + DAY)
    mount(site)
    assert site.seconds(count=1504) == expected
    site.work()
    assert not any(site.folder.glob("late/*")) and site.seconds(count=1504) == expected
    assert site.store.tier_use()["1s"].start is None

    for _ in range(2):
        site.now += 3600
        site.work()
    assert len(site.cold_files) == 1 and not (site.folder / LOCAL).exists()
    assert site.seconds(count=1504) == expected
    assert site.figures("temp", T0, T0 + DAY)["seconds"] == [3006]


def test_data_that_comes_during_a_move_is_not_left_behind(site):
    site.store.expire(KEPT)
    while not site.cold_files:
        site.store.maintain()
    site.store.cold._runner.call.result()
    site.fill([9], T0 + 1500)
    site.work()
    assert not site.told and not site.cold_files
    site.now += 6 * DAY
    site.work()
    assert site.told == ["moved"] and site.seconds(count=1501) == [*VALUES, 9]


@pytest.mark.parametrize("fault", ["full", "flipped"])
def test_the_original_stays_unless_the_copy_reads_back(site, monkeypatch, fault):
    write = files.write_day

    def write_badly(path, *rest):
        write(path, *rest)
        if fault == "full":
            raise OSError(errno.ENOSPC, "No space left on device")
        flip(path)

    monkeypatch.setattr(files, "write_day", write_badly)
    site.work()
    site.work()
    assert site.told == ["cold_trouble"] and not site.cold_files
    assert (site.folder / LOCAL).exists() and site.seconds() == VALUES


def flip(path, at=files.HEAD_BYTES + 20):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "step",
    [
        (files, "write_day"),
        (moving, "sync_path"),
        (tiering.TieringManager, "list_day"),
        (Environments, "remove"),
    ],
    ids=lambda step: step[1],
)
def test_a_move_that_stops_at_any_step_loses_nothing_and_leaves_no_file(site, monkeypatch, step):
    def die(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(*step, die)
        site.work()
    site.restart()
    assert site.seconds() == VALUES
    for _ in range(2):
        site.work()
        site.now += tiering.GRACE_S
    assert len(site.cold_files) == 1 and not (site.folder / LOCAL).exists()
    assert site.seconds() == VALUES


def test_data_folders_share_a_cold_folder_and_a_copy_removes_nothing(moved, tmp_path):
    [own] = moved.cold_files
    shutil.copytree(moved.folder, tmp_path / "copy")
    with closing(Site(tmp_path / "other", moved.place)) as other:
        other.fill(VALUES[::-1])
        other.now += 6 * DAY
        other.work()
        assert other.seconds() == VALUES[::-1] and len(moved.cold_files) == 2
    with closing(Site(tmp_path / "copy", moved.place)) as copy:
        assert copy.seconds() == VALUES
        for _ in range(2):
            copy.now += 200 * DAY
            copy.work()
        assert "is left" in copy.notices[0].message
    assert own.exists() and moved.seconds() == VALUES


def test_the_option_may_be_dropped_and_the_folder_moved(moved, tmp_path):
    site, place = moved, moved.place
    site.place = None
    site.restart()
    site.fill(start=T0 + DAY)
    site.now += 6 * DAY
    site.work()
    assert site.told == ["expired"] and site.seconds() == VALUES

    site.place = tmp_path / "new"
    site.place.mkdir()
    with pytest.raises(BadInput, match=f"first move or copy {place}/fastcol-"):
        settle(site.folder, site.place, None, 0)
    assert not any(site.place.iterdir())
    place.rename(site.place)
    site.restart()
    assert site.seconds() == VALUES


@pytest.mark.parametrize("fault", ["chunk", "index", "cut", "missing"])
def test_verify_finds_damage_and_repair_keeps_the_rest(moved, fault):
    [file] = moved.cold_files
    if fault == "cut":
        os.truncate(file, file.stat().st_size - 40)
    elif fault == "missing":
        file.unlink()
    else:
        flip(file, files.HEAD_BYTES + 20 if fault == "chunk" else -3)
    [problem] = moved.verify().problems
    assert file.name in problem
    moved.store.repair()
    assert moved.verify().problems == []
    moved.work()
    assert fault == "missing" or moved.seconds(T0 + 600, 600) == VALUES[600:1200]
    assert moved.figures("temp", T0, T0 + 1500)["seconds"] == [3000]


def test_repair_makes_rollups_anew_from_cold_days(moved):
    (moved.folder / "30s/2025-01-08.mdb").unlink()
    moved.store.repair()
    assert moved.seconds() == VALUES


def test_a_backup_is_whole_and_a_restore_has_files_of_its_own(moved, tmp_path):
    moved.fill([5], T0 + 1500)  # it waits in late/
    moved.restart()
    archive.back_up(Folder(moved.folder, FEATURES), tmp_path / "monday")
    archive.back_up(Folder(moved.folder, FEATURES), tmp_path / "tuesday", since=tmp_path / "monday")
    archive.back_up(Folder(moved.folder, FEATURES), tmp_path / "slim", with_cold=False)
    [saved] = (tmp_path / "tuesday/cold").iterdir()
    assert saved.stat().st_nlink == 2 and not (tmp_path / "slim/cold").exists()

    def restored(backup, name, place=None):
        archive.restore(tmp_path / backup, tmp_path / name, place, features=FEATURES)
        with closing(Site(tmp_path / name, place)) as site:
            return site.seconds(count=1501)

    assert restored("slim", "a") == [*VALUES, 5]
    unmount(moved)
    with pytest.raises(Unavailable, match="is it mounted"):
        archive.back_up(Folder(moved.folder, FEATURES), tmp_path / "wednesday")
    archive.back_up(
        Folder(moved.folder, FEATURES), tmp_path / "wednesday", with_cold=False
    )  # left empty
    (tmp_path / "second").mkdir()
    assert restored("tuesday", "b") == restored("tuesday", "c", tmp_path / "second") == [*VALUES, 5]
    assert len(list(tmp_path.glob("second/*/*.day"))) == 1
    flip(saved)
    with pytest.raises(BadInput, match="is damaged"):
        restored("tuesday", "d", tmp_path / "second")
    assert len(list(tmp_path.glob("second/*"))) == 1 and not list(tmp_path.glob("d/*"))
    assert archive.check(tmp_path / "tuesday", features=FEATURES) == [
        f"cold/{saved.name} is damaged: its checksum is wrong"
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "upgrade"),
        ('"name": "', '"name": "../', "damaged"),
        ("}", "", "damaged"),
    ],
)
def test_a_list_of_cold_days_that_cannot_be_trusted_is_refused(moved, old, new, message):
    path = moved.folder / "cold.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FastcolError, match=message):
        ManifestFile(moved.folder).read()
