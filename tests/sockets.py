from contextlib import suppress

from fastcol.wire.frames import Body, Frame, FrameReader, FrameType
from fastcol.wire.records import Batch, Source

HELLO = Frame(FrameType.HELLO, 0, Body.of({})).encode()


def batch_frame(sequence, *records, host="n1"):
    return Frame(FrameType.BATCH, sequence, Batch(host, Source.AGENT, records).encode()).encode()


def frames_from(connection):
    reader = FrameReader()
    with suppress(ConnectionError):
        while data := connection.recv(65_536):
            reader.feed(data)
            yield from reader
