"""Senders' connections, and the timer that commits their batches as a group."""

import asyncio
import logging
import resource
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, cast

from fastcol import limits
from fastcol.errors import Unavailable
from fastcol.wire.frames import Frame, ProtocolError
from fastcol.wire.receiving import Receiver
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.ingest.admission import Grant
from fastcol_server.core.ingest.binding import bind
from fastcol_server.core.ingest.pipeline import Answer, Pipeline

log = logging.getLogger(__name__)

COMMIT_EVERY_S = 0.1
SMALL_FRAME_BYTES = 64 << 10  # these still get through while large ones are turned away
SPARE_FILES = 512
CHECK_TOKENS_EVERY_S = 1

Admit = Callable[[dict[str, Any], asyncio.BaseTransport], Grant]


class Connection(asyncio.Protocol):
    def __init__(self, listener: "Listener", admit: Admit) -> None:
        self.grant = Grant()
        self._listener, self._admit = listener, admit
        self._reading = self._writing = True
        self._at_end = False
        self._buffered = 0
        self._unsent = bytearray()  # a commit's answers leave in one write

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._receiver = Receiver(self._unsent.extend, time.time, self._greeted)
        self._listener.connections.add(self)
        self._timer = asyncio.get_running_loop().call_later(limits.SILENCE_S, self._check_greeting)
        self._receiver.earliest = self._listener.earliest()
        if len(self._listener.connections) > (most := self._listener.connections_max):
            self._receiver.fail(f"the server is at its limit of {most} connections")
            self._update_transport()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._listener.connections.discard(self)
        self._listener.unfinished_bytes -= self._buffered

    def data_received(self, data: bytes) -> None:
        if self._transport.is_closing():
            return
        listener = self._listener
        for frame in self._receiver.receive(data):
            listener.enqueue(self, frame._replace(body=bind(frame.body, self.grant.hosts)))
        if (buffered := self._receiver.buffered) != self._buffered:
            listener.unfinished_bytes += buffered - self._buffered
            self._buffered = buffered
            if buffered > SMALL_FRAME_BYTES and listener.unfinished_bytes > limits.UNFINISHED_BYTES:
                self._receiver.fail("too many large frames are arriving at once; try again later")
        self._update_transport()

    def eof_received(self) -> bool:
        """A sender may close its side and still wait for its answers."""
        self._at_end = True
        self._update_transport()
        return not self._transport.get_extra_info("sslcontext")  # TLS has no half-closed state

    def pause_writing(self) -> None:
        self._writing = False  # a peer that does not read its answers gets to send no more
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(limits.SILENCE_S, self._transport.abort)

    def resume_writing(self) -> None:
        self._timer.cancel()
        self._writing = True
        self._update_transport()

    def answer(self, sequence: int, answer: Answer) -> None:
        self._receiver.answer(sequence, *answer)

    def close(self) -> None:
        self._transport.close()

    def reject(self, reason: str) -> None:
        if not self._receiver.failure:
            self._receiver.fail(reason)
            self._update_transport()

    def _greeted(self, hello: dict[str, Any]) -> None:
        try:
            self.grant = self._admit(hello, self._transport)
        except Unavailable as error:
            log.error("%s", error)
            raise ProtocolError("the server cannot check tokens now") from None

    def _check_greeting(self) -> None:
        if not self._receiver.greeted:
            self._receiver.fail(f"no HELLO came within {limits.SILENCE_S} s")
            self._update_transport()

    def _update_transport(self) -> None:
        receiver = self._receiver
        if self._transport.is_closing():
            return
        if self._unsent:
            self._transport.write(bytes(self._unsent))
            self._unsent.clear()
        if receiver.failure:
            log.warning(
                "closed %s: %s", self._transport.get_extra_info("peername"), receiver.failure
            )
            self.close()
        elif self._at_end:
            if not receiver.unanswered:
                self.close()
        else:
            crowded = receiver.unanswered and self._listener.is_full
            wanted = self._writing and not receiver.is_full and not crowded
            if wanted != self._reading:
                self._reading = wanted
                (self._transport.resume_reading if wanted else self._transport.pause_reading)()


class Listener:
    """`worker` has one thread, which alone touches the pipeline."""

    def __init__(self, pipeline: Pipeline, worker: Executor) -> None:
        self.connections: set[Connection] = set()
        files_max = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.connections_max = min(limits.CONNECTIONS, max(files_max // 2, files_max - SPARE_FILES))
        self.unfinished_bytes = 0
        self._pipeline = pipeline
        self._worker = worker
        self._waiting: list[tuple[Connection, Frame]] = []
        self._bytes = 0
        self._arrived = asyncio.Event()
        self._last_commit = 0.0

    @property
    def is_full(self) -> bool:
        return self._bytes >= limits.UNANSWERED_BYTES

    def earliest(self) -> int:
        return min(self._pipeline.time_at_least, int(time.time()))

    def connect(self, admit: Admit) -> Connection:
        return Connection(self, admit)

    async def watch_tokens(self) -> None:
        """Ends the connections whose token is revoked, suspended or expired."""
        tokens = self._pipeline.catalog[Tokens]
        while True:
            await asyncio.sleep(CHECK_TOKENS_EVERY_S)
            if holders := [one for one in self.connections if one.grant.token_id]:
                with suppress(Unavailable):
                    live = await asyncio.to_thread(tokens.live_ids, int(time.time()))
                    for connection in holders:
                        if (id := connection.grant.token_id) not in live:
                            connection.reject(f"the token {id} is revoked, suspended or expired")

    def enqueue(self, connection: Connection, frame: Frame) -> None:
        self._waiting.append((connection, frame))
        self._bytes += len(frame.body.data)
        self._arrived.set()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await self._arrived.wait()
            await asyncio.sleep(self._last_commit + COMMIT_EVERY_S - loop.time())
            self._last_commit = loop.time()
            self._arrived.clear()
            group, self._waiting = self._waiting, []
            bodies = [frame.body for _, frame in group]
            answers = await loop.run_in_executor(self._worker, self._pipeline.submit, bodies)
            self._bytes -= sum(len(body.data) for body in bodies)
            for (connection, frame), answer in zip(group, answers, strict=True):
                connection.answer(frame.sequence, answer)
            for connection in dict.fromkeys(connection for connection, _ in group):
                connection.data_received(b"")

    def close(self) -> None:
        for connection in list(self.connections):
            connection.close()
