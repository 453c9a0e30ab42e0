import argparse
import json
from contextlib import closing
from functools import partial

import pytest

from fastcol.cli.main import main
from fastcol.errors import BadInput
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.util.feature import Features
from fastcol_server.features.admin import archive
from fastcol_server.features.admin.cli import backup as backup_command
from fastcol_server.features.admin.cli import restore as restore_command
from fastcol_server.features.admin.cli import verify as verify_command
from fastcol_server.features.runs.artefacts.chunk_store import ChunkStore
from fastcol_server.features.runs.artefacts.gc import GarbageCollector
from fastcol_server.features.runs.artefacts.tables import Artefacts
from fastcol_server.features.runs.backup import RunsBackup
from fastcol_server.features.runs.feature import RUNS
from tests.runs.artefacts.rig import DAY, KIB, chunk_bytes, chunk_files, flip_a_byte, noise

restore = partial(archive.restore, features=FEATURES)
check = partial(archive.check, features=FEATURES)


def read(data, saved):
    with closing(Folder(data, FEATURES).open_catalog()) as catalog:
        artefact = catalog[Artefacts].get(saved["id"], bool, "saved")
        return b"".join(ChunkStore(catalog[Artefacts]).content(artefact))


@pytest.mark.sqlite
def test_a_backup_is_whole_wherever_the_chunks_lay(depot, tmp_path, bucket, monkeypatch):
    depot.configure(cold_store=depot.add_store(bucket.location, bucket.endpoint))
    old = depot.put(noise(40 * KIB))
    depot.sweep(31 * DAY)
    new, copy_chunks = depot.put(noise(40 * KIB, 1)), RunsBackup.back_up_chunks

    def deleting_meanwhile(*arguments):
        depot.delete(old)
        depot.sweep()
        return copy_chunks(*arguments)

    monkeypatch.setattr(RunsBackup, "back_up_chunks", deleting_meanwhile)
    archive.back_up(Folder(depot.data, FEATURES), tmp_path / "backup")
    assert bucket.keys()
    depot.sweep()
    assert not bucket.keys() and check(tmp_path / "backup") == []
    restore(tmp_path / "backup", data := tmp_path / "restored")
    assert (read(data, old), read(data, new)) == (noise(40 * KIB), noise(40 * KIB, 1))
    assert main(["verify", "--data", str(data)]) == 0 and check(tmp_path / "backup") == []


@pytest.mark.sqlite
def test_backups_share_sound_chunks_and_damage_is_found(depot, tmp_path, capsys):
    saved = depot.put(content := noise(40 * KIB))
    first, second = tmp_path / "first", tmp_path / "second"
    archive.back_up(Folder(depot.data, FEATURES), first)
    flip_a_byte(chunk_files(first)[0])
    assert len(check(first)) == 1
    with pytest.raises(BadInput, match="damaged"):
        restore(first, tmp_path / "failed")
    assert not Folder(tmp_path / "failed", FEATURES).has_data
    archive.back_up(Folder(depot.data, FEATURES), second, first)
    links = [path.stat().st_nlink for path in chunk_files(second)]
    assert links[0] == 1 and set(links[1:]) == {2}
    restore(second, tmp_path / "restored")
    assert read(tmp_path / "restored", saved) == content

    flip_a_byte(chunk_files(depot.data)[0])
    data = ["--data", str(depot.data)]
    for command in ["verify"], ["backup", str(tmp_path / "third")]:
        assert main([*command, *data]) == 1 and saved["id"] in capsys.readouterr().err
    assert main(["verify", "--skip-artefacts", *data]) == 0
    restore(tmp_path / "third", tmp_path / "the rest")


@pytest.mark.sqlite
def test_a_restored_server_never_removes_what_its_backup_left_out(depot, tmp_path):
    depot.configure(store=depot.add_store(place := tmp_path / "place"))
    saved = depot.put(content := noise(40 * KIB))
    backup, data = tmp_path / "backup", tmp_path / "standby"
    assert main(["backup", str(backup), "--data", str(depot.data), "--skip-artefacts"]) == 0
    restore(backup, data)
    assert not chunk_files(backup) and read(data, saved) == content
    with closing(Folder(data, FEATURES).open_catalog()) as catalog:
        artefacts = catalog[Artefacts]
        with catalog.transaction():
            artefacts.drop_run("r1")
            own = artefacts.copies.store_at(str(place), None, None)
        collector = GarbageCollector(ChunkStore(artefacts))
        while collector.step():
            pass
        assert not artefacts.copies.has_dead() and not (place / own.tag).exists()
    assert chunk_bytes(place) == len(content) and depot.get(saved) == content


@pytest.mark.sqlite
def test_the_commands_work_without_the_feature(tmp_path, capsys):
    features = Features(one for one in FEATURES if one is not RUNS)
    with Folder(data := tmp_path / "data", features).writing("a test"):
        pass
    for command, words in (
        (backup_command, [tmp_path / "backup", "--data", data]),
        (verify_command, ["--data", tmp_path / "backup"]),
        (restore_command, [tmp_path / "backup", "--data", tmp_path / "restored"]),
        (verify_command, ["--data", tmp_path / "restored", "--repair", "--format", "json"]),
    ):
        command.configure(parser := argparse.ArgumentParser())
        args = parser.parse_args(list(map(str, words)), argparse.Namespace(features=features))
        assert command.run(args) in (0, None)
    report = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert report["problems"] == [] and "artefacts" not in report
