"""One contract for a folder and for S3, which is a real MinIO here."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastcol import limits
from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol_server.features.runs.artefacts.backend import FolderBackend
from fastcol_server.features.runs.artefacts.s3 import S3Backend
from fastcol_server.features.runs.backup import RunsBackup
from tests.runs.artefacts.rig import DAY, KIB, chunk_files, noise


class InFolder:
    def __init__(self, root):
        self.root, self.location, self.endpoint = root, root, None
        root.mkdir()

    def open(self):
        return FolderBackend(self.root)

    def count(self):
        return len(chunk_files(self.root))

    def vanish(self):
        shutil.rmtree(self.root)


class InBucket:
    def __init__(self, bucket):
        self.bucket, self.location, self.endpoint = bucket, bucket.location, bucket.endpoint

    def open(self):
        return S3Backend(self.location, self.endpoint)

    def count(self):
        return len(self.bucket.keys())

    def vanish(self):
        self.bucket.s3.delete_bucket(Bucket=self.bucket.name)


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    if request.param == "s3":
        return InBucket(request.getfixturevalue("bucket"))
    return InFolder(tmp_path / "place")


def test_what_is_put_is_there_for_others_until_it_is_deleted(place):
    sizes = [1, 4096, limits.CHUNK_BYTES, *range(100, 110)]
    chunks = {f"a{size % 2}/{size:064}": noise(size, size) for size in sizes}
    writer, reader = place.open(), place.open()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(writer.put, chunks, chunks.values()))
    assert {name: reader.get(name) for name in chunks} == chunks
    first, second, *_ = chunks
    writer.delete(first)
    writer.delete(first)
    assert (reader.get(first), reader.get("zz/none")) == (None, None)
    assert reader.get(second) == chunks[second] and place.count() == len(chunks) - 1


def test_what_is_too_large_for_a_chunk_is_not_read_whole(place):
    backend = place.open()
    backend.put("aa/large", bytes(limits.CHUNK_BYTES + 100))
    assert len(backend.get("aa/large")) == limits.CHUNK_BYTES + 1


def test_a_place_that_is_gone_is_not_taken_for_an_empty_one(place):
    backend = place.open()
    place.vanish()
    for action in (backend.get, backend.delete, lambda name: backend.put(name, b"x")):
        with pytest.raises(Unavailable, match=str(place.location)):
            action("aa/name")


def test_artefacts_are_saved_shared_checked_and_collected_there(place, depot):
    depot.configure(store=depot.add_store(place.location, place.endpoint))
    content = noise(100 * KIB)
    first, second = depot.put(content), depot.put(content + b"more")
    assert second["sent_bytes"] < 17 * KIB and not chunk_files(depot.data)
    depot.delete(first)
    depot.sweep()
    assert depot.get(second) == content + b"more"
    report = RunsBackup(depot.catalog).verify_chunks()
    assert report == {"chunks": place.count(), "bytes": len(content) + 4, "problems": []}
    depot.delete(second)
    depot.sweep()
    assert place.count() == depot.listed()["usage"]["stored_bytes"] == 0


def test_those_long_unread_move_there(place, depot):
    depot.configure(cold_store=depot.add_store(place.location, place.endpoint))
    saved = depot.put(content := noise(100 * KIB))
    chunks = len(chunk_files(depot.data))
    depot.sweep(29 * DAY)
    assert place.count() == 0 and not depot.listed()["artefacts"][0]["cold"]
    depot.sweep(31 * DAY)
    listed = depot.listed()
    assert place.count() == chunks and not chunk_files(depot.data)
    assert listed["artefacts"][0]["cold"] and listed["usage"]["stored_bytes"] == 0
    assert listed["usage"]["cold_bytes"] >= len(content) and depot.get(saved) == content


def test_wrong_or_missing_keys_are_named(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    with pytest.raises(Unavailable, match="SignatureDoesNotMatch") as error:
        S3Backend(bucket.location, bucket.endpoint).get("aa/name")
    assert "not-the-secret" not in str(error.value)
    with pytest.raises(BadInput, match="s3://BUCKET"):
        S3Backend("s3:///prefix", bucket.endpoint)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(FastcolError, match="AWS_SECRET_ACCESS_KEY"):
        S3Backend(bucket.location, bucket.endpoint)


def test_a_save_fails_while_s3_is_away(depot, away):
    depot.configure(store=depot.add_store("s3://bucket", away))
    with pytest.raises(Unavailable, match=f"cannot write to s3://bucket.* at {away}"):
        depot.put(b"weights")
    assert not depot.listed()["artefacts"]
