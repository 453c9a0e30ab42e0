"""The kernel's word on who is at the other end of a connection."""

import os
import socket
import struct
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from fastcol_server.core.ingest import peers
from tests.processes import wait_for


@pytest.fixture(params=["sock_diag", "/proc/net/tcp"], autouse=True)
def source(request, monkeypatch):
    if request.param == "sock_diag":
        monkeypatch.delattr(peers, "_read_table")
    else:
        monkeypatch.setattr(peers, "_ask_kernel", lambda *_: None)


@contextmanager
def connected(host="127.0.0.1"):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with (
        listener,
        socket.create_connection(listener.getsockname()[:2]) as client,
        listener.accept()[0] as served,
    ):
        yield client, served


def uid_at(served):
    return peers.peer_uid(SimpleNamespace(get_extra_info=lambda _: served))


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.1.1", "::1"])
def test_a_peer_is_known_until_it_closes_and_is_then_not_root(host):
    with connected(host) as (client, served):
        assert uid_at(served) == os.geteuid()
        client.shutdown(socket.SHUT_WR)
        assert uid_at(served) == os.geteuid()
        client.close()
        assert uid_at(served) is None


def test_a_listener_on_the_port_of_a_peer_that_has_gone_is_not_taken_for_it():
    with connected() as (client, served):
        ours, theirs = served.getsockname(), served.getpeername()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.close()
        with socket.create_server(theirs):
            wait_for(lambda: served.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
            assert uid_at(served) is None
            unaware = {"getsockname": lambda: ours, "getpeername": lambda: theirs}
            assert uid_at(SimpleNamespace(family=served.family, **unaware)) is None


def test_the_uid_that_stands_for_all_unmapped_ones_is_nobodys(monkeypatch):
    monkeypatch.setattr(peers, "_unmapped_uid", os.geteuid)
    with connected() as (_, served):
        assert uid_at(served) is None
