"""The agent's /metrics, on a real socket."""

import asyncio
import socket
import time

from fastcol import http
from fastcol.agent import exporter
from fastcol.agent.collector import Collector
from fastcol.cli.values import Address


def test_a_page_larger_than_the_sockets_buffer_arrives_whole_past_idle_connections(monkeypatch):
    text, failures = "x" * (8 << 20), []
    monkeypatch.setattr(exporter, "page", lambda *_: text)

    def scrape(address):
        idle = [socket.create_connection(address) for _ in range(exporter.CONNECTIONS + 4)]
        try:
            return b"".join(http.stream("http://{}:{}/metrics".format(*address), timeout_s=30))
        finally:
            for connection in idle:
                connection.close()

    async def serve():
        asyncio.get_running_loop().set_exception_handler(lambda _, one: failures.append(one))
        made = exporter.Exporter(
            Address("127.0.0.1", 0), Collector("n1", {}, True, time.time), None
        )
        async with await made._server as server:
            body = await asyncio.to_thread(scrape, server.sockets[0].getsockname())
            while len(asyncio.all_tasks()) > 1:
                await asyncio.sleep(0.01)
            return body

    assert asyncio.run(serve()) == text.encode() and not failures
