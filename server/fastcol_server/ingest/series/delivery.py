"""Hands an intake's batches to ingest, and brings back what became of them."""

import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack

from fastcol import limits
from fastcol.errors import Unavailable
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType
from fastcol_server.ingest.pipeline import Answer
from fastcol_server.ingest.series.intake import Intake, Outcome

CONNECTIONS = 8

Send = Callable[[Sequence[Body]], Sequence[Answer]]


def relay_all(
    connect: Callable[[], socket.socket], bodies: Sequence[Body], hosts: Sequence[str] | None = None
) -> list[Answer]:
    """A connection has only so many batches in a commit, so several share the work."""
    greeting = Body.of({"software": "fastcol server", "bound_to": hosts})
    window = limits.UNANSWERED_BATCHES
    answers: dict[int, Answer] = {}
    try:
        for first in range(0, len(bodies), window * CONNECTIONS):
            numbers = range(first, min(len(bodies), first + window * CONNECTIONS))
            with ExitStack() as stack:
                waiting = []
                for at in range(0, len(numbers), window):
                    own = numbers[at : at + window]
                    frames = [Frame(FrameType.BATCH, n, bodies[n]).encode() for n in own]
                    connection = stack.enter_context(connect())
                    hello = Frame(FrameType.HELLO, 0, greeting).encode()
                    connection.sendall(b"".join([hello, *frames]))
                    waiting.append((connection, own.stop))
                for connection, count in waiting:
                    _hear(connection, answers, count)
    except OSError as error:
        raise Unavailable(f"the ingest process does not answer: {error}") from error
    return [answers[number] for number in range(len(bodies))]


def _hear(connection: socket.socket, answers: dict[int, Answer], count: int) -> None:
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


def deliver(
    intake: Intake, outcome: Outcome, send: Send, lock: AbstractContextManager[object]
) -> None:
    """Adds ingest's refusals to the outcome. Raises Unavailable if it is all to be sent again."""
    parcels = outcome.parcels
    try:
        answers = send([parcel.batch.encode() for parcel in parcels]) if parcels else []
    except Unavailable as error:
        answers = [Answer(FrameType.RETRY, {"reason": str(error)})] * len(parcels)
    cause = None
    with lock:
        for parcel, (kind, details) in zip(parcels, answers, strict=True):
            if not details:
                continue
            if kind == FrameType.STORED:
                outcome.rejected += int(details.get("rejected", 0))
            elif kind == FrameType.REFUSED:
                intake.note_refusal(parcel, str(details["reason"]), outcome)
            else:
                intake.keep(parcel)
                cause = details["reason"]
    if cause:
        raise Unavailable(cause)
