"""`/api/v1`, readiness and the dashboard's files."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path

from aiohttp import web

from fastcol import limits
from fastcol.errors import BadInput, FastcolError
from fastcol.wire.frames import HEADER, Body, FrameReader, FrameType
from fastcol_server.analysis.questions import all_questions
from fastcol_server.api.job_intake import take_jobs
from fastcol_server.api.load import limit_load
from fastcol_server.catalog.scope import EVERYTHING
from fastcol_server.query.answers import Question
from fastcol_server.query.planner import Planner

log = logging.getLogger(__name__)

LIST_WAITS_S = 0.1
BATCH_TYPE = "application/x-fastcol"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_PAGE_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

Defaults = Mapping[str, Sequence[str]]  # the site's values for parameters that a request lacks
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def make_app(
    planner: Planner,
    submit: Callable[[Body], object],
    check_ready: Callable[[], object],
    defaults: Defaults,
    vitals: Question,
) -> web.Application:
    """`submit` stores a batch and gives its counts; both callables raise when they cannot."""
    app = web.Application(
        middlewares=[_errors_as_json, limit_load()],
        client_max_size=limits.FRAME_BYTES + HEADER.size,
    )
    app.router.add_get("/healthz", partial(_health, check_ready))
    for name, question in {**all_questions(LIST_WAITS_S), "server": vitals}.items():
        app.router.add_get(f"/api/v1/{name}", partial(_ask, planner, question, defaults))
    app.router.add_post("/api/v1/batches", partial(_take_batch, submit))
    app.router.add_post("/api/v1/jobs", partial(take_jobs, submit))
    pages = Path(str(files("fastcol_web")))
    for path in pages.rglob("*"):
        if path.suffix in _PAGE_TYPES:
            name = path.relative_to(pages).as_posix().removesuffix("index.html")
            app.router.add_get(f"/{name}", partial(_page, path))
    return app


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except FastcolError as error:
        response = _error(400 if isinstance(error, BadInput) else 503, str(error))
    except web.HTTPError as error:
        response = _error(error.status, f"{request.method} {request.path}: {error.text}")
    except Exception:
        log.exception("%s %s failed", request.method, request.path_qs)
        response = _error(500, "the server has met a fault of its own; its log has the details")
    response.headers.update(HEADERS)
    return response


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


async def _health(check_ready: Callable[[], object], request: web.Request) -> web.Response:
    await asyncio.to_thread(check_ready)
    return web.Response(text="ok\n")


async def _ask(
    planner: Planner, question: Question, defaults: Defaults, request: web.Request
) -> web.Response:
    lacking = (name for name in question.parameters if name not in request.query)
    pairs = [*request.query.items(), *((n, v) for n in lacking for v in defaults.get(n, ()))]
    body = await asyncio.to_thread(question.ask, planner, EVERYTHING, pairs)
    return web.Response(body=body, content_type="application/json")


async def _take_batch(submit: Callable[[Body], object], request: web.Request) -> web.Response:
    # A page on another site cannot send this type without the server's consent.
    if request.content_type != BATCH_TYPE:
        return _error(415, f"the content type must be {BATCH_TYPE}")
    reader = FrameReader()
    reader.feed(await request.read())
    frame = next(iter(reader), None)
    if frame is None or frame.type != FrameType.BATCH or reader.buffered:
        raise BadInput("the request's body must be exactly one BATCH frame")
    return web.json_response(await asyncio.to_thread(submit, frame.body))


async def _page(path: Path, request: web.Request) -> web.FileResponse:
    return web.FileResponse(
        path, headers={"Content-Type": f"{_PAGE_TYPES[path.suffix]}; charset=utf-8"}
    )
