"""The batch sender's connection to one of the servers."""

import asyncio
import logging
import os
import re
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from fastcol.agent.batch_sender import BatchSender
from fastcol.backoff import jittered
from fastcol.cli.values import Address
from fastcol.errors import BadInput
from fastcol.wire.credentials import Credentials
from fastcol.wire.frames import ProtocolError
from fastcol.wire.local import connect_local

log = logging.getLogger(__name__)

TRY_OWN_SERVER_EVERY_S = 600.0


class Route(NamedTuple):
    # A path is the socket in a server's data folder, which asks for nothing.
    servers: Sequence[Address | str]
    credentials: Credentials
    tls: bool


class Link(asyncio.Protocol):
    """A host's name picks its own server, which spreads a fleet. The others stand in for it."""

    def __init__(
        self,
        route: Route,
        host: str,
        sender: BatchSender,
        on_idle: Callable[[], None] = lambda: None,
    ) -> None:
        self._route, self._sender, self._on_idle = route, sender, on_idle
        self._servers = sorted(route.servers, key=str)
        self._own = self._at = zlib.crc32(host.encode()) % len(self._servers)
        self._token: str | None = None
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._ended = asyncio.Event()
        self._problem = ""
        self._reconnect_to: int | None = None  # set when the agent itself ends the connection
        self._logged: dict[int, str] = {}
        self._last_welcome: int | None = None

    async def keep_connected(self) -> None:
        while True:
            self._ended.clear()
            self._reconnect_to = None
            self._problem = "the server closed the connection before greeting; it may need " + (
                "--client-cert" if self._route.tls else "--tls"
            )
            try:
                async with asyncio.timeout(self._sender.timeout_s):
                    await self._connect(self._servers[self._at], lambda: self)
            except (OSError, UnicodeError, BadInput) as error:
                self._problem = _cause(error)
            else:
                returning = asyncio.create_task(self._leave_for_own_server())
                try:
                    await self._ended.wait()
                finally:
                    returning.cancel()
            wait_s = self._sender.disconnected(len(self._servers))
            if self._reconnect_to is not None:
                self._at = self._reconnect_to
                continue
            if self._problem != self._logged.get(self._at):
                self._logged[self._at] = self._problem
                log.warning(
                    "no connection to %s (%s); data waits, and the agent keeps trying",
                    *(self._servers[self._at], self._problem),
                )
            self._at = (self._at + 1) % len(self._servers)
            await asyncio.sleep(wait_s)

    async def _leave_for_own_server(self) -> None:
        """Without this, restarting the servers in turn would leave the fleet on the first."""
        while self._at != self._own:
            await asyncio.sleep(jittered(TRY_OWN_SERVER_EVERY_S, 0.5, 1))
            with suppress(OSError, UnicodeError, BadInput):
                async with asyncio.timeout(self._sender.timeout_s):
                    (await self._connect(self._servers[self._own], asyncio.Protocol)).close()
                self._reconnect_to = self._own
                self.abort("")
                return

    async def _connect(
        self, server: Address | str, protocol: Callable[[], asyncio.Protocol]
    ) -> asyncio.Transport:
        _, credentials, tls = self._route
        if isinstance(server, str):
            local = connect_local(server)
            return (await self._loop.create_unix_connection(protocol, sock=local))[0]
        self._token, context = credentials.token(), credentials.tls() if tls else None
        return (await self._loop.create_connection(protocol, *server, ssl=context))[0]

    def pump(self) -> None:
        """Write what is due. The window bounds the transport's buffer."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._transport is None:
            return
        now = time.monotonic()
        if self._sender.is_overdue(now):
            self.abort(f"no answer for {self._sender.timeout_s:g} s")
        elif len(self._servers) > 1 and self._sender.is_deferred(now):
            self.abort(f"it has stored nothing for {self._sender.timeout_s:g} s")
        elif self._sender.wants_greeting:
            self._reconnect_to = self._at
            self.abort("")
        else:
            self._transport.write(self._sender.outgoing(now))
            if (due := self._sender.next_send_at()) is not None:
                self._timer = self._loop.call_later(due - now, self.pump)

    def abort(self, problem: str) -> None:
        if self._transport:
            self._problem = problem
            self._transport.abort()
            self._transport = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        transport.write(self._sender.connected(time.monotonic(), self._token))

    def data_received(self, data: bytes) -> None:
        was_welcome = self._sender.is_welcome
        try:
            self._sender.receive(data, time.monotonic())
        except ProtocolError as error:
            self.abort(str(error))
            return
        if self._sender.is_welcome and not was_welcome:
            self._problem = "the server closed the connection"
            if self._logged.pop(self._at, None) or self._at != self._last_welcome:
                log.info("connected to %s", self._servers[self._at])
            self._last_welcome = self._at
        if was_welcome and self._sender.is_idle:
            self._on_idle()
        self.pump()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:
            self._problem = str(exc)
        self._transport = None
        self._ended.set()


def _cause(error: Exception) -> str:
    """asyncio says "Connect call failed", whatever the reason."""
    failed = re.search(r"\[Errno (\d+)\] Connect call failed", str(error))
    return os.strerror(int(failed[1])) if failed else str(error) or "no answer"
