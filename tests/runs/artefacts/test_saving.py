"""Uploads and downloads, through the real routes."""

import io
import json
import os
import random
import socket
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import numpy as np
import pytest

from fastcol import limits
from fastcol.cli.main import main
from fastcol.client import artefact_files
from fastcol.client import artefacts as client
from fastcol.client.http import Busy
from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol_server.features.runs.artefacts import api as artefact_routes
from fastcol_server.features.runs.artefacts.backend import FolderBackend
from fastcol_server.features.runs.backup import RunsBackup
from tests.processes import wait_for
from tests.runs.artefacts.rig import (
    KIB,
    MIB,
    ByHand,
    chunk_bytes,
    chunk_files,
    download,
    flip_a_byte,
    noise,
)


@pytest.mark.parametrize(
    "content", [b"", b"x", bytes(200 * KIB), noise(200 * KIB)], ids=["empty", "1", "zeros", "noise"]
)
def test_a_file_comes_back_as_it_was(depot, tmp_path, content):
    saved = depot.put(content, name="best/model.pt", step=np.int64(7))
    assert (saved["bytes"], saved["step"], saved["files"]) == (len(content), 7, None)
    assert saved["sha256"] == sha256(content).hexdigest()
    assert saved["sent_bytes"] == chunk_bytes(depot.data) <= len(content)
    path = download(depot.remote, "r1", "best/model.pt", tmp_path)
    assert path == tmp_path / "model.pt" and path.read_bytes() == content
    for offset in {0, len(content) // 3, len(content)}:
        part = depot.remote.stream(f"artefacts/content?id={saved['id']}&offset={offset}")
        assert b"".join(part) == content[offset:]
    with pytest.raises(BadInput, match="exists"):
        download(depot.remote, "r1", "best/model.pt", path)


def test_bytes_that_shift_are_still_shared(depot):
    content = noise(400 * KIB)
    depot.put(content)
    changed = content[:1000] + b"inserted" + content[1000:]
    assert depot.get(saved := depot.put(changed, run="r1b")) == changed
    assert saved["sent_bytes"] == chunk_bytes(depot.data) - len(content) < 20 * KIB


def tree(folder):
    return {
        str(path.relative_to(folder)): path.is_file()
        and (path.read_bytes(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
    }


def test_a_folder_is_one_artefact(depot, tmp_path):
    source = tmp_path / "checkpoint"
    (source / "empty").mkdir(parents=True)
    (source / "shards").mkdir()
    names = ["shards/0", "shards/1", "ü \n" + "n" * 200, os.fsdecode(b"\xff")]
    for seed, name in enumerate(names):
        (source / name).write_bytes(noise(50 * KIB + seed, seed))
    (source / "run.sh").touch(0o755)
    (tmp_path / "outside").write_text("linked")
    (source / "link").symlink_to(tmp_path / "outside")
    saved = client.upload(depot.remote, "r1", f"{source}/")
    assert (saved["name"], saved["files"]) == ("checkpoint", 6)
    copy = download(depot.remote, "r1", "checkpoint", tmp_path / "new" / "copy")
    assert tree(copy) == tree(source) and not (copy / "link").is_symlink()
    assert client.upload(depot.remote, "r1", copy)["sent_bytes"] == 0


def test_what_cannot_be_saved_whole_is_not_saved(depot, tmp_path, monkeypatch):
    def refused(path, why):
        with pytest.raises(BadInput, match=why):
            client.upload(depot.remote, "r1", path)

    refused(tmp_path / "none", "none: No such file")
    (folder := tmp_path / "folder").mkdir()
    (folder / "a").write_bytes(noise(200 * KIB))
    for make, why in (
        (os.mkfifo, "neither a file nor a folder"),
        (lambda path: path.symlink_to("nowhere"), "No such file"),
        (lambda path: path.symlink_to(folder), "link to a folder that holds it"),
    ):
        make(folder / "z")
        refused(folder, why)
        (folder / "z").unlink()
    deliver = client._send_missing
    monkeypatch.setattr(artefact_files, "BLOCK_BYTES", KIB)
    for path, change in (
        (folder / "a", lambda: os.utime(folder / "a", (1, 1))),
        (folder, (folder / "late").touch),
    ):
        monkeypatch.setattr(
            client, "_send_missing", lambda *a, change=change: change() or deliver(*a)
        )
        refused(path, "changed while it was being read")
    depot.sweep()
    assert not depot.listed()["artefacts"] and not chunk_files(depot.data)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("../out", tarfile.REGTYPE), ("{}/out", tarfile.REGTYPE), ("link", tarfile.SYMTYPE)],
)
def test_a_folder_cannot_write_outside_itself(tmp_path, name, kind):
    entry, packed = tarfile.TarInfo(name.format(tmp_path)), io.BytesIO()
    entry.type, entry.linkname = kind, ".."
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.addfile(entry)
    with pytest.raises(BadInput, match="no file of its folder"):
        artefact_files.write_out(iter([packed.getvalue()]), tmp_path / "target", True)
    assert not list(tmp_path.iterdir())


def test_the_list_is_filtered_and_every_version_is_kept(depot, tmp_path, monkeypatch, capsys):
    for content, name, step in (b"a", "m", 1), (b"b", "m", 2), (b"c", "m", 1), (b"d", "Log%", None):
        last = depot.put(content, name=name, step=step)
    depot.put(b"e", run="r2", name="m")

    def found(query):
        return b"".join(map(depot.get, depot.listed(query)["artefacts"])).decode()

    assert last["last_read"] is None and found("") == "edcba"
    assert depot.listed()["artefacts"][0]["last_read"] >= last["saved"]
    assert (found("run=r1&name=m"), found("step=1"), found("search=g%25")) == ("cba", "ca", "d")
    assert (found("limit=2&page=2"), found("to=-1h"), found("run=r9")) == ("cb", "", "")
    assert depot.listed("limit=4")["more"] and not depot.listed("limit=5")["more"]
    monkeypatch.setattr(limits, "ARTEFACTS_LISTED", 2)  # so that the command needs two pages
    assert main(["artefacts", "list", "r1", "m", "--url", depot.url, "--format=json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["artefacts"]) == 3
    for name, options, status in ("x", [], 0), ("y", ["--step=2"], 0), ("z", ["--step=3"], 1):
        get = ["artefacts", "get", "r1", "m", str(tmp_path / name), "--url", depot.url]
        assert main([*get, *options]) == status
    assert [(tmp_path / name).read_bytes() for name in "xy"] == [b"c", b"b"]
    assert "run r1 has no artefact 'm' at step 3" in capsys.readouterr().err


def test_bad_requests_name_their_cause_and_store_nothing(depot):
    for changes, why in (
        ({"run": "r9"}, "no run"),
        *(({"name": name}, "name") for name in ("", "a/..", "/a", "a\n", "a" * 257)),
        *(({"step": step}, "step") for step in (-1, 1.5, 2**70)),
    ):
        with pytest.raises(BadInput, match=why):
            depot.put(b"x", **changes)
    upload, digest = ByHand(depot.remote), "0" * 64
    for chunks, why in (
        (None, "array"),
        ([[0, "abc", 1]], r"chunks\[0\]\[1\].*0-9a-f"),
        ([[0, digest, limits.CHUNK_BYTES + 1]], f"<= {limits.CHUNK_BYTES}"),
        ([[0, digest, 1]] * 257, "chunks: .*length <= 256"),
        ([[0, digest, 1], [1, digest, 2]], "two sizes"),
    ):
        with pytest.raises(BadInput, match=why):
            upload.post(f"offers?id={upload.id}", {"chunks": chunks})
    for body, why in (b"x" * 2**21, "line that lists"), (b"", "not JSON"):
        with pytest.raises(BadInput, match=why):
            depot.remote.request(f"artefacts/chunks?id={upload.id}", body, client.CHUNKS_TYPE)
    for arrived, why in (b"abd", "another SHA-256"), (b"ab", "broke off"):
        with pytest.raises(Busy, match=why):
            upload.send((0, b"abc"), instead=arrived)
    assert not chunk_files(depot.data)
    upload.send((3, b"def"))
    with pytest.raises(BadInput, match="gap or an overlap at byte 0"):
        upload.finish(b"abcdef")
    with pytest.raises(BadInput, match="another chunk at byte 3"):
        upload.send((3, b"xyz"))
    upload.send((0, b"abc"))
    with pytest.raises(BadInput, match="has 6 bytes, not 7"):
        upload.finish(b"abcdefg")
    assert not depot.listed()["artefacts"]
    assert upload.finish(b"abcdef") == upload.finish(b"abcdef")
    with pytest.raises(BadInput, match="no upload"):
        upload.send((6, b"g"))
    depot.sweep()
    assert chunk_bytes(depot.data) == 6


def test_chunks_and_their_folders_are_synced_before_the_answer(depot, monkeypatch):
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: fsync(fd) or synced.add(os.fstat(fd).st_ino))
    depot.put(noise(30 * KIB))
    needed = {path for file in chunk_files(depot.data) for path in (file, *file.parents[:3])}
    assert len(needed) > 4 and {path.stat().st_ino for path in needed} <= synced


def test_a_failed_save_raises_and_the_next_goes_on_from_there(depot, monkeypatch):
    put, content = FolderBackend.put, noise(300 * KIB)

    def failing(self, name, data):
        if chunk_bytes(depot.data) > 100 * KIB:
            raise Unavailable("the disk has failed")
        put(self, name, data)

    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="the disk has failed"):
        patch.setattr(FolderBackend, "put", failing)
        depot.put(content)
    depot.sweep()
    kept = chunk_bytes(depot.data)
    assert kept > 100 * KIB and not depot.listed()["artefacts"]
    saved = depot.put(content)
    assert saved["sent_bytes"] == len(content) - kept and depot.get(saved) == content


def test_lost_answers_and_broken_downloads_are_made_up_for(depot, tmp_path, monkeypatch):
    stream, chance, content = depot.remote.stream, random.Random(1), noise(300 * KIB)
    paths = []

    def flaky(path, *rest):
        for piece in stream(path, *rest):
            is_new = path not in paths and path.startswith("artefacts/")  # a transfer's request
            if is_new or ("content" in path and chance.random() < 0.5):
                paths.append(path)
                raise Unavailable("the line broke")
            yield piece

    depot.remote.stream = flaky
    monkeypatch.setattr(client.time, "sleep", lambda _: None)
    (tmp_path / "model").write_bytes(content)
    client.upload(depot.remote, "r1", tmp_path / "model")
    assert download(depot.remote, "r1", "model", tmp_path / "copy").read_bytes() == content
    assert len({path for path in paths if "content" in path}) > 1
    del depot.remote.stream
    depot.sweep()
    assert len(depot.listed()["artefacts"]) == 1 and chunk_bytes(depot.data) == len(content)


@pytest.mark.parametrize("harm", [flip_a_byte, os.remove])
def test_damage_is_reported_and_healed_by_saving_the_file_again(depot, tmp_path, harm):
    saved, other = depot.put(content := noise(200 * KIB)), depot.put(b"other", name="other")
    [victim] = (path for path in chunk_files(depot.data) if content.endswith(path.read_bytes()))
    size = victim.stat().st_size
    harm(victim)
    with pytest.raises(BadInput, match=f"damaged at byte {len(content) - size:,}"):
        download(depot.remote, "r1", "model.pt", tmp_path / "out" / "copy")
    assert not list((tmp_path / "out").iterdir()) and depot.get(other) == b"other"
    [problem] = RunsBackup(depot.catalog).verify_chunks()["problems"]
    assert f"{saved['id']} ('model.pt' of run r1) is damaged" in problem
    assert depot.put(content)["sent_bytes"] == size
    assert depot.get(saved) == content and not RunsBackup(depot.catalog).verify_chunks()["problems"]


def test_the_client_checks_the_whole(depot, tmp_path):
    upload = ByHand(depot.remote)
    upload.send((0, b"abc"))
    upload.finish(b"xyz")
    with pytest.raises(FastcolError, match="has the SHA-256"):
        download(depot.remote, "r1", "by-hand", tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_queries_are_answered_while_uploads_are_stuck(depot, monkeypatch):
    """More of them than queries have threads."""
    crowd, go_on, stuck, put = 40, threading.Event(), [], FolderBackend.put
    monkeypatch.setattr(limits, "UPLOADS_AT_ONCE", crowd)
    monkeypatch.setattr(
        FolderBackend, "put", lambda *a: stuck.append(1) or (go_on.wait() and put(*a))
    )
    uploads = [ByHand(depot.remote) for _ in range(crowd + 1)]
    with ThreadPoolExecutor(len(uploads)) as threads:
        try:
            sent = [threads.submit(u.send, (0, u.id.encode())) for u in uploads]
            [refused] = wait_for(lambda: [future for future in sent if future.done()])
            wait_for(lambda: len(stuck) == artefact_routes.THREADS)
            assert "limit of 40" in str(refused.exception())
            assert depot.remote.request("status")["version"] and depot.listed()["artefacts"] == []
            with depot.catalog.transaction():  # as ingest must, at each commit
                depot.catalog.steady_time.set(1)
        finally:
            go_on.set()
    assert [future.result() for future in sent if future is not refused] == [{"stored": 1}] * crowd


def test_those_who_fall_silent_lose_their_turn(depot, monkeypatch):
    upload, block = ByHand(depot.remote), bytes(4 * MIB)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "CHUNK_BYTES_IN_REQUEST", 16 * MIB)
        upload.send(*((place * len(block), block) for place in range(4)), instead=block)
    saved, stalled = upload.finish(4 * block), ByHand(depot.remote)
    for name, value in ("TRANSFER_SILENCE_S", 0.3), ("DOWNLOADS_AT_ONCE", 1):
        monkeypatch.setattr(limits, name, value)
    with socket.create_connection(("127.0.0.1", depot.port), 30) as reader:
        reader.sendall(f"GET /api/v1/artefacts/content?id={saved['id']} HTTP/1.0\r\n\r\n".encode())
        assert reader.recv(12) == b"HTTP/1.0 200"
        assert sum(map(len, client.content(depot.remote, saved, 5))) == saved["bytes"]
    with socket.create_connection(("127.0.0.1", depot.port), 30) as writer:
        head = f"POST /api/v1/artefacts/chunks?id={stalled.id} HTTP/1.0\r\nContent-Length: 999\r\n"
        head += f"Content-Type: {client.CHUNKS_TYPE}\r\n\r\n"
        writer.sendall(f'{head}{{"chunks": [[0, "{"0" * 64}", 500]]}}\nhalf'.encode())
        assert writer.recv(12) == b"HTTP/1.0 503"
    assert depot.copies.bytes_being_written() == 0
