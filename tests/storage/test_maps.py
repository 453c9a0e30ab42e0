"""LMDB's maps: a file that outgrows one, and checks beside a writer."""

import os
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from fastcol.errors import Unavailable
from fastcol_server.core.storage.embedded import partitions, probe
from fastcol_server.core.storage.embedded.chunks import ChunkReader, write_chunks
from fastcol_server.core.storage.embedded.partitions import Environments, Partition
from tests.rig import T0

CHUNK = bytes(1 << 18)
FILE = Partition(1, T0)
# Under this `ulimit -v` a map starts with 8 MiB.
WRITER = f"""
import resource, sys, pathlib
from fastcol_server.core.storage.embedded.chunks import write_chunks
from fastcol_server.core.storage.embedded.partitions import Environments
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
environments = Environments(pathlib.Path(sys.argv[1]), True)
for first in range(100, 200, 50):
    write_chunks(environments, 1, {{({T0}, first + n): bytes(1 << 18) for n in range(50)}}, 0)
"""


def test_a_writer_and_a_reader_outgrow_their_maps(tmp_path, monkeypatch):
    with closing(Environments(tmp_path, True)) as writer:
        write_chunks(writer, 1, {(T0, 1): CHUNK}, 0)
    monkeypatch.setattr(probe, "map_bytes", lambda path: 1 << 20)
    with closing(Environments(tmp_path, False)) as reader:
        with ChunkReader(reader) as chunks:
            assert chunks.entities(1, T0) == {1}
        environ = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run([sys.executable, "-c", WRITER, tmp_path], check=True, env=environ)
        with ChunkReader(reader) as chunks:
            assert len(chunks.entities(1, T0)) == 101 and chunks.get(1, T0, 199) == CHUNK


@pytest.mark.slow
def test_a_large_file_is_sound_beside_a_writer(tmp_path):
    done = threading.Event()
    with closing(Environments(tmp_path, True)) as writer:
        write_chunks(writer, 1, {(T0, entity): CHUNK for entity in range(1, 160)}, 0)

        def write():
            for entity in range(160, 20_000):
                write_chunks(writer, 1, {(T0, entity): CHUNK[:8000]}, 0)
                if done.wait(0.001):
                    return

        thread = threading.Thread(target=write)
        thread.start()
        try:
            assert all(writer.is_sound(FILE) for _ in range(3))
        finally:
            done.set()
            thread.join()


def test_a_check_that_is_killed_finds_no_damage(tmp_path, monkeypatch):
    with closing(Environments(tmp_path, True)) as writer:
        write_chunks(writer, 1, {(T0, 1): b"sound"}, 0)
        monkeypatch.setattr(probe, "_COMMAND", ["sh", "-c", "kill -KILL $$"])
        for use in (writer.is_sound, writer.salvage):
            with pytest.raises(Unavailable, match="cannot check"):
                use(FILE)
        with ChunkReader(writer) as chunks:
            assert chunks.get(1, T0, 1) == b"sound" and not writer.unreadable


def test_a_salvaged_file_and_the_copy_of_the_original_are_durable(tmp_path, monkeypatch):
    path, synced = tmp_path / str(FILE), []
    with closing(Environments(tmp_path, True)) as writer:
        write_chunks(writer, 1, {(T0, 1): b"sound"}, 0)
        original = path.stat().st_ino
        monkeypatch.setattr(
            partitions, "sync_path", lambda one: synced.append((one, path.stat().st_ino))
        )
        writer.salvage(FILE)
    replaced = path.stat().st_ino
    assert replaced != original
    assert synced[-2:] == [(tmp_path / "damaged", original), (path.parent, replaced)]
