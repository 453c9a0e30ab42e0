"""What each release has stored and sent must stay readable, whole."""

import mmap
import socket
import subprocess
from pathlib import Path

import pytest

from fastcol.agent import spool
from fastcol.agent.parcel import Losses, Rank
from fastcol.errors import FastcolError
from fastcol.metrics import BY_NAME
from fastcol.wire.frames import Frame, FrameType
from fastcol_server.app import archive
from fastcol_server.catalog.database import Database
from tests.golden.make import COLUMNS, CUSTOM, ROWS
from tests.processes import Server
from tests.server.rig import T0
from tests.server.sockets import frames_from

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.mark.skipif(mmap.PAGESIZE != 4096, reason="the golden LMDB files have pages of 4 KiB")
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_its_backup_tiers_journal_catalog_frames_and_spool(release, tmp_path):
    subprocess.run(["tar", "-xf", release / "backup.tar.xz", "-C", tmp_path], check=True)
    archive.restore(tmp_path, tmp_path / "data")
    [parcel], damaged = spool.decode((release / "agent.spool").read_bytes(), Rank.SAMPLES)
    with Server(
        tmp_path / "data", *(f"--keep-{tier}=99y" for tier in ("1s", "30s", "1h"))
    ) as server:
        with socket.create_connection(server.address) as connection:
            connection.sendall((release / "agent.frames").read_bytes())
            connection.sendall(Frame(FrameType.BATCH, 2, parcel.body).encode())
            connection.shutdown(socket.SHUT_WR)
            assert [frame.type for frame in frames_from(connection)][1:] == [FrameType.STORED] * 2
        for start in range(T0, T0 + 4 * 3600, 3600):
            check_hour(server, start)
        jobs = server.get("jobs", sort="start")["jobs"]
        assert [(job["state"], job["wait_s"], job["coverage"]) for job in jobs[:2]] == [
            ("FAILED", 60, 1),
            ("ENDED", None, 1),
        ]
        assert len(server.get("events", name="xid")["events"]) == len(jobs) == 4
        usage = server.get("usage", start=T0, end=T0 + 3 * 3600)["total"]
        assert usage["unavailable_gpu_hours"] == pytest.approx(3 * 200 / 3600)
    assert not damaged


def check_hour(server, start):
    def series(metric, step, length):
        asked = {"start": start, "end": start + length, "step": step, "where": "cluster=golden"}
        return server.get("query", metric=metric, **asked)["series"][0]

    assert series("custom", 1, ROWS)["mean"] == CUSTOM
    assert series("temp", 30, 30)["mean"] == series("temp", 3600, 3600)["mean"] == [50]
    for name, column in COLUMNS.items():
        values = [value / BY_NAME[name].scale for value in column]
        assert series(name, 1, ROWS)["last" if name == "energy" else "mean"] == values
        if name != "energy":
            assert series(name, 30, 30)["mean"] == [pytest.approx(sum(values[:30]) / 30)]
            assert series(name, 3600, 3600)["mean"] == [pytest.approx(sum(values) / ROWS)]


def test_there_are_golden_files():
    assert RELEASES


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
    assert spool.Spool(str(tmp_path), 1 << 20, Losses()).lend() == []
    assert "spool format 2" in caplog.text and path.exists()
