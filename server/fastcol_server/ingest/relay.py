"""Hands batches to the process that owns the store, as any sender does."""

import socket
from collections.abc import Callable, Sequence

from fastcol.errors import Unavailable
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType
from fastcol_server.ingest.pipeline import Answer


def relay(
    connect: Callable[[], socket.socket], body: Body, hosts: Sequence[str] | None = None
) -> Answer:
    """`hosts` are those that the sender's token is bound to."""
    hello = Frame(FrameType.HELLO, 0, Body.of({"software": "fastcol server", "bound_to": hosts}))
    reader = FrameReader()
    try:
        with connect() as connection:
            connection.sendall(hello.encode() + Frame(FrameType.BATCH, 1, body).encode())
            while data := connection.recv(65_536):
                reader.feed(data)
                for frame in reader:
                    if frame.type != FrameType.WELCOME:
                        return Answer(FrameType(frame.type), frame.body.decode())
    except OSError as error:
        raise Unavailable(f"the ingest process does not answer: {error}") from error
    raise Unavailable("the ingest process has closed the connection")
