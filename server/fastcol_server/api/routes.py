"""`/api/v1` and readiness."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from aiohttp import web

from fastcol import limits
from fastcol.errors import BadInput, FastcolError
from fastcol.wire.frames import HEADER, FrameReader, FrameType
from fastcol_server.analysis.questions import all_questions
from fastcol_server.api.alert_routes import add_alert_routes
from fastcol_server.api.artefact_routes import add_artefact_routes
from fastcol_server.api.bodies import HANDLER_ARGS, read_body
from fastcol_server.api.guard import Guard, Handler, Need, Policy, Submit, hosts_of, scope_of
from fastcol_server.api.job_intake import take_jobs
from fastcol_server.api.load import limit_load
from fastcol_server.api.openapi.document import add_description
from fastcol_server.api.output_routes import add_output_routes
from fastcol_server.api.pages import add_pages
from fastcol_server.api.push import SubmitAll, add_push_routes
from fastcol_server.api.run_routes import add_run_routes
from fastcol_server.api.token_routes import add_token_routes
from fastcol_server.query.answers import Question
from fastcol_server.query.planner import Planner

log = logging.getLogger(__name__)

LIST_WAITS_S = 0.1
BATCH_TYPE = "application/x-fastcol"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
# The questions that keep to a private scope. Any other is only for those who see everything.
SCOPED = {
    *("runs", "run", "run_diff", "run_curves", "run_steps"),
    "artefacts",
    *("query", "metrics", "entities", "events", "senders", "status", "map", "fabric"),
    *("jobs", "job", "why", "holds", "usage", "plan"),
}

Defaults = Mapping[str, Sequence[str]]  # the site's values for parameters that a request lacks


def make_app(
    planner: Planner,
    submit: Submit,
    check_ready: Callable[[], object],
    defaults: Defaults,
    vitals: Question,
    policy: Policy,
    submit_all: SubmitAll | None = None,
    add_more: Callable[[Guard], None] | None = None,
) -> web.Application:
    """`submit` stores a batch and gives its counts; both callables raise when they cannot."""
    app = web.Application(
        middlewares=[_errors_as_json, limit_load()],
        client_max_size=limits.FRAME_BYTES + HEADER.size,
        handler_args=HANDLER_ARGS,
    )
    guard = Guard(app, policy, planner.catalog.tokens)
    guard.add("GET", "/healthz", Need.NOTHING, partial(_health, check_ready), root=True)
    questions = {**all_questions(LIST_WAITS_S), "server": vitals}
    for name, question in questions.items():
        need = Need.READ_OWN if name in SCOPED else Need.READ_ALL
        guard.add("GET", f"/api/v1/{name}", need, partial(_ask, planner, question, defaults))
    guard.add("POST", "/api/v1/batches", Need.WRITE, partial(_take_batch, submit))
    guard.add("POST", "/api/v1/jobs", Need.WRITE, partial(take_jobs, submit))
    add_output_routes(guard, planner, vitals)
    add_run_routes(app, guard, planner.catalog)
    add_push_routes(app, guard, planner.catalog, submit_all)
    add_token_routes(guard)
    add_artefact_routes(app, guard, planner.catalog, HEADERS)
    add_alert_routes(guard, planner)
    if add_more:
        add_more(guard)
    add_description(guard, questions)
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
    planner: Planner, question: Question, defaults: Defaults, request: web.Request
) -> web.Response:
    lacking = (name for name in question.parameters if name not in request.query)
    pairs = [*request.query.items(), *((n, v) for n in lacking for v in defaults.get(n, ()))]
    body = await asyncio.to_thread(question.ask, planner, scope_of(request), pairs)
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
