"""The socket under the courier, to one of the servers."""

import asyncio
import logging
import random
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from fastcol.agent.batch_sender import BatchSender
from fastcol.cli.values import Address
from fastcol.errors import BadInput
from fastcol.wire.credentials import Credentials
from fastcol.wire.frames import ProtocolError
from fastcol.wire.local import connect_local

log = logging.getLogger(__name__)

TIMER_FLOOR_S = 0.005  # the loop's timers may fire a little early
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
        courier: BatchSender,
        on_idle: Callable[[], None] = lambda: None,
    ) -> None:
        self._route, self._courier, self._on_idle = route, courier, on_idle
        self._servers = sorted(route.servers, key=str)
        self._own = self._at = zlib.crc32(host.encode()) % len(self._servers)
        self._token: str | None = None
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._ended = asyncio.Event()
        self._problem = ""
        self._is_renewing = False
        self._logged: dict[int, str] = {}
        self._last_welcome: int | None = None

    async def keep_connected(self) -> None:
        while True:
            self._ended.clear()
            self._problem = "the server closed the connection before greeting; it may need " + (
                "--client-cert" if self._route.tls else "--tls"
            )
            try:
                async with asyncio.timeout(self._courier.timeout_s):
                    await self._connect(self._servers[self._at], lambda: self)
            except (OSError, UnicodeError, BadInput) as error:
                self._problem = str(error) or "no answer"
            else:
                if await self._stay():
                    self._courier.disconnected(len(self._servers))
                    self._at = self._own
                    continue
                if self._is_renewing:
                    self._courier.disconnected(len(self._servers))
                    self._is_renewing = False
                    continue
            if self._problem != self._logged.get(self._at):
                self._logged[self._at] = self._problem
                log.warning(
                    "no connection to %s (%s); data waits, and the agent keeps trying",
                    *(self._servers[self._at], self._problem),
                )
            self._at = (self._at + 1) % len(self._servers)
            await asyncio.sleep(self._courier.disconnected(len(self._servers)))

    async def _stay(self) -> bool:
        """Until the connection ends. True if it was left because the own server is back."""
        if self._at == self._own:
            await self._ended.wait()
            return False
        returning = asyncio.create_task(self._leave_for_own_server())
        try:
            await self._ended.wait()
            return returning.done()
        finally:
            returning.cancel()

    async def _leave_for_own_server(self) -> None:
        """Without this, restarting the servers in turn would leave the fleet on the first."""
        while True:
            await asyncio.sleep(TRY_OWN_SERVER_EVERY_S * random.uniform(0.5, 1))
            with suppress(OSError, UnicodeError, BadInput):
                async with asyncio.timeout(self._courier.timeout_s):
                    (await self._connect(self._servers[self._own], asyncio.Protocol)).close()
                self.abort("")
                return

    async def _connect(
        self, server: Address | str, protocol: Callable[[], asyncio.Protocol]
    ) -> asyncio.Transport:
        _, credentials, tls = self._route
        if isinstance(server, str):
            return (await self._loop.create_unix_connection(protocol, sock=connect_local(server)))[
                0
            ]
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
        if self._courier.is_overdue(now):
            self.abort(f"no answer for {self._courier.timeout_s:g} s")
            return
        if len(self._servers) > 1 and self._courier.is_put_off(now):
            self.abort(f"it has stored nothing for {self._courier.timeout_s:g} s")
            return
        if self._courier.wants_greeting:
            self._is_renewing = True
            self.abort("")
            return
        if data := self._courier.outgoing(now):
            self._transport.write(data)
        if (due := self._courier.next_send_at()) is not None:
            self._timer = self._loop.call_later(max(due - now, TIMER_FLOOR_S), self.pump)

    def abort(self, problem: str) -> None:
        if self._transport:
            self._problem = problem
            self._transport.abort()
            self._transport = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        transport.write(self._courier.connected(time.monotonic(), self._token))

    def data_received(self, data: bytes) -> None:
        was_welcome = self._courier.is_welcome
        try:
            self._courier.receive(data, time.monotonic())
        except ProtocolError as error:
            self.abort(str(error))
            return
        if self._courier.is_welcome and not was_welcome:
            self._problem = "the server closed the connection"
            if self._logged.pop(self._at, None) or self._at != self._last_welcome:
                log.info("connected to %s", self._servers[self._at])
            self._last_welcome = self._at
        if was_welcome and self._courier.is_idle:
            self._on_idle()
        self.pump()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:
            self._problem = str(exc)
        self._transport = None
        self._ended.set()
