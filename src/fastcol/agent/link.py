"""The socket under the courier."""

import asyncio
import logging
import time
from typing import NamedTuple

from fastcol.agent.courier import Courier
from fastcol.cli.values import Address
from fastcol.errors import BadInput
from fastcol.wire.credentials import Credentials
from fastcol.wire.frames import ProtocolError
from fastcol.wire.local import connect_local

log = logging.getLogger(__name__)

TIMER_FLOOR_S = 0.005  # the loop's timers may fire a little early


class Route(NamedTuple):
    server: Address | str  # a path is the socket in a server's data folder, which asks for nothing
    credentials: Credentials
    tls: bool


class Link(asyncio.Protocol):
    def __init__(self, route: Route, courier: Courier) -> None:
        self._route, self._courier = route, courier
        self._token: str | None = None
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._ended = asyncio.Event()
        self._problem = self._logged = ""

    async def keep_connected(self) -> None:
        while True:
            self._ended.clear()
            self._problem = "the server closed the connection before greeting; it may need " + (
                "--client-cert" if self._route.tls else "--tls"
            )
            try:
                async with asyncio.timeout(self._courier.timeout_s):
                    await self._connect()
            except (OSError, UnicodeError, BadInput) as error:
                self._problem = str(error) or "no answer"
            else:
                await self._ended.wait()
            if self._problem != self._logged:
                self._logged = self._problem
                log.warning(
                    "no connection to %s (%s); data waits, and the agent keeps trying",
                    *(self._route.server, self._problem),
                )
            await asyncio.sleep(self._courier.disconnected())

    async def _connect(self) -> None:
        server, credentials, tls = self._route
        if isinstance(server, str):
            await self._loop.create_unix_connection(lambda: self, sock=connect_local(server))
        else:
            self._token, context = credentials.token(), credentials.tls() if tls else None
            await self._loop.create_connection(lambda: self, *server, ssl=context)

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
            self._problem, self._logged = "the server closed the connection", ""
            log.info("connected to %s", self._route.server)
        self.pump()

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:
            self._problem = str(exc)
        self._transport = None
        self._ended.set()
