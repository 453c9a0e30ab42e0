"""Sends a simulated cluster's readings as time passes."""

import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from fastcol.errors import FastcolError
from fastcol.limits import UNANSWERED_BATCHES
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType
from fastcol.wire.local import connect_local
from fastcol.wire.records import Batch, Status
from fastcol_server.inputs.simulation.cluster.feed import Feed
from fastcol_server.inputs.simulation.cluster.shows import running

TICK_S = 10
CATCH_UP_S = 300


def deliver(connection: socket.socket, batches: Iterable[Batch]) -> None:
    """Returns once all are stored. One at a time, each would wait for a commit of its own."""
    reader = FrameReader()

    def await_answer() -> None:
        while (frame := next(iter(reader), None)) is None:
            if not (data := connection.recv(65_536)):
                raise ConnectionResetError
            reader.feed(data)
        if frame.type not in (FrameType.WELCOME, FrameType.STORED):
            raise FastcolError(f"the server answered {frame.body.decode()}")

    connection.settimeout(None)
    connection.sendall(Frame(FrameType.HELLO, 0, Body.of({"software": "fastcol demo"})).encode())
    waiting = 1
    for number, batch in enumerate(batches, 1):
        connection.sendall(Frame(FrameType.BATCH, number, batch.encode()).encode())
        if (waiting := waiting + 1) == UNANSWERED_BATCHES:
            await_answer()
            waiting -= 1
    for _ in range(waiting):
        await_answer()


def keep_sending(server: str, play: Callable[[int, int], Iterator[Batch]], start: int) -> None:
    """`start` is a multiple of the tick."""
    with suppress(ConnectionError):
        while True:
            if (end := min(int(time.time()) // TICK_S * TICK_S, start + CATCH_UP_S)) > start:
                with connect_local(server) as connection:
                    deliver(connection, map(_with_heartbeat, play(start, end)))
                start = end
            time.sleep(max(0, start + TICK_S - time.time()))


def _with_heartbeat(batch: Batch) -> Batch:
    status = Status(int(time.time()), {"state": "simulated"})
    return batch._replace(records=[*batch.records, status])


if __name__ == "__main__":
    _, where, gpus, scenario, now = sys.argv
    keep_sending(where, Feed(running(int(gpus), scenario, int(now)), TICK_S).play, int(now))
