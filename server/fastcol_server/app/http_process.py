"""The process that answers HTTP, so that no query can hold up ingest."""

import asyncio
import gc
import logging
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import uvloop

from fastcol.errors import FastcolError
from fastcol_server.app.security import keep_tokens_out_of_log
from fastcol_server.app.server_stats import ServerStats, StartInfo
from fastcol_server.core.auth.policy import Policy
from fastcol_server.core.auth.tls import TlsFiles, reloading_context
from fastcol_server.core.folder.folder import HEAD_SOCKET, INGEST_SOCKET, Folder
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.core.query.endpoints import Endpoint
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Query
from fastcol_server.core.query.specs import SERVER
from fastcol_server.core.storage.embedded.head_socket import RemoteHead

log = logging.getLogger(__name__)

THREADS = 8
WARM_EVERY_S = 60
WARM_METRICS = ("gpu_util", "sm_active", "mem_used", "power", "temp")
# The step, how far back, and how much at once. Nobody then waits long behind one piece.
WARM_TRENDS = ((3600, 92 * DAY_S, 8 * DAY_S), (600, 7 * DAY_S, DAY_S // 4), (10, 3600, 1200))
WARM_TOTALS_DAYS = 7
WARM_TOTALS_SPANS_MAX = 20_000  # a larger fleet's would push each other out of memory


def warm(planner: Planner) -> None:
    """Build the pre-aggregates that the dashboard opens with, before somebody waits for them."""
    now = int(planner.clock())
    end = now - now % 30 - 90  # what is later still changes
    for step, back_s, piece_s in WARM_TRENDS:
        for start in reversed(range((now - back_s) // piece_s * piece_s, end, piece_s)):
            until = min(start + piece_s, end - end % step)
            if start < until:
                planner.run(Query(WARM_METRICS, start, until, step), EVERYTHING)
    fits = len(planner.catalog.entities.label_index().fleet) <= WARM_TOTALS_SPANS_MAX
    for midnight in range((now // DAY_S - WARM_TOTALS_DAYS) * DAY_S, end if fits else 0, DAY_S):
        until = min(midnight + DAY_S, end - end % 600)
        if midnight < until:
            planner.run(Query(WARM_METRICS, midnight, until, "total", by=["host"]), EVERYTHING)
    if planner.cache:
        planner.cache.drop_fine_entries(now)


async def _keep_warm(planner: Planner) -> None:
    while True:
        try:
            await asyncio.to_thread(warm, planner)
        except FastcolError as error:
            log.warning("pre-aggregates were not built: %s", error)
        await asyncio.sleep(WARM_EVERY_S)


def serve(
    folder: Folder,
    listener: int,
    policy: Policy,
    tls: TlsFiles | None,
    defaults: Mapping[str, Sequence[str]],
    start_info: StartInfo,
) -> None:
    # The main process imports this module to name `serve`, and has no use for aiohttp's 8 MiB.
    from aiohttp import web

    from fastcol_server.core.http.routes import make_app

    def check_ready() -> None:
        if folder.databases:
            folder.connect(INGEST_SOCKET).close()
            planner.catalog.entities.revision()
            planner.store.changes(-1)
        else:
            head.changing_ranges()

    async def warming(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(_keep_warm(planner))
        yield
        task.cancel()

    gc.set_threshold(100_000)  # an answer's many objects have no cycles, and go by themselves
    keep_tokens_out_of_log()
    head = RemoteHead(partial(folder.connect, HEAD_SOCKET))
    loop = uvloop.new_event_loop()
    with folder.reading(need_server=True) as planner, ThreadPoolExecutor(THREADS) as threads:
        loop.set_default_executor(threads)
        stats = Endpoint(SERVER, ServerStats(folder.path, start_info).answer)
        app = make_app(planner, folder.ingest_client(), check_ready, defaults, stats, policy)
        app.cleanup_ctx.append(warming)
        web.run_app(
            app,
            sock=socket.socket(fileno=listener),
            ssl_context=reloading_context(tls) if tls else None,
            loop=loop,
            print=None,
            access_log=None,
            shutdown_timeout=2,
        )
