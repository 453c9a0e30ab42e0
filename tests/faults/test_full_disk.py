"""Real processes on a small tmpfs."""

import errno
import os
import shutil
import socket
import subprocess
import time
from contextlib import closing, suppress

import pytest

from fastcol.wire.frames import FrameType
from tests.agent.receiver import Receiver
from tests.processes import FASTCOL, Server, fastcol, patched, wait_for
from tests.rig import DAY, T0, Rig, samples
from tests.sockets import HELLO, batch_frame, frames_from
from tests.standin import StandIn


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("mounting a small tmpfs needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with open(disk / "filler", "ab", buffering=0) as filler, pytest.raises(OSError) as full:
        while True:
            filler.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def test_the_server_asks_for_retries_keeps_answering_and_recovers(disk):
    hasty = patched("from fastcol_server.core.storage.embedded import head; head.QUIET_S = 0")
    stored = set()

    def send(server, number):
        with socket.create_connection(server.address) as connection:
            record = samples(range(100), T0 + 600 * number, entity=f"GPU-{number}")
            connection.sendall(HELLO + batch_frame(number, record))
            answer = next(f for f in frames_from(connection) if f.type != FrameType.WELCOME)
        if answer.type == FrameType.STORED:
            stored.add(number)
        return answer

    def seconds(server):
        return server.get("query", metric="temp", step="total")["series"][0]["seconds"][0]

    with Server(disk / "data", program=hasty) as server:
        assert send(server, 0).type == FrameType.STORED
        seconds(server)
        wait_for(lambda: list(disk.glob("data/1h/*.mdb")))
        assert send(server, 1).type == FrameType.STORED
        fill(disk)
        answers = [send(server, number) for number in range(2, 12)]
        assert answers[-1].type == FrameType.RETRY
        assert "full" in (why := answers[-1].body.decode()["reason"]) or "No space" in why
        assert seconds(server) == 100 * len(stored)
        (disk / "filler").unlink()
        assert all(send(server, number).type == FrameType.STORED for number in range(12))
        assert seconds(server) == 1200
        assert server.stop() == 0
    fastcol("verify", "--data", disk / "data")


@pytest.mark.slow
def test_a_neighbour_s_file_makes_senders_wait_and_pages_and_nothing_is_deleted(disk):
    (disk / "data").mkdir()
    with closing(Rig(disk / "data")) as rig:
        rig.send(samples(range(100)), samples(range(100), T0 + DAY))
        rig.store.seal_all()
    options = ["--min-free", "6MiB", "--alert-every", "1s", "--keep-1s", "99y"]

    def send(server):
        with socket.create_connection(server.address) as connection:
            connection.sendall(HELLO + batch_frame(1, samples([1], T0 + 100)))
            return next(f for f in frames_from(connection) if f.type != FrameType.WELCOME)

    with Server(disk / "data", *options) as server:
        (disk / "neighbour").write_bytes(bytes(shutil.disk_usage(disk).free - (4 << 20)))
        assert "--min-free" in send(server).body.decode()["reason"]
        wait_for(lambda: "senders are told to wait" in str(server.get("incidents")))
        assert len(list(disk.glob("data/1s/*.mdb"))) == 2
        (disk / "neighbour").unlink()
        assert send(server).type == FrameType.STORED


def test_the_agent_keeps_sampling_and_loses_nothing_that_fits_in_memory(disk, tmp_path):
    host, receiver, log = StandIn(tmp_path / "nvml", "h100", 1), Receiver(), tmp_path / "log"
    # The receiver refuses connections at first, so each batch goes to the spool at once.
    words = ["agent", "--server", receiver.address, "--state", disk / "state"]
    with open(log, "w") as errors:
        command = [*FASTCOL, *words, "--send-every", "200ms", "--host-root", tmp_path]
        agent = subprocess.Popen(command, env=host.environ, stderr=errors)
    try:
        wait_for(lambda: list(disk.glob("state/**/1-*.spool")))
        began = int(time.time())
        for path in disk.glob("state/**/*.spool"):  # or their last pages would still have room
            with suppress(OSError), open(path, "ab") as file:
                file.write(bytes(-path.stat().st_size % 4096))
        fill(disk)
        wait_for(lambda: "cannot write to the spool" in log.read_text())
        (disk / "filler").unlink()
        ended = int(time.time()) + 1
        receiver.listen()
        wait_for(lambda: receiver.series(host.uuids[0]).keys() >= set(range(began, ended)))
    finally:
        agent.terminate()
        assert agent.wait() == 0
        receiver.close()
