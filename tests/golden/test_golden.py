"""What each release has stored and sent must stay readable, whole."""

import json
import mmap
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fastcol import __version__
from fastcol.agent import spool
from fastcol.agent.encoded_batch import Losses
from fastcol.cli.main import main
from fastcol.errors import FastcolError
from fastcol.wire.frames import FrameType
from fastcol.wire.records import RECORD_TYPES
from fastcol_server.app.features import FEATURES
from fastcol_server.core.db.database import Database
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.storage.clickhouse.database import TABLES
from fastcol_server.core.storage.interface import Retention
from tests import clickhouse
from tests.golden import dumps, reading
from tests.processes import Server, fastcol
from tests.rig import Rig
from tests.storage.test_cold import Site

FOLDER = Path(__file__).resolve().parent
RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in FOLDER.glob("*.tar.xz"))
PROMISE = "Data that a release has stored must open, whole, in every later one, but:"

on_every_release = pytest.mark.parametrize("release", RELEASES)
# The files that a release of today's code would get must have a sample of everything.
on_todays_code = pytest.mark.parametrize(
    "release", [pytest.param(None, marks=[pytest.mark.slow, pytest.mark.xdist_group("golden")])]
)
with_lmdb = pytest.mark.skipif(mmap.PAGESIZE != 4096, reason="its LMDB files have pages of 4 KiB")


@pytest.fixture(scope="module")
def todays_archive(tmp_path_factory, postgres):
    """It asks for `postgres` only to be skipped without it."""
    path = tmp_path_factory.mktemp("golden") / "today.tar.xz"
    command = [sys.executable, "-m", "tests.golden.make", "--to", path]
    subprocess.run(command, cwd=FOLDER.parents[1], check=True)
    return path


@pytest.fixture
def then(release, request, tmp_path, monkeypatch):
    """What was recorded. The release's files are in the current folder."""
    archive = FOLDER / f"{release}.tar.xz" if release else request.getfixturevalue("todays_archive")
    monkeypatch.chdir(tmp_path)
    subprocess.run(["tar", "-xf", archive], check=True)
    return json.loads(Path("recorded.json").read_text())


def test_this_version_has_golden_files():
    assert __version__ in RELEASES, "see python -m tests.golden.make --help"


def check(recorded, found):
    if lines := list(reading.differences(recorded, found)):
        pytest.fail("\n".join([PROMISE, *lines[:20], f"({len(lines)} in all)"]), False)


def check_folder(then, folder, answers):
    with reading.opened(folder, then["now"]) as planner:
        check(then["unlisted"], reading.unlisted(planner, then["secrets"]))
        check(answers, reading.answers(planner, answers))


@with_lmdb
@on_every_release
def test_a_data_folder_as_it_is_and_once_all_is_sealed_and_merged(then, capsys):
    check_folder(then, Folder("data", FEATURES), then["folder"])
    with closing(Site(Path("data"), None)) as site:
        site.store.seal_all()
        site.work(Retention(*[2**32] * 3, 0))
    assert not any(Path("data").glob("late/*.mdb"))
    Path("data/cache.db").unlink()
    check_folder(then, Folder("data", FEATURES), then["folder"])
    main(["verify", "--data=data", "--format=json"])
    assert json.loads(capsys.readouterr().out)["problems"] == []


@with_lmdb
@on_every_release
def test_a_backup(then):
    for name in "data", "slow", "shelf":
        Path(name).rename(f"lost-{name}")
    assert main(["verify", "--data=backup"]) == main(["restore", "backup", "--data=new"]) == 0
    with reading.opened(Folder("new", FEATURES), then["now"]) as planner:
        assert reading.unlisted(planner, then["secrets"])["tokens"] == [None] * 4
    assert main(["token", "confirm", "--all", "--data=new"]) == 0
    then["unlisted"]["tokens"][-1] = None  # a browser's session, which a restore ends
    check_folder(then, Folder("new", FEATURES), then["folder"] | then["restored"])


@on_every_release
@pytest.mark.slow
def test_shared_databases_as_they_are_and_once_all_is_sealed(then, postgres):
    assert Folder("cache", FEATURES).databases._asdict() == then["addresses"]
    folder = Folder("cache", FEATURES, dumps.load(postgres, clickhouse.shared("chdb")))
    check_folder(then, folder, then["databases"])
    with reading.opened(folder, then["now"]) as planner:
        planner.store.seal_all()
    later = {q: answer for q, answer in then["databases"].items() if q not in then["folder"]}
    check_folder(then, folder, later)


@on_every_release
def test_frames_both_ways_and_an_agents_spool_and_state(then):
    check(then["agent"], reading.agents_state())
    check(then["heard"], reading.as_the_agent_reads(Path("server.frames").read_bytes()))
    Path("fresh").mkdir()
    with closing(Rig(Path("fresh"))) as site:
        site.now = then["sent at"]
        replies = reading.serve(site.pipeline, Path("sender.frames").read_bytes(), then["now"])
        check(then["replies"], reading.as_others_read(replies))
        site.pipeline.submit(reading.spooled())
        check(then["sent"], reading.answers(site.planner, then["sent"]))


@with_lmdb
@on_every_release
def test_a_real_server_starts_on_the_folder_and_takes_old_frames_and_offline_runs(then):
    with Server("data", *(f"--keep-{tier}=99y" for tier in ("1s", "30s", "1h"))) as server:
        with socket.create_connection(server.address) as connection:
            *frames, _wrong = reading.each_frame(Path("sender.frames").read_bytes())
            connection.sendall(b"".join(frame.encode() for frame in frames))
            connection.shutdown(socket.SHUT_WR)
            replies = reading.as_others_read(connection.makefile("rb").read())
        check(then["replies"][1:-1], replies[1:])
        fastcol("sync", "--run-dir=runs", "--url", server.url)
        # These do not depend on what the clock says.
        seconds = {q: answer for q, answer in then["folder"].items() if "step=1&" in q}
        wanted = seconds | then["synced"]
        check(wanted, {q: json.loads(server.request(f"/api/v1/{q}")[1]) for q in wanted})
    assert seconds and not any(Path("runs").glob("*/*"))


def empty_tables(path):
    with closing(sqlite3.connect(path)) as database:
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {n for (n,) in names if not database.execute(f"SELECT 1 FROM {n}").fetchone()}


@with_lmdb
@on_todays_code
def test_every_table_that_todays_code_has_is_there_with_rows(then):
    files = sorted(Path("data").glob("*.db"))
    empty = set().union(*map(empty_tables, files))
    with reading.opened(Folder("data", FEATURES), then["now"]) as planner:
        tables = planner.catalog.fingerprint()  # with any that today's code has just added
    empty |= {name for name, (rows, _) in tables.items() if not rows}
    dump = Path("postgres.sql").read_text()
    empty |= {f"{name} in PostgreSQL" for name in tables if not dumps.has_rows(dump, name)}
    filled = {path.stem for path in Path("clickhouse").glob("*.rows") if path.stat().st_size}
    empty |= {f"{name} in ClickHouse" for name in TABLES.keys() - filled}
    assert not empty, "give these rows in story.py"
    assert [path.name for path in files] == ["cache.db", "catalog.db", "runs.db"]
    kinds = "journal/*.log", "1s/*", "30s/*", "1h/*", "late/*", "changes.mdb", "artefacts/*/*"
    for pattern in *(f"data/{kind}" for kind in kinds), "slow/*/*", "shelf/fastcol-*/*/*":
        assert any(path.stat().st_size for path in Path().glob(pattern)), pattern


@on_todays_code
def test_every_type_of_frame_and_record_is_there(then):
    frames = reading.each_frame(b"".join(map(Path.read_bytes, Path().glob("*.frames"))))
    assert {frame.type for frame in frames} == set(FrameType)
    bodies = [frame.body for frame in frames if frame.type == FrameType.BATCH]
    assert {bool(body.unpacked_size) for body in bodies} == {False, True}
    types = {record[0] for body in bodies for record in body.decode()[2]}
    assert types > set(RECORD_TYPES.values())


def test_only_added_fields_and_rounding_pass_for_the_same():
    then = {"a": [{"b": 0.3, "c": None}], "d": 1}
    assert not any(reading.differences(then, {"a": [{"b": 0.1 + 0.2, "c": None, "e": 1}], "d": 1}))
    for rows in [], then["a"] * 2, [{"b": 0.3}], [{"b": 0.3, "c": 0}], [{"b": 0.3001, "c": None}]:
        assert any(reading.differences(then, {"a": rows, "d": 1}))


def test_a_newer_catalog_is_refused_by_name_and_an_older_one_migrated(tmp_path):
    steps = ["CREATE TABLE t (a);\nINSERT INTO t VALUES (1)", "UPDATE t SET a = a + 1"]
    database = Database(tmp_path / "catalog.db")
    for known in (steps[:1], steps, steps):
        database.migrate("things", known)
    assert database.execute("SELECT a FROM t") == [(2,)]
    with pytest.raises(FastcolError, match="format 2 of 'things', and this release reads up to 1"):
        database.migrate("things", steps[:1])
    database.close()


def test_a_newer_spool_is_named_and_left_alone(tmp_path, caplog):
    path = tmp_path / "1-000000000007.spool"
    path.write_bytes(b"FCS2" + bytes(99))
    assert spool.Spool(str(tmp_path), 1 << 20, Losses()).read_next() == []
    assert "spool format 2" in caplog.text and path.exists()
