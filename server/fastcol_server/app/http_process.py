"""The process that answers HTTP, so that no query can hold up ingest."""

import asyncio
import gc
import json
import logging
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import uvloop
from aiohttp import web

from fastcol.errors import FastcolError
from fastcol.wire.frames import Body
from fastcol_server.api.guard import Policy
from fastcol_server.api.routes import make_app
from fastcol_server.app.children import as_child
from fastcol_server.app.folder import HEAD_SOCKET, INGEST_SOCKET, Folder
from fastcol_server.app.scenarios import add_scenario_routes
from fastcol_server.app.security import keep_tokens_out_of_log
from fastcol_server.app.tls import TlsFiles, reloading_context
from fastcol_server.app.vitals import Vitals
from fastcol_server.catalog.scope import EVERYTHING
from fastcol_server.ingest.relay import relay
from fastcol_server.ingest.series.delivery import Relay
from fastcol_server.query.answers import Question
from fastcol_server.query.planner import Planner
from fastcol_server.query.request import Query
from fastcol_server.store.head_socket import RemoteHead

log = logging.getLogger(__name__)

THREADS = 8
WARM_EVERY_S = 60
WARM_METRICS = ("gpu_util", "sm_active", "mem_used", "power", "temp")
DAY_S = 86_400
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
    fits = len(planner.catalog.entities.directory().fleet) <= WARM_TOTALS_SPANS_MAX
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


def serve(folder: Folder, listener: socket.socket, settings: dict[str, Any]) -> None:
    def submit(body: Body, hosts: Sequence[str] | None) -> object:
        answer = relay(partial(folder.connect, INGEST_SOCKET), body, hosts)
        answer.raise_unless_stored()
        return {"rejected": 0, "skipped": 0, **(answer.details or {})}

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

    head = RemoteHead(partial(folder.connect, HEAD_SOCKET))
    loop = uvloop.new_event_loop()
    with folder.reading(need_server=True) as planner, ThreadPoolExecutor(THREADS) as threads:
        loop.set_default_executor(threads)
        vitals = Question((), Vitals(folder.path, settings).answer)
        policy = Policy(*settings["policy"])
        tls = reloading_context(TlsFiles(*settings["tls"])) if settings["tls"] else None
        submit_all = Relay(partial(folder.connect, INGEST_SOCKET))
        catalog = planner.catalog
        demo = partial(add_scenario_routes, catalog, submit_all) if catalog.simulated else None
        app = make_app(
            planner, submit, check_ready, settings["defaults"], vitals, policy, submit_all, demo
        )
        app.cleanup_ctx.append(warming)
        web.run_app(
            app,
            sock=listener,
            ssl_context=tls,
            loop=loop,
            print=None,
            access_log=None,
            shutdown_timeout=2,
        )


if __name__ == "__main__":
    gc.set_threshold(100_000)  # an answer's many objects have no cycles, and go by themselves
    with as_child():
        keep_tokens_out_of_log()  # only now is there a log
        serve(Folder(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])), json.loads(sys.argv[3]))
