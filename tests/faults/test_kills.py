"""kill -9 at random points, with real processes. FASTCOL_KILLS=200 is the soak."""

import json
import os
import random
import socket
import threading
import time
from contextlib import suppress

import pytest

from fastcol.wire.frames import FrameType
from tests.processes import Server, fastcol, patched
from tests.rig import DAY, T0, samples
from tests.sockets import HELLO, batch_frame, frames_from

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("FASTCOL_KILLS", "4"))
# It seals at once what has just come, and expires all the time. Under a budget of one
# byte, each past day of seconds goes as soon as it is sealed.
HASTY = patched(
    "from fastcol_server.app import housekeeping, main_process",
    "from fastcol_server.core.storage.embedded import head",
    "head.QUIET_S = housekeeping.EXPIRE_EVERY_S = 0; main_process.PAUSE_S = 0.01",
)


def flood(connection, numbers):
    with suppress(OSError):
        for number in numbers:
            window = samples([number % 100] * 30, T0 + 30 * number)
            connection.sendall(batch_frame(number, window, window._replace(entity="GPU-b")))
            time.sleep(0.001)


@pytest.mark.timeout(60 + 10 * KILLS)
def test_nothing_acknowledged_is_lost_or_doubled(tmp_path):
    chance, acknowledged, numbers = random.Random(1), set(), iter(range(1, 10**6))
    for kill in range(KILLS):
        pressure = ["--max-size", 1 if kill % 3 == 1 else 0]
        server = Server(tmp_path, *pressure, program=HASTY)
        with server, socket.create_connection(server.address) as connection:
            connection.sendall(HELLO)
            sender = threading.Thread(target=flood, args=[connection, numbers])
            sender.start()
            killer = threading.Timer(chance.uniform(0, 0.7), server.process.kill)
            for frame in frames_from(connection):
                if frame.type == FrameType.STORED:
                    acknowledged.add(frame.sequence)
                    if killer.ident is None:
                        killer.start()
            sender.join()
    end = T0 + 30 * next(numbers) // DAY * DAY + DAY
    with Server(tmp_path, "--max-size", 0) as server:
        windows, hours = (
            server.get("query", metric="temp", start=T0, end=end, step=step)["series"][0]
            for step in (30, 3600)
        )
        last = max(acknowledged)
        seconds = server.get("query", metric="temp", start=T0 + 30 * last, step=1)["series"][0]
        removals = server.get("events", name="disk_pressure")["events"]
    assert all((windows["mean"][n], windows["seconds"][n]) == (n % 100, 60) for n in acknowledged)
    assert max(windows["seconds"]) == 60 and sum(hours["seconds"]) == sum(windows["seconds"])
    assert seconds["seconds"][:30] == [2] * 30
    report = json.loads(fastcol("verify", "--data", tmp_path, "--format", "json").stdout)
    assert (report["problems"], report["journal_bytes"]) == ([], 0)
    assert report["tiers"]["1s"]["samples"] < sum(windows["seconds"]), "nothing has expired"
    assert report["tiers"]["30s"]["samples"] == sum(windows["seconds"]) / 30
    print(f"{KILLS} kills, {len(acknowledged)} batches acknowledged, {len(removals)} expiry events")
