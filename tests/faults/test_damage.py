"""Cut and overwritten files, repair, backup and restore."""

import json
import os
import socket
import threading

import pytest

from fastcol.errors import BadInput, Unavailable
from fastcol.wire.frames import FrameType
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder import filesystems
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.storage.embedded.verify import verify_store
from fastcol_server.features.admin import archive
from tests.faults.test_kills import HASTY, flood
from tests.processes import Server, fastcol, wait_for
from tests.rig import DAY, T0, Rig, samples
from tests.sockets import HELLO, frames_from

LATER = T0 + 64 * DAY  # in other files of every tier
HARMS = {
    "cut in half": lambda data: data[: len(data) // 2],
    "cut to nothing": lambda data: b"",
    "no header": lambda data: bytes(8192) + data[8192:],
    "no last pages": lambda data: data[:8192] + bytes(len(data) - 8192),
}


@pytest.fixture
def filled(rig):
    rig.now = LATER + DAY
    for gpu in range(40):
        values = [(gpu + second * second) % 97 for second in range(1800)]
        rig.send(*(samples(values, start, entity=f"GPU-{gpu}") for start in (T0, LATER)))
    rig.store.seal_all()
    return rig


def seconds(rig, start, step):
    return sum(rig.figures("temp", start, start + 3600, step, by=[])["seconds"])


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("tier", ["1s", "30s", "1h"])
def test_a_harmed_file_is_reported_the_rest_reads_and_repair_mends_it(filled, tier, harm):
    filled.close()
    path = filled.folder / tier / "2025-01-08.mdb"
    path.write_bytes(HARMS[harm](path.read_bytes()))
    assert any(f"{tier}/2025-01-08.mdb" in line for line in verify_store(filled.folder).problems)
    filled.open()
    assert seconds(filled, LATER, 1) == 40 * 1800
    assert seconds(filled, T0, 1) <= 40 * 1800 + 1e-6
    filled.store.repair()
    assert {notice.name for notice in filled.store.take_notices()} == {"damaged"}
    assert list((filled.folder / "damaged").iterdir())
    for step in (30, 3600):
        assert filled.figures("temp", T0, T0 + 1800, step)["seconds"][0] == 40 * min(step, 1800)
    filled.close()
    assert verify_store(filled.folder).problems == []


@pytest.mark.parametrize("harm", HARMS)
def test_sealing_into_a_harmed_file_goes_on_by_itself(filled, harm):
    filled.close()
    path = filled.folder / "1s/2025-01-08.mdb"
    path.write_bytes(HARMS[harm](path.read_bytes()))
    filled.open()
    filled.send(samples([5] * 30, T0 + 7200))
    with pytest.raises(Unavailable):
        filled.store.seal_all()
    filled.store.seal_all()
    assert "a copy is in damaged/" in filled.store.take_notices()[-1].message
    assert filled.figures("temp", T0 + 7200, T0 + 7202, 1)["mean"] == [5, 5]


@pytest.mark.parametrize(("kind", "refused"), [("nfs4", True), ("lustre", True), ("xfs", False)])
def test_a_folder_on_a_network_file_system_is_refused(tmp_path, monkeypatch, kind, refused):
    mounts = (
        f"1 0 8:1 / / rw - nfs s:/ rw\n2 1 0:5 / {tmp_path}/a\\040b rw shared:1 - {kind} x rw\n"
    )
    (tmp_path / "mounts").write_text(mounts)
    monkeypatch.setattr(filesystems, "MOUNTS", tmp_path / "mounts")
    try:
        with Folder(tmp_path / "a b/data", FEATURES).writing("a test"):
            assert not refused
    except BadInput as error:
        assert refused and f"{kind} at" in str(error) and not (tmp_path / "a b").exists()


@pytest.mark.slow
def test_a_backup_of_a_busy_server_has_all_that_was_acknowledged_before(tmp_path):
    acknowledged = []
    with Server(tmp_path / "data", program=HASTY) as server:
        connection = socket.create_connection(server.address)
        connection.sendall(HELLO)

        def listen():
            for frame in frames_from(connection):
                if frame.type == FrameType.STORED:
                    acknowledged.append(frame.sequence)

        threads = [
            threading.Thread(target=flood, args=[connection, range(10**6)]),
            threading.Thread(target=listen),
        ]
        for thread in threads:
            thread.start()
        wait_for(lambda: len(acknowledged) > 300)
        before = list(acknowledged)
        fastcol("backup", tmp_path / "backup", "--data", tmp_path / "data")
    for thread in threads:
        thread.join()
    connection.close()
    fastcol("verify", "--data", tmp_path / "backup")
    fastcol("restore", tmp_path / "backup", "--data", tmp_path / "standby")
    with Server(tmp_path / "standby") as standby:
        windows, hours = (
            standby.get("query", metric="temp", start=T0, step=step)["series"][0]["seconds"]
            for step in (30, 3600)
        )
    assert all(windows[number] == 60 for number in before) and sum(hours) == sum(windows)
    fastcol("verify", "--data", tmp_path / "standby", "--repair")


def test_a_later_backup_links_what_has_not_changed(filled, tmp_path_factory):
    first, second, restored = (tmp_path_factory.mktemp("copy") for _ in range(3))
    filled.close()
    for path in filled.folder.glob("*/*.mdb"):
        os.utime(path, (1, 1))
    archive.back_up(Folder(filled.folder, FEATURES), first)
    filled.open()
    filled.send(samples([1] * 30, LATER + 1800))
    filled.store.seal_all()
    filled.close()
    archive.back_up(Folder(filled.folder, FEATURES), second, first)
    assert [path.stat().st_nlink for path in sorted(second.glob("1s/*"))] == [2, 1]
    archive.restore(second, restored, features=FEATURES)
    standby = Rig(restored)
    assert standby.figures("temp", T0, LATER + DAY)["seconds"] == [2 * 40 * 1800 + 30]
    standby.close()


def test_a_wrong_backup_or_target_is_refused(filled, tmp_path_factory):
    backup, target = (tmp_path_factory.mktemp("copy") for _ in range(2))
    filled.close()
    manifest = archive.back_up(Folder(filled.folder, FEATURES), backup)
    with pytest.raises(BadInput, match="is not empty"):
        archive.restore(backup, filled.folder, features=FEATURES)
    with pytest.raises(BadInput, match="is a backup"), Folder(backup, FEATURES).writing("a test"):
        pass
    os.truncate(backup / "1h/2025-01-08.mdb", 9000)
    assert archive.check(backup, features=FEATURES) == [
        "1h/2025-01-08.mdb is damaged: its checksum is wrong"
    ]
    with pytest.raises(BadInput, match="is damaged"):
        archive.restore(backup, target, features=FEATURES)
    assert not any(target.iterdir())  # so the next try may use it
    (backup / "backup.json").write_text(json.dumps(manifest | {"format": 2}))
    with pytest.raises(BadInput, match=r"backup format 2.*upgrade"):
        archive.check(backup, features=FEATURES)
