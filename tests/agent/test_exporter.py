"""The agent's /metrics, on a real socket."""

import asyncio
import errno
import os
import socket
import time
from contextlib import ExitStack

import pytest

from fastcol import http
from fastcol.agent import exporter
from fastcol.agent.collector import Collector
from fastcol.cli.values import Address


def serve(client):
    """What `client` returns. Whatever reaches the loop's handler would end the agent."""
    made = exporter.Exporter(Address("127.0.0.1", 0), Collector("n1", {}, True, time.time), None)
    failures = []

    async def run():
        asyncio.get_running_loop().set_exception_handler(lambda _, one: failures.append(one))
        serving = asyncio.create_task(made.run())
        result = await asyncio.to_thread(client, made.listener.getsockname())
        while len(asyncio.all_tasks() - {serving}) > 1:
            await asyncio.sleep(0.01)
        assert not serving.done()
        return result

    with made.listener:
        result = asyncio.run(run())
    assert not failures
    return result


def scrape(address):
    return b"".join(http.stream("http://{}:{}/metrics".format(*address), timeout_s=30))


def test_a_page_larger_than_the_sockets_buffer_arrives_whole_past_idle_connections(monkeypatch):
    text = "x" * (8 << 20)
    monkeypatch.setattr(exporter, "page", lambda *_: text)

    def client(address):
        with ExitStack() as stack:
            idle = [
                stack.enter_context(socket.create_connection(address, 5))
                for _ in range(exporter.CONNECTIONS + 4)
            ]
            assert idle[0].recv(1) == b""
            return scrape(address)

    assert serve(client) == text.encode()


@pytest.mark.parametrize("number", [errno.EMFILE, errno.EPROTO, errno.EPERM])
def test_it_goes_on_after_a_failed_accept(monkeypatch, caplog, number):
    errors, accept = [OSError(number, os.strerror(number))], socket.socket.accept

    def failing_once(listener):
        if errors:
            raise errors.pop()
        return accept(listener)

    monkeypatch.setattr(socket.socket, "accept", failing_once)
    monkeypatch.setattr(exporter, "ACCEPT_RETRY_S", 0)
    monkeypatch.setattr(exporter, "page", lambda *_: "up 1")
    assert serve(scrape) == b"up 1" and os.strerror(number) in caplog.text


def test_a_request_without_an_end_is_cut_off():
    def client(address):
        with socket.create_connection(address, 5) as connection, pytest.raises(ConnectionError):
            connection.sendall(b"GET /" + b"x" * (64 << 20))

    serve(client)
