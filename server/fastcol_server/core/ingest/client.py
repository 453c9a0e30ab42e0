"""Hands batches to the process that owns the store, and brings back its answers."""

import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from fastcol import limits
from fastcol.errors import Unavailable
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType
from fastcol_server.core.ingest.pipeline import Answer

CONNECTIONS = 8
IDLE_CONNECTIONS = 64

Send = Callable[[Sequence[Body]], Sequence[Answer]]


class IngestClient:
    """Any thread may call it. One connection has only so many batches in a commit, so several
    share the work, and those of senders that are not bound to hosts are kept open."""

    def __init__(self, connect: Callable[[], socket.socket]) -> None:
        self._connect = connect
        self._idle: list[socket.socket] = []

    def __call__(self, bodies: Sequence[Body], hosts: Sequence[str] | None = None) -> list[Answer]:
        answers: dict[int, Answer] = {}
        most = limits.UNANSWERED_BATCHES * CONNECTIONS
        try:
            for first in range(0, len(bodies), most):
                self._send(bodies, range(len(bodies))[first : first + most], hosts, answers)
        except OSError as error:
            raise Unavailable(f"the ingest process does not answer: {error}") from error
        return [answers[number] for number in range(len(bodies))]

    def _send(
        self,
        bodies: Sequence[Body],
        numbers: range,
        hosts: Sequence[str] | None,
        answers: dict[int, Answer],
    ) -> None:
        counts: dict[socket.socket, int] = {}
        with ExitStack() as closing:
            for at in range(0, len(numbers), limits.UNANSWERED_BATCHES):
                own = numbers[at : at + limits.UNANSWERED_BATCHES]
                connection = closing.enter_context(self._open(hosts))
                frames = [Frame(FrameType.BATCH, number, bodies[number]).encode() for number in own]
                connection.sendall(b"".join(frames))
                counts[connection] = own.stop
            for connection, count in counts.items():
                _read_answers(connection, answers, count)
            if hosts is None and len(self._idle) < IDLE_CONNECTIONS:
                closing.pop_all()
                self._idle.extend(counts)

    def _open(self, hosts: Sequence[str] | None) -> socket.socket:
        if hosts is None:
            with suppress(IndexError):
                return self._idle.pop()
        greeting = Body.of({"software": "fastcol server", "bound_to": hosts})
        connection = self._connect()
        connection.sendall(Frame(FrameType.HELLO, 0, greeting).encode())
        return connection


def _read_answers(connection: socket.socket, answers: dict[int, Answer], count: int) -> None:
    reader = FrameReader()
    while len(answers) < count:
        if not (data := connection.recv(65_536)):
            raise Unavailable("the ingest process has closed the connection")
        reader.feed(data)
        for kind, number, body in reader:
            if kind == FrameType.ERROR:
                raise Unavailable(body.decode()["reason"])
            if kind != FrameType.WELCOME:
                answers[number] = Answer(FrameType(kind), body.decode() if body.data else None)
