"""Garbage, the cold store, and room."""

import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastcol.client.http import Busy
from fastcol.errors import BadInput
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.runs.artefacts import chunk_store, space
from fastcol_server.features.runs.artefacts.backend import FolderBackend
from fastcol_server.features.runs.artefacts.chunk_store import ChunkStore
from fastcol_server.features.runs.artefacts.tables import Piece
from fastcol_server.features.runs.backup import RunsBackup
from tests.runs.artefacts.rig import (
    DAY,
    KIB,
    MIB,
    ByHand,
    chunk_bytes,
    chunk_files,
    flip_a_byte,
    noise,
)


def after(monkeypatch, owner, name, then):
    """Runs `then` once, right after the next call."""
    original = getattr(owner, name)

    def interrupted(*arguments):
        monkeypatch.setattr(owner, name, original)
        result = original(*arguments)
        then()
        return result

    monkeypatch.setattr(owner, name, interrupted)


def test_deleting_a_runs_artefacts_frees_only_what_is_theirs_alone(depot):
    shared = noise(100 * KIB)
    depot.put(shared + noise(100 * KIB, 1))
    ByHand(depot.remote).send((0, b"unfinished"))
    kept = depot.put(shared, run="r2")
    with depot.catalog.transaction():
        depot.artefacts.drop_run("r1")
    assert [artefact["id"] for artefact in depot.listed()["artefacts"]] == [kept["id"]]
    depot.sweep()
    assert chunk_bytes(depot.data) == len(shared) and depot.get(kept) == shared


def test_an_upload_keeps_what_it_was_told_not_to_send(depot):
    old, upload = depot.put(b"shared"), ByHand(depot.remote)
    assert upload.offer((0, b"shared"), (6, b"new")) == [6]
    depot.delete(old)
    depot.sweep()
    upload.send((6, b"new"))
    depot.sweep(DAY - 60)
    assert depot.get(upload.finish(b"sharednew")) == b"sharednew"


def test_a_chunk_that_is_collected_during_an_offer_is_asked_for(depot, monkeypatch):
    old, upload = depot.put(b"shared"), ByHand(depot.remote)
    after(monkeypatch, ChunkStore, "is_sound", lambda: depot.delete(old) or depot.sweep())
    assert upload.offer((0, b"shared")) == [0]


def test_a_chunk_that_comes_back_while_it_is_being_removed_stays(depot, monkeypatch):
    depot.delete(depot.put(b"shared"))
    delete, again = FolderBackend.delete, []
    monkeypatch.setattr(
        FolderBackend, "delete", lambda *a: again.append(depot.put(b"shared")) or delete(*a)
    )
    depot.sweep()
    assert depot.get(*again) == b"shared" and len(chunk_files(depot.data)) == 1


def test_what_dead_uploaders_and_servers_leave_goes_in_the_end(depot):
    upload = ByHand(depot.remote)
    upload.send((0, b"abandoned"))
    [copy] = depot.chunks.reserve(0, [Piece(0, bytes(32), 9)])
    depot.chunks.backend(0).put(copy.name, b"half")
    for later_s, left in (60, 2), (4000, 1), (DAY + 60, 0):
        depot.sweep(later_s)
        assert len(chunk_files(depot.data)) == left
    assert depot.listed()["usage"]["stored_bytes"] == 0
    with pytest.raises(BadInput, match="no upload"):
        upload.finish(b"abandoned")


def test_a_write_that_was_given_up_is_not_reported_as_stored(depot, monkeypatch):
    after(monkeypatch, FolderBackend, "put", lambda: depot.sweep(4000))
    with pytest.raises(Busy, match="given up"):
        depot.put(b"slow")


def test_a_download_says_that_its_artefact_was_deleted(depot):
    saved = depot.put(noise(100 * KIB))
    chunks = depot.chunks.content(depot.artefacts.get(saved["id"], bool, "saved"))
    next(chunks)
    depot.delete(saved)
    depot.sweep()
    with pytest.raises(BadInput, match="there is no artefact"):
        list(chunks)


def test_uploads_reads_deletions_moves_and_collection_all_at_once(depot, tmp_path):
    depot.configure(cold_store=depot.add_store(tmp_path / "cold"), cold_after_s=0)
    pool, done = [noise(500, seed) for seed in range(6)], threading.Event()

    def work(seed):
        chance = random.Random(seed)
        for _ in range(12):
            parts, upload = chance.sample(pool, 3), ByHand(depot.remote)
            chunks = [(500 * place, part) for place, part in enumerate(parts)]
            missing = upload.offer(*chunks)
            upload.send(*(chunk for chunk in chunks if chunk[0] in missing))
            saved = upload.finish(b"".join(parts))
            assert depot.get(saved) == b"".join(parts)
            depot.delete(saved)

    def sweep():
        while not done.wait(0.002):
            depot.sweep(2)

    with ThreadPoolExecutor(4) as threads:
        sweeping = threads.submit(sweep)
        try:
            list(threads.map(work, range(3)))
        finally:
            done.set()
        sweeping.result()
    depot.sweep()
    assert not chunk_files(tmp_path)
    assert [store.bytes for store in depot.copies.stores().values()] == [0, 0]


def test_only_what_nobody_has_read_or_reused_turns_cold(depot, tmp_path, monkeypatch):
    depot.configure(cold_store=depot.add_store(tmp_path / "cold"))
    _, read, _ = (depot.put(name.encode(), name=name) for name in ("unread", "read", "reused"))
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 20 * DAY)
    depot.get(read)
    depot.put(b"reused", name="new")
    depot.sweep(11 * DAY)
    assert [path.read_bytes() for path in chunk_files(tmp_path / "cold")] == [b"unread"]
    assert [a["name"] for a in depot.listed()["artefacts"] if a["cold"]] == ["unread"]


def test_a_read_follows_a_chunk_that_moves(depot, tmp_path, monkeypatch):
    depot.configure(cold_store=depot.add_store(tmp_path / "cold"))
    saved = depot.put(b"moving")
    after(monkeypatch, depot.copies, "live", lambda: depot.sweep(31 * DAY))
    assert depot.get(saved) == b"moving" and not chunk_files(depot.data)


def test_a_cold_store_that_fails_loses_nothing(depot, tmp_path, monkeypatch):
    depot.configure(cold_store=depot.add_store(cold := tmp_path / "cold"))
    saved, put = depot.put(b"precious"), FolderBackend.put
    depot.put(b"damaged", name="damaged")
    flip_a_byte(next(p for p in chunk_files(depot.data) if p.read_bytes() == b"damaged"))
    with monkeypatch.context() as patch:
        patch.setattr(FolderBackend, "put", lambda self, name, data: put(self, name, data[1:]))
        depot.sweep(31 * DAY)
    assert depot.get(saved) == b"precious" and len(chunk_files(depot.data)) == 2
    depot.sweep(62 * DAY)
    assert [path.read_bytes() for path in chunk_files(cold)] == [b"precious"]
    cold.rename(tmp_path / "unmounted")
    with pytest.raises(Busy, match="is its disk mounted"):
        next(depot.remote.stream(f"artefacts/content?id={saved['id']}"))
    assert "were not checked" in RunsBackup(depot.catalog).verify_chunks()["problems"][-1]
    assert depot.put(b"precious")["sent_bytes"] == 8 and depot.get(saved) == b"precious"


def test_the_quota_refuses_what_is_new_and_deleting_makes_room(depot):
    depot.configure(quota_bytes=300 * KIB)
    first = depot.put(content := noise(200 * KIB))
    with pytest.raises(BadInput, match=r"over their quota of 300\.0 KiB"):
        depot.put(noise(200 * KIB, 1))
    depot.sweep()
    with pytest.raises(BadInput, match="over their quota"):  # also with no offer
        ByHand(depot.remote).send(*((at, noise(100, at)) for at in range(0, 10_000, 100)))
    assert chunk_bytes(depot.data) == len(content) and depot.get(first) == content
    depot.configure(quota_bytes=0)
    depot.delete(depot.put(content))
    depot.configure(quota_bytes=300 * KIB)
    depot.delete(first)
    with pytest.raises(Busy, match="still being removed"):
        depot.put(noise(200 * KIB, 1))
    depot.sweep()
    assert depot.put(noise(200 * KIB, 1))


def test_a_silent_upload_gives_way_when_room_is_short(depot, monkeypatch):
    depot.configure(quota_bytes=64 * KIB)
    ByHand(depot.remote).send((0, noise(64 * KIB)))
    with pytest.raises(BadInput, match="quota"):
        ByHand(depot.remote).offer((0, b"new"))
    monkeypatch.setattr(chunk_store, "UPLOAD_KEPT_WHEN_FULL_S", -5)
    with pytest.raises(Busy, match="still being removed"):
        depot.put(b"new")
    depot.sweep()
    assert depot.put(b"new")


def test_the_disk_is_kept_for_min_free_and_for_telemetry_to_come(depot, monkeypatch):
    (depot.data / "1s").mkdir(exist_ok=True)
    for day, size in enumerate((10 * MIB, 10 * MIB, MIB), 1):
        (path := depot.data / "1s" / f"2025-01-0{day}.mdb").touch()
        os.truncate(path, size)
    needs = (12 * 10 - 21 + 2 * 50) * MIB
    assert space.telemetry_needs(depot.data, Retention(10 * DAY, DAY, DAY, 50 * MIB)) == needs
    depot.configure(retention=[10 * DAY, DAY, DAY, 50 * MIB])
    usage = shutil.disk_usage(depot.data)

    def disk_usage(_):
        return usage._replace(free=needs + 100 * KIB - chunk_bytes(depot.data))

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    depot.put(noise(90 * KIB))
    with pytest.raises(BadInput, match=r"199\.0 MiB are kept for telemetry and --min-free"):
        depot.put(noise(20 * KIB, 1))
    assert chunk_bytes(depot.data) == 90 * KIB
