"""Prometheus's remote write and OTLP/HTTP, each with the statuses that its senders act on.

Protobuf and snappy take 4 MiB, so the modules that need them are imported at the first request.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiohttp import web

from fastcol import limits
from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol.wire.records import Source
from fastcol_server.core.http.api import Api, Send
from fastcol_server.core.http.auth import Handler, Permission, hosts_of
from fastcol_server.core.http.bodies import read_body, too_large
from fastcol_server.core.ingest.decoding import TooLarge
from fastcol_server.core.util.schema import JSON
from fastcol_server.features.prometheus.inputs._tracks import SampleBuffer
from fastcol_server.features.prometheus.inputs.appender import SeriesAppender
from fastcol_server.features.prometheus.inputs.batches import Outcome
from fastcol_server.features.prometheus.inputs.cardinality import CardinalityLimiter
from fastcol_server.features.prometheus.inputs.fair_lock import FairLock
from fastcol_server.features.prometheus.specs import OTLP, PROTOBUF, WRITE

OTLP_PATH = "/v1/metrics"
THREADS = 32  # most of them wait for a commit
CAUSES_SHOWN = 5
LARGE_BYTES = 1 << 20


class Receiver:
    """A token that is bound to hosts has an appender of its own, and so changes nobody else's."""

    def __init__(self, send: Send, limiter: CardinalityLimiter) -> None:
        self._send, self._limiter = send, limiter
        self._appenders: dict[tuple[str, ...] | None, SeriesAppender] = {}
        self.lock = FairLock()
        self._large = ThreadPoolExecutor(1)  # decoded, a request takes many times its size
        self._threads = ThreadPoolExecutor(THREADS)  # so that queries need not wait behind these
        self._room = self._bytes = 0

    @asynccontextmanager
    async def body(self, request: web.Request, most: int, left_packed: str) -> AsyncIterator[bytes]:
        """Counts its bytes as held until the block ends. A small one is never turned away."""
        held = 0

        def grown(size: int) -> None:
            nonlocal held
            self._bytes, held = self._bytes + size - held, size
            if size > LARGE_BYTES and self._bytes > limits.PUSHED_BYTES:
                raise Unavailable(
                    f"the server is at its limit of {limits.PUSHED_BYTES} bytes in hand"
                )

        try:
            yield await read_body(request, most, left_packed, grown)
        except TooLarge as error:
            raise too_large(str(error)) from None
        except ConnectionError:
            raise Unavailable("the request broke off") from None
        finally:
            self._bytes -= held

    async def take(
        self,
        request: web.Request,
        size: int,
        decode: Callable[[], Any],
        gather: Callable[[Any, SeriesAppender, SampleBuffer], None],
    ) -> Outcome:
        """`size` is that of the unpacked body."""
        hosts = hosts_of(request)

        def read() -> tuple[SeriesAppender, Outcome]:
            message = decode()
            with self.lock:
                appender = self._appender(None if hosts is None else tuple(hosts))
                buffer = appender.begin()
                gather(message, appender, buffer)
                return appender, appender.finish(buffer)

        def store(appender: SeriesAppender, outcome: Outcome) -> Outcome:
            appender.deliver(outcome, lambda bodies: self._send(bodies, hosts), self.lock)
            return outcome

        run = asyncio.get_running_loop().run_in_executor
        if size > LARGE_BYTES:
            return await run(self._threads, store, *await run(self._large, read))
        return await run(self._threads, lambda: store(*read()))

    def _appender(self, hosts: tuple[str, ...] | None) -> SeriesAppender:
        if hosts not in self._appenders:
            sender = hosts[0] if hosts else "unknown"
            self._appenders[hosts] = SeriesAppender(
                Source.PUSH, sender, self._limiter, has_room=self._has_room
            )
        return self._appenders[hosts]

    def _has_room(self) -> bool:
        """Whether one more series may be remembered."""
        self.lock.give_way()  # new series are slow to read
        if self._room <= 0:
            for appender in self._appenders.values():
                appender.sweep()
            self._room = limits.SERIES_REMEMBERED - sum(
                len(appender.tracks) for appender in self._appenders.values()
            )
        self._room -= 1
        return self._room >= 0


def add_routes(api: Api) -> None:
    receiver = Receiver(api.send, CardinalityLimiter(api.planner.catalog.metrics.first_senders))
    api.add("POST", "/api/v1/write", Permission.WRITE, partial(_take_write, receiver), WRITE)
    api.add("POST", OTLP_PATH, Permission.WRITE, partial(_take_otlp, receiver), OTLP)
    api.app.middlewares.insert(1, _errors_as_status)  # around those that may turn a request away


async def _take_write(receiver: Receiver, request: web.Request) -> web.Response:
    from fastcol_server.features.prometheus.inputs import remote_write

    # Read as 1.0, a request of 2.0 would look empty. On 415 Prometheus drops it, and logs why.
    message = re.search(r'proto="?([\w.]+)', request.headers.get("Content-Type", ""))
    if request.content_type != PROTOBUF or (message and message[1] != "prometheus.WriteRequest"):
        raise web.HTTPUnsupportedMediaType(
            text=f"the content must be {PROTOBUF} with remote write 1.0's WriteRequest"
        )
    # vmagent tries zstd first, and on 415 sends the same again in snappy.
    if request.headers.get("Content-Encoding", "snappy").lower() != "snappy":
        raise web.HTTPUnsupportedMediaType(text="the content's encoding must be snappy")
    async with receiver.body(request, limits.DECOMPRESSED_BYTES, "snappy") as body:
        size, decode = remote_write.unpacked_size(body), partial(remote_write.decode, body)
        outcome = await receiver.take(request, size, decode, remote_write.gather)
    if outcome.lost:
        raise BadInput(_losses(outcome))
    return web.Response(status=204)


async def _take_otlp(receiver: Receiver, request: web.Request) -> web.Response:
    from fastcol_server.features.prometheus.inputs import otlp

    if (media := request.content_type) not in (PROTOBUF, JSON):
        raise web.HTTPUnsupportedMediaType(text=f"the content type must be {PROTOBUF} or {JSON}")
    gather = partial(otlp.gather, peer=request.remote, give_way=receiver.lock.give_way)
    async with receiver.body(request, limits.OTLP_BYTES, "identity") as body:
        otlp.check_size(body, media)  # in milliseconds, and with no wait for a turn
        outcome = await receiver.take(request, len(body), partial(otlp.decode, body, media), gather)
    return web.Response(body=otlp.answer(outcome.lost, _losses(outcome), media), content_type=media)


def _losses(outcome: Outcome) -> str:
    causes = "; ".join(outcome.causes()[:CAUSES_SHOWN])
    return f"samples: {max(0, outcome.samples - outcome.lost):,} stored; {causes}"


@web.middleware
async def _errors_as_status(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not request.path.endswith(OTLP_PATH) or request.path.endswith(f"/api{OTLP_PATH}"):
        return await handler(request)
    try:
        return await handler(request)
    except FastcolError as error:
        status, message = 400 if isinstance(error, BadInput) else 503, str(error)
    except web.HTTPError as error:
        status, message = error.status, error.text or error.reason
    from fastcol_server.features.prometheus.inputs import otlp

    media = PROTOBUF if request.content_type == PROTOBUF else JSON
    body = otlp.failure(status, message, media)
    return web.Response(status=status, body=body, content_type=media)
