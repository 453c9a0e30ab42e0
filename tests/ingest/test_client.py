"""Which of its connections the ingest client uses again."""

import socket
import threading

import pytest

from fastcol.errors import Unavailable
from fastcol.wire.frames import Body, FrameType
from fastcol.wire.receiving import Receiver
from fastcol_server.core.ingest.client import IngestClient


class FakeIngest:
    """Answers each batch with the hosts that its connection is bound to."""

    def __init__(self):
        self.connections = 0

    def connect(self):
        ours, theirs = socket.socketpair()
        self.connections += 1
        threading.Thread(target=self._serve, args=[ours], daemon=True).start()
        return theirs

    def _serve(self, connection):
        hello = {}
        receiver = Receiver(connection.sendall, lambda: 0, hello.update)
        with connection:
            while data := connection.recv(65_536):
                for frame in receiver.receive(data):
                    if frame.body.decode() == "fail":
                        receiver.fail("it is too much")
                        return
                    receiver.answer(frame.sequence, FrameType.STORED, {"for": hello["bound_to"]})


@pytest.fixture
def ingest():
    return FakeIngest()


@pytest.fixture
def client(ingest):
    yield (client := IngestClient(ingest.connect))
    for connection in client._idle:
        connection.close()


def test_a_bound_sender_never_shares_a_connection(ingest, client):
    for hosts in (None, ["n1"], None, ["n2"], [], None):
        [answer] = client([Body.of("batch")], hosts)
        assert answer.details == {"for": hosts}
    assert ingest.connections == 4


def test_a_connection_that_has_failed_is_not_used_again(ingest, client):
    with pytest.raises(Unavailable, match="it is too much"):
        client([Body.of("fail")])
    assert client([Body.of("batch")])[0].type == FrameType.STORED
    assert ingest.connections == 2
