"""A backup or a restore that a signal ends at any step can be run again."""

import itertools
import multiprocessing
import os
import signal
import sys
from contextlib import closing

import pytest

from fastcol.cli.main import main
from fastcol.errors import BadInput, Unavailable
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import UNFINISHED, Folder
from fastcol_server.features.admin import archive
from fastcol_server.features.admin.staging import staging
from tests.rig import DAY
from tests.storage.test_cold import VALUES, Site

STEPS = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.truncate", "shutil.copyfile")


@pytest.fixture
def backup(tmp_path):
    """Of the folder `data`, which has a cold day."""
    (tmp_path / "slow").mkdir()
    with closing(Site(tmp_path / "data", tmp_path / "slow")) as site:
        site.fill()
        site.now += 6 * DAY
        site.work()
        assert site.cold_files
    archive.back_up(Folder(tmp_path / "data", FEATURES), tmp_path / "backup")
    return tmp_path / "backup"


def run_until(step, number, words):
    count = itertools.count()

    def hook(event, _):
        if event in STEPS and next(count) == step:
            os.kill(os.getpid(), number)

    sys.addaudithook(hook)
    sys.exit(main(words))


def is_ended_at(step, number, words):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    (process := context.Process(target=run_until, args=(step, number, words))).start()
    process.join()
    assert process.exitcode in (0, -number, 128 + number)
    return process.exitcode != 0


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda one: one.name)
def test_a_restore(backup, tmp_path, number):
    for step in itertools.count():
        target, cold = tmp_path / f"new{step}", tmp_path / f"cold{step}"
        cold.mkdir()
        words = ["restore", str(backup), f"--data={target}", f"--cold={cold}"]
        if not is_ended_at(step, number, words):
            break
        if any(target.glob("*")):
            assert number == signal.SIGKILL
            with (
                pytest.raises(BadInput, match="has not finished"),
                Folder(target, FEATURES).writing("test"),
            ):
                pass
            is_ended_at(1, number, words)  # while it clears up
        assert main(words) == 0
        assert len(list(cold.iterdir())) == 1 and not any(target.glob(f"{UNFINISHED}*"))
        with closing(Site(target, cold)) as site:
            assert site.seconds() == VALUES
    assert step > 15


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda one: one.name)
def test_a_backup(backup, tmp_path, number):
    for step in itertools.count():
        target = tmp_path / f"backup{step}"
        words = ["backup", str(target), f"--data={tmp_path / 'data'}", f"--since={backup}"]
        if not is_ended_at(step, number, words):
            break
        assert number == signal.SIGKILL or not any(target.glob("*"))
        assert main(words) == 0
        assert (
            archive.check(target, features=FEATURES)
            == archive.check(backup, features=FEATURES)
            == []
        )
        assert sorted(os.listdir(target)) == sorted(os.listdir(backup))
    assert step > 15


@pytest.mark.sqlite
def test_nothing_is_cleared_but_what_a_dead_try_has_left(backup, tmp_path):
    with staging(target := tmp_path / "new", "last") as work:
        (work.draft / "last").write_text("kept")
        with pytest.raises(Unavailable, match="another backup or restore"):
            archive.restore(backup, target, features=FEATURES)
    with pytest.raises(BadInput, match="is not empty"):
        archive.restore(backup, target, features=FEATURES)
    assert os.listdir(target) == ["last"]
    (target / UNFINISHED).touch()
    with pytest.raises(BadInput, match="is not empty"):
        archive.restore(backup, target, features=FEATURES)
    assert (target / "last").read_text() == "kept"
