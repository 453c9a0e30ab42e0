"""Sends a simulated cluster's readings as time passes."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from fastcol.errors import Unavailable
from fastcol.wire.local import connect_local
from fastcol.wire.records import Batch, Status
from fastcol_server.core.ingest.client import IngestClient
from fastcol_server.demo.cluster.feed import Feed
from fastcol_server.demo.cluster.presets import running

TICK_S = 10
CATCH_UP_S = 300


def keep_sending(server: str, play: Callable[[int, int], Iterator[Batch]], start: int) -> None:
    """`start` is a multiple of the tick."""

    def connect() -> socket.socket:
        connection = connect_local(server)
        connection.setblocking(True)
        return connection

    send = IngestClient(connect)
    with suppress(Unavailable):
        while True:
            if (end := min(int(time.time()) // TICK_S * TICK_S, start + CATCH_UP_S)) > start:
                bodies = [_with_heartbeat(batch).encode() for batch in play(start, end)]
                for answer in send(bodies):
                    answer.raise_unless_stored()
                start = end
            time.sleep(min(max(0, start + TICK_S - time.time()), TICK_S))


def _with_heartbeat(batch: Batch) -> Batch:
    status = Status(int(time.time()), {"state": "simulated"})
    return batch._replace(records=[*batch.records, status])


def send_cluster(server: str, gpus: int, scenario: str, now: int) -> None:
    keep_sending(server, Feed(running(gpus, scenario, now), TICK_S).play, now)
