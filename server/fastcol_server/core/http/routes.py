"""Makes the web application of the core's routes and the features'."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Middleware

from fastcol import limits
from fastcol.errors import BadInput, FastcolError
from fastcol.wire.frames import HEADER, FrameReader, FrameType
from fastcol_server.core.auth.policy import Policy
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.http.api import HEADERS, Api, InFlight, Send
from fastcol_server.core.http.auth import AuthMiddleware, Handler, Permission, hosts_of, scope_of
from fastcol_server.core.http.bodies import HANDLER_ARGS, read_body, require_type
from fastcol_server.core.http.openapi import add_description
from fastcol_server.core.http.pages import add_pages
from fastcol_server.core.http.streaming import stream
from fastcol_server.core.http.token_routes import add_token_routes
from fastcol_server.core.query.all_endpoints import all_endpoints
from fastcol_server.core.query.endpoints import Endpoint
from fastcol_server.core.query.export import Export
from fastcol_server.core.query.export_formats import format_named
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.query.specs import EXPORT
from fastcol_server.core.util import deadline
from fastcol_server.core.util.schema import JSON, EndpointSpec, Media

log = logging.getLogger(__name__)

LIST_WAITS_S = 0.1
BATCH_TYPE = "application/x-fastcol"
_HEALTH = EndpointSpec("Whether the server is ready", Media({"text/plain": str}))
_BATCH = EndpointSpec(
    "Store one BATCH frame of the wire protocol",
    {"rejected skipped": int},
    body=Media({BATCH_TYPE: bytes}),
)

Defaults = Mapping[str, Sequence[str]]  # the site's values for parameters that a request lacks


def make_app(
    planner: Planner,
    send: Send,
    check_ready: Callable[[], object],
    defaults: Defaults,
    server_stats: Endpoint,
    policy: Policy,
) -> web.Application:
    """`check_ready` raises if the server cannot answer."""
    app = web.Application(
        middlewares=[_errors_as_json, _limit_load()],
        client_max_size=limits.FRAME_BYTES + HEADER.size,
        handler_args=HANDLER_ARGS,
    )
    auth = AuthMiddleware(app, policy, planner.catalog[Tokens])
    api, features = Api(app, auth, planner, send, server_stats), planner.catalog.features
    health = partial(_health, check_ready)
    api.add("GET", "/healthz", Permission.NOTHING, health, _HEALTH, root=True)
    for name, endpoint in {**all_endpoints(features), "server": server_stats}.items():
        permission = Permission.READ_OWN if endpoint.is_scoped else Permission.READ_ALL
        spec = endpoint.spec._replace(answer=endpoint.spec.answer | {"simulated": bool})
        handler = partial(_answer, planner, endpoint, defaults)
        api.add("GET", f"/api/v1/{name}", permission, handler, spec)
    api.add("POST", "/api/v1/batches", Permission.WRITE, partial(_take_batch, api), _BATCH)
    export = partial(_export, planner, InFlight("exports"))
    api.add("GET", "/api/v1/export", Permission.READ_OWN, export, EXPORT)
    for add_routes in add_token_routes, *features.load("routes"), add_description, add_pages:
        add_routes(api)
    return app


def _limit_load() -> Middleware:
    """Bounds how many requests are served at once, and how long each may take."""
    requests = InFlight("requests")

    @web.middleware
    async def limited(request: web.Request, handler: Handler) -> web.StreamResponse:
        with requests.admit(limits.QUERIES_AT_ONCE), deadline.within(limits.QUERY_S):
            return await handler(request)

    return limited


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


async def _answer(
    planner: Planner, endpoint: Endpoint, defaults: Defaults, request: web.Request
) -> web.Response:
    lacking = (name for name in endpoint.parameters if name not in request.query)
    pairs = [*request.query.items(), *((n, v) for n in lacking for v in defaults.get(n, ()))]
    body = await asyncio.to_thread(endpoint.ask, planner, scope_of(request), pairs, LIST_WAITS_S)
    return web.Response(body=body, content_type=JSON)


async def _export(planner: Planner, exports: InFlight, request: web.Request) -> web.StreamResponse:
    parameters = Parameters(request.query.items(), EXPORT.parameters, planner.clock())
    form = format_named(parameters.one("format"))
    with exports.admit(limits.EXPORTS_AT_ONCE):
        export = await asyncio.to_thread(Export, planner, scope_of(request), parameters)
        name = f"fastcol{'-simulated' * export.simulated}.{form.suffix}"
        headers = {
            "Content-Type": form.media_type,
            "Content-Disposition": f'attachment; filename="{name}"',
        }
        return await stream(request, form.write(export), headers, packs=form.suffix == "csv")


async def _take_batch(api: Api, request: web.Request) -> web.Response:
    require_type(request, BATCH_TYPE)
    reader = FrameReader()
    reader.feed(await read_body(request))
    frame = next(iter(reader), None)
    if frame is None or frame.type != FrameType.BATCH or reader.buffered:
        raise BadInput("the request's body must be exactly one BATCH frame")
    return web.json_response(await asyncio.to_thread(api.store, frame.body, hosts_of(request)))
