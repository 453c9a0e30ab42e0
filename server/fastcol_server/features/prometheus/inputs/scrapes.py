"""Fetches one exporter's page, and makes batches of it."""

import asyncio
import os
import time
from collections.abc import Callable

import aiohttp

from fastcol import limits
from fastcol.errors import BadInput, Unavailable
from fastcol.sources.exporters import exposition
from fastcol.wire.records import Batch, Scalar, Source, Status
from fastcol_server.core.ingest.client import Send
from fastcol_server.features.prometheus.inputs._tracks import Track
from fastcol_server.features.prometheus.inputs.appender import SeriesAppender
from fastcol_server.features.prometheus.inputs.batches import Outcome, PendingBatch
from fastcol_server.features.prometheus.inputs.cardinality import CardinalityLimiter
from fastcol_server.features.prometheus.inputs.targets import Target

TIMEOUT_S = 10
_GARBLED = "it is not in Prometheus's text format"


class Scrapes:
    """Of one target. `sender` is the name that its state is listed under."""

    def __init__(
        self,
        target: Target,
        sender: str,
        every_s: int,
        limiter: CardinalityLimiter,
        send: Send,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.error: str | None = None
        self._target, self._sender, self._every_s = target, sender, every_s
        self._send, self._clock = send, clock
        self._appender = SeriesAppender(
            *(Source.SCRAPE, sender, limiter, dict(target.labels), clock),
            has_room=self._has_room,
        )
        self._failures = self._refused = 0
        self._refusal: str | None = None

    async def scrape(self, session: aiohttp.ClientSession, start: int) -> None:
        """`start` begins the interval that the readings stand for."""
        try:
            page: bytes | str = await self._fetch(session)
        except TimeoutError:
            page = f"no whole answer within {TIMEOUT_S} s"
        except aiohttp.ClientConnectorError as error:
            cause = error.os_error
            is_plain = isinstance(cause, ConnectionError) and cause.errno
            page = f"cannot connect: {os.strerror(cause.errno or 0) if is_plain else cause}"
        except (aiohttp.ClientError, BadInput, ValueError) as error:
            page = str(error) or type(error).__name__
        await asyncio.to_thread(self.store, page, start)

    async def _fetch(self, session: aiohttp.ClientSession) -> bytes:
        headers, timeout = {"Accept": exposition.ACCEPT}, aiohttp.ClientTimeout(TIMEOUT_S)
        request = session.get(
            self._target.url, headers=headers, timeout=timeout, allow_redirects=False
        )
        body = bytearray()
        async with request as reply:
            if reply.status != 200:
                raise BadInput(f"it answered {reply.status} {reply.reason}")
            async for piece in reply.content.iter_any():
                body += piece
                if len(body) > limits.SCRAPE_BYTES:
                    raise BadInput(f"its answer is over the limit of {limits.SCRAPE_BYTES} bytes")
        return bytes(body)

    def store(self, page: bytes | str, start: int) -> None:
        """Takes a page, or why there is none."""
        try:
            if isinstance(page, str):
                raise BadInput(page)
            outcome, self.error = self._read(page, start), None
        except BadInput as error:
            outcome, self.error = Outcome(), str(error)
            self._failures += 1
        self._refused += (before := outcome.refused.total())
        self._refusal = outcome.causes()[0] if before else None
        heartbeat = Status(int(self._clock()), self._status())
        outcome.batches.append(PendingBatch(Batch(self._sender, Source.SCRAPE, [heartbeat])))
        try:
            self._appender.deliver(outcome, self._send)
        except Unavailable:
            self._refused += outcome.samples - before  # an exporter keeps nothing to send again
            raise
        self._refused += outcome.refused.total() - before

    def _read(self, page: bytes, start: int) -> Outcome:
        readings = list(exposition.readings(page))
        if not any(value is not None for _, value, _ in readings):
            raise BadInput("its answer has no series in Prometheus's text format")
        appender = self._appender
        buffer = appender.begin(self._every_s)
        for series, value, ms in readings:
            if value is None:
                series, value = "", 0
            track = appender.tracks.get(series) or self._track(series)
            buffer.add(track, 1000 * start if ms is None else ms, value)
        return appender.finish(buffer)

    def _has_room(self) -> bool:
        return len(self._appender.tracks) < limits.SERIES_OF_TARGET

    def _track(self, series: str) -> Track:
        if not self._has_room():  # it is refused whatever its labels, and reading them is slow
            return self._appender.track(series, series.partition("{")[0], {})
        try:
            name, labels = exposition.name_and_labels(series)
        except BadInput:
            return self._appender.track("", "a line", {}, self._sender, refusal=_GARBLED)
        if self._target.host:
            labels |= dict.fromkeys(("host", "Hostname"), self._target.host)
        return self._appender.track(series, name, labels, self._sender)

    def _status(self) -> dict[str, Scalar]:
        error = self.error or self._refusal
        return {
            "state": "down" if self.error else "up",
            "target": self._target.url[: limits.TEXT_CHARS],
            "interval_s": self._every_s,
            "failed_scrapes": self._failures,
            "refused_samples": self._refused,
            "error": error and error[: limits.TEXT_CHARS].encode(errors="replace").decode(),
        }
