"""A small server that keeps what an agent sends."""

import contextlib
import socket
import threading
import time

from fastcol.metrics import BY_ID, MISSING
from fastcol.wire._packed import unpack
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType
from fastcol.wire.records import Event, Job, Labels, Samples, Status, decode_trusted


def welcome(window=16, now=None):
    body = Body.of({"window": window, "time": time.time() if now is None else now})
    return Frame(FrameType.WELCOME, 0, body).encode()


def records_of(body):
    return decode_trusted(body)[1]


def series(records, entity, name):
    """{time: value in table units} from the Samples among the records."""
    values = {}
    for record in records:
        if isinstance(record, Samples) and record.entity == entity:
            columns = unpack(record.values, len(record.metrics), record.rows)
            for column, metric in enumerate(BY_ID[number] for number in record.metrics):
                for row in range(record.rows if metric.name == name else 0):
                    if (value := columns[column * record.rows + row]) != MISSING:
                        values[record.start + row * record.interval] = value / metric.scale
    return values


class Receiver:
    """Its port is bound from the start, but refuses connections until `listen`."""

    def __init__(self, keep=True):
        self.records, self.hellos = [], []
        self.is_silent = self.puts_off = False
        self.batches = self.bytes = 0
        self._keep = keep
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"

    def listen(self):
        self._socket.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def series(self, entity, name="power"):
        return series(list(self.records), entity, name)

    def events(self, name):
        return [r for r in list(self.records) if isinstance(r, Event) and r.name == name]

    def jobs(self, job=None):
        return [r for r in list(self.records) if isinstance(r, Job) and job in (None, r.id)]

    def labels(self, entity):
        return [r for r in list(self.records) if isinstance(r, Labels) and r.entity == entity]

    @property
    def status(self):
        beats = [r for r in list(self.records) if isinstance(r, Status)]
        return beats[-1].fields if beats else {}

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        reader = FrameReader()
        with connection, contextlib.suppress(OSError):
            while data := connection.recv(65536):
                self.bytes += len(data)
                reader.feed(data)
                for frame in reader:
                    if frame.type == FrameType.HELLO:
                        self.hellos.append(frame.body.decode())
                        connection.sendall(welcome())
                    elif self.puts_off:
                        body = Body.of({"reason": "not now", "after_ms": 100})
                        connection.sendall(Frame(FrameType.RETRY, frame.sequence, body).encode())
                    elif not self.is_silent:
                        self.batches += 1
                        self.records += records_of(frame.body) if self._keep else []
                        connection.sendall(Frame(FrameType.STORED, frame.sequence).encode())
