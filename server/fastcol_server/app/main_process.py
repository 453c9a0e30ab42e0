"""The server's main process, which owns the agents' port and writes to the store."""

import asyncio
import signal
import socket
import ssl
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fastcol.cli.values import Address
from fastcol.errors import Unavailable
from fastcol.systemd import Notifier
from fastcol_server.app.housekeeping import PAUSE_S, Housekeeping
from fastcol_server.core.folder.folder import HEAD_SOCKET, INGEST_SOCKET, Folder
from fastcol_server.core.ingest.admission import admit_own_process
from fastcol_server.core.ingest.listener import Admit, Listener
from fastcol_server.core.storage.embedded.head_socket import serve_head
from fastcol_server.core.storage.embedded.store import EmbeddedStore
from fastcol_server.core.storage.interface import Store

Work = Callable[[], Coroutine[Any, Any, None]]


@dataclass
class MainProcess:
    folder: Folder
    store: Store
    listener: Listener
    worker: Executor
    housekeeping: Housekeeping
    admit: Admit
    tls: ssl.SSLContext | None
    systemd: Notifier = field(default_factory=Notifier.taken)

    async def run(
        self, agents: socket.socket, http: socket.socket, more: Sequence[Work], banner: str
    ) -> None:
        loop = asyncio.get_running_loop()
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        connect, backlog = self.listener.connect, socket.SOMAXCONN
        servers = [
            await loop.create_server(
                partial(connect, self.admit), sock=agents, backlog=backlog, ssl=self.tls
            ),
            await loop.create_unix_server(
                partial(connect, admit_own_process),
                sock=self.folder.listen(INGEST_SOCKET),
                backlog=backlog,
            ),
        ]
        if isinstance(self.store, EmbeddedStore):
            head = partial(serve_head, self.store.head)
            servers.append(
                await asyncio.start_unix_server(head, sock=self.folder.listen(HEAD_SOCKET))
            )
        announcing = asyncio.create_task(_announce(reachable(http), banner, self.systemd))
        work = [
            stop.wait(),
            self.listener.run(),
            self.listener.watch_tokens(),
            self._do_housekeeping(),
            *(one() for one in more),
        ]
        tasks = [asyncio.create_task(one) for one in work]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self.systemd.stopping()
        # Children go first, so that an agent can still hand over what it holds.
        for task in [announcing, *reversed(tasks)]:
            task.cancel()
            await asyncio.wait([task])
        for server in servers:
            server.close()
        self.listener.close()
        for task in done:
            task.result()

    async def _do_housekeeping(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self.systemd.alive()
            if not await loop.run_in_executor(self.worker, self.housekeeping.step):
                await asyncio.sleep(PAUSE_S)


async def _announce(http: Address, banner: str, systemd: Notifier) -> None:
    """The request waits in the socket's queue until the HTTP process is ready."""
    reader, writer = await asyncio.open_connection(*http)
    writer.write(b"GET /healthz HTTP/1.0\r\n\r\n")
    with suppress(ConnectionError):  # over TLS, being hung up on is the answer
        await reader.readline()
    writer.close()
    systemd.ready()
    print(banner, flush=True)


def bind(where: Address, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in where.host else socket.AF_INET
    try:
        listener = socket.create_server(where, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise Unavailable(
            f"cannot listen on {where}: {cause}; choose another with {flag}"
        ) from None
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # connections inherit it
    return listener


def reachable(listener: socket.socket) -> Address:
    host, port = listener.getsockname()[:2]
    return Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
