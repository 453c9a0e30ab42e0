"""`/api/v1` and readiness."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from aiohttp import web

from fastcol import limits
from fastcol.errors import BadInput, FastcolError
from fastcol.wire.frames import HEADER, FrameReader, FrameType
from fastcol_server.core.auth.policy import Policy
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.http.api import HEADERS, Api, Send
from fastcol_server.core.http.auth import (
    AuthMiddleware,
    Handler,
    Permission,
    Submit,
    hosts_of,
    scope_of,
)
from fastcol_server.core.http.bodies import HANDLER_ARGS, read_body
from fastcol_server.core.http.export_routes import add_export_route
from fastcol_server.core.http.load import limit_load
from fastcol_server.core.http.openapi import add_description
from fastcol_server.core.http.pages import add_pages
from fastcol_server.core.http.token_routes import add_token_routes
from fastcol_server.core.query.all_endpoints import all_endpoints
from fastcol_server.core.query.endpoints import Endpoint
from fastcol_server.core.query.planner import Planner

log = logging.getLogger(__name__)

LIST_WAITS_S = 0.1
BATCH_TYPE = "application/x-fastcol"

Defaults = Mapping[str, Sequence[str]]  # the site's values for parameters that a request lacks


def make_app(
    planner: Planner,
    send: Send,
    check_ready: Callable[[], object],
    defaults: Defaults,
    vitals: Endpoint,
    policy: Policy,
) -> web.Application:
    """`check_ready` raises if the server cannot answer."""
    app = web.Application(
        middlewares=[_errors_as_json, limit_load()],
        client_max_size=limits.FRAME_BYTES + HEADER.size,
        handler_args=HANDLER_ARGS,
    )
    guard = AuthMiddleware(app, policy, planner.catalog[Tokens])
    guard.add("GET", "/healthz", Permission.NOTHING, partial(_health, check_ready), root=True)
    api, features = Api(app, guard, planner, send, vitals), planner.catalog.features
    questions = {**all_endpoints(features), "server": vitals}
    for name, question in questions.items():
        need = Permission.READ_OWN if question.is_scoped else Permission.READ_ALL
        guard.add("GET", f"/api/v1/{name}", need, partial(_ask, planner, question, defaults))
    guard.add("POST", "/api/v1/batches", Permission.WRITE, partial(_take_batch, api.store))
    add_export_route(guard, planner)
    add_token_routes(guard)
    for add_routes in features.load("routes"):
        add_routes(api)
    add_description(guard, questions, features)
    add_pages(guard)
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
    response.headers.setdefault("Cache-Control", "no-store")  # an answer is one caller's alone
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


async def _health(check_ready: Callable[[], object], request: web.Request) -> web.Response:
    await asyncio.to_thread(check_ready)
    return web.Response(text="ok\n")


async def _ask(
    planner: Planner, question: Endpoint, defaults: Defaults, request: web.Request
) -> web.Response:
    lacking = (name for name in question.parameters if name not in request.query)
    pairs = [*request.query.items(), *((n, v) for n in lacking for v in defaults.get(n, ()))]
    body = await asyncio.to_thread(question.ask, planner, scope_of(request), pairs, LIST_WAITS_S)
    return web.Response(body=body, content_type="application/json")


async def _take_batch(submit: Submit, request: web.Request) -> web.Response:
    # A page on another site cannot send this type without the server's consent.
    if request.content_type != BATCH_TYPE:
        return _error(415, f"the content type must be {BATCH_TYPE}")
    reader = FrameReader()
    reader.feed(await read_body(request))
    frame = next(iter(reader), None)
    if frame is None or frame.type != FrameType.BATCH or reader.buffered:
        raise BadInput("the request's body must be exactly one BATCH frame")
    return web.json_response(await asyncio.to_thread(submit, frame.body, hosts_of(request)))
