"""Takes runs' messages, and deletes runs. All of it is the work of one thread of low priority, so
that a burst can take little from queries, and nothing that ingest needs."""

import asyncio
import math
import os
import threading
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from aiohttp import web

from fastcol import limits
from fastcol.errors import BadInput, Unavailable
from fastcol.runs.messages import MEDIA_TYPE
from fastcol_server.core.http.api import Api, InFlight
from fastcol_server.core.http.auth import Permission, caller_of
from fastcol_server.core.http.bodies import read_body, require_type
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.runs import specs
from fastcol_server.features.runs.artefacts.tables import Artefacts
from fastcol_server.features.runs.messages import Delivery, store
from fastcol_server.features.runs.tables.runs import Runs, Writer

NICENESS = 10
GROUP_BYTES = 1 << 20  # of the requests that share a commit
BODY_S = 30
HEADROOM_BYTES = 256 << 20  # above the free space at which telemetry must wait


def add_routes(api: Api) -> None:
    handlers = _Handlers(api.planner.catalog)
    api.app.cleanup_ctx.append(handlers.running)
    api.add("POST", "/api/v1/runs", Permission.WRITE_OWN, handlers.receive, specs.STORE_RUNS)
    api.add("DELETE", "/api/v1/runs", Permission.WRITE_OWN, handlers.delete, specs.DELETE_RUN)


def delete_run(catalog: Catalog, writer: Writer, id: str) -> None:
    if not catalog[Runs].may_write(writer, id):
        raise BadInput(f"no run that you may delete has the id '{id[: limits.NAME_CHARS]}'")
    with catalog.transaction():
        catalog[Artefacts].drop_run(id)
        catalog[Runs].remove(id, time.time())
    catalog[Runs].sweep()


def _lower_priority() -> None:
    with suppress(OSError):  # on Linux, a priority is a thread's own
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)


def writer_of(request: web.Request) -> Writer:
    return Writer(caller_of(request).role, caller_of(request).user)


def deleter_of(request: web.Request) -> Writer:
    if (writer := writer_of(request)).role == "ingest":  # many share such a token
        raise web.HTTPForbidden(text="deleting needs the token of the run's user, or an admin's")
    return writer


@contextmanager
def admitted(requests: InFlight, limit: int) -> Iterator[None]:
    """A request that breaks off gets an answer that tells the client to try again."""
    try:
        with requests.admit(limit):
            yield
    except (TimeoutError, ConnectionError, EOFError) as error:
        raise Unavailable(f"the request broke off ({type(error).__name__})") from None


class _Handlers:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._queue: asyncio.Queue[tuple[Delivery, asyncio.Future[Any]]] = asyncio.Queue()
        self._requests = InFlight("runs' requests")

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        with ThreadPoolExecutor(1, "runs", _lower_priority) as thread:
            task = asyncio.create_task(self._keep_storing(thread))
            yield
            task.cancel()

    async def _keep_storing(self, thread: ThreadPoolExecutor) -> None:
        while True:
            group = [await self._queue.get()]
            while self._queue.qsize() and sum(len(one.data) for one, _ in group) < GROUP_BYTES:
                group.append(self._queue.get_nowait())
            work = thread.submit(self._store, [delivery for delivery, _ in group])
            try:
                answers = await asyncio.wrap_future(work)
            except Exception as error:
                answers = [error] * len(group)
            for (_, future), answer in zip(group, answers, strict=True):
                if not future.done():
                    future.set_result(answer)

    def _store(self, deliveries: list[Delivery]) -> list[Any]:
        retention = Retention(*self._catalog[Artefacts].copies.settings().retention)
        free_bytes_min = retention.free_bytes_min + HEADROOM_BYTES
        return store(self._catalog[Runs], deliveries, time.time(), free_bytes_min)

    async def receive(self, request: web.Request) -> web.Response:
        require_type(request, MEDIA_TYPE)
        with admitted(self._requests, limits.RUN_REQUESTS_AT_ONCE):
            ahead_s = _clock_ahead_s(request.query.get("clock"))
            async with asyncio.timeout(BODY_S):
                data = await read_body(request)
            future = asyncio.get_running_loop().create_future()
            self._queue.put_nowait((Delivery(writer_of(request), data, ahead_s), future))
            answer = await future
        if isinstance(answer, Exception):
            raise answer
        return web.json_response(answer)

    async def delete(self, request: web.Request) -> web.Response:
        writer, id = deleter_of(request), request.query.get("id", "")
        await asyncio.to_thread(delete_run, self._catalog, writer, id)
        return web.json_response({"deleted": id})


def _clock_ahead_s(text: str | None) -> float:
    with suppress(ValueError):
        if text is None or math.isfinite(float(text)):
            return 0 if text is None else time.time() - float(text)
    raise BadInput("'clock' must be the sender's time in epoch seconds")
