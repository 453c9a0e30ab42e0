"""Makes `/api/v1/openapi.json` of the routes that the server has."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import orjson
from aiohttp import web

from fastcol import __version__
from fastcol_server.about import JSON, About, Media, Parameter, Schema, Shape, named, schema_of
from fastcol_server.api.guard import COOKIE, Guard, Need
from fastcol_server.api.openapi import alerts, fabric, jobs, runs, series
from fastcol_server.api.openapi.common import USUAL
from fastcol_server.query.answers import Question

PATH = "/api/v1/openapi.json"
DESCRIBED = series.ROUTES | jobs.ROUTES | fabric.ROUTES | runs.ROUTES | alerts.ROUTES

_PAGES = re.compile(r"|/|/account|/[\w/-]+\.(js|css|svg)")
_ERROR = named("Error", {"error": str})
_STATUSES = {
    "400": "The request is wrong, and sending it again will not help",
    "401": "A token is needed, or this one is unknown, revoked or expired",
    "403": "The caller may not do this",
    "503": "The same request may work later",
    "default": "Another error",
}
_WHO = {
    Need.NOTHING: "Open to anyone.",
    Need.SIGN_IN: "For viewers and admins.",
    Need.READ_OWN: "For viewers and admins. On a private server a user gets only what is theirs.",
    Need.READ_ALL: "For viewers and admins who see everything.",
    Need.WRITE: "For the roles ingest and admin.",
    Need.ADMIN: "For admins.",
    Need.WRITE_OWN: "For those who may write to the run.",
}


def add_description(guard: Guard, questions: Mapping[str, Question]) -> None:
    @cache  # made at the first request, when all routes are there
    def body() -> bytes:
        return orjson.dumps(describe(guard, questions))

    async def send(request: web.Request) -> web.Response:
        return web.Response(body=body(), content_type=JSON)

    guard.add("GET", PATH, Need.READ_OWN, send, about=About("This description", object))


def describe(guard: Guard, questions: Mapping[str, Question]) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    schemas: dict[str, Schema] = {}
    for method, path, need, about in guard.routes:
        if not _PAGES.fullmatch(path):
            question = questions.get(path.removeprefix("/api/v1/")) if method == "GET" else None
            about = about or (question and question.about) or DESCRIBED.get(f"{method} {path}")
            name = path.removeprefix("/api/v1") if path.startswith("/api/v1/") else f"/root{path}"
            operation = {
                "operationId": re.sub(r"\W", "_", method.lower() + name),
                "description": _WHO[need],
                **_operation(about or About("", object), question, schemas),
                **({"security": []} if need == Need.NOTHING else {}),
            }
            paths.setdefault(path, {})[method.lower()] = operation
    errors = _errors(_ERROR, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "fastcol",
            "version": __version__,
            "description": "Times in answers are epoch seconds, ranges include `from` but not "
            "`to`, and null is unknown. Later versions may add fields.",
        },
        "servers": [{"url": "../.."}],  # from this file, so it holds behind any proxy
        "security": [{"token": []}, {"session": []}] if guard.policy.auth else [],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": errors,
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "session": {"type": "apiKey", "in": "cookie", "name": COOKIE},
            },
        },
    }


def _operation(about: About, question: Question | None, schemas: dict[str, Schema]) -> Schema:
    answer, parameters = about.answer, about.parameters
    if question:
        usual = {name: USUAL.get(name, Parameter("")) for name in question.parameters}
        parameters = {**usual, **parameters}
        answer = {**answer, "simulated": bool} if isinstance(answer, dict) else answer
    responses: Schema = {"204": {"description": "Done"}}
    if answer is not None:
        responses = {"200": {"description": about.summary, "content": _content(answer, schemas)}}
    usual_errors = {status: {"$ref": f"#/components/responses/{status}"} for status in _STATUSES}
    responses |= _errors(about.errors, schemas) if about.errors else usual_errors
    operation: Schema = {
        "summary": about.summary,
        "parameters": [
            {
                "name": name,
                "in": "query",
                "description": one.text,
                "required": one.required,
                "schema": schema_of(one.shape, schemas),
            }
            for name, one in parameters.items()
        ],
        "responses": responses,
    }
    if about.body is not None:
        operation["requestBody"] = {"required": True, "content": _content(about.body, schemas)}
    return operation


def _errors(shape: Shape, schemas: dict[str, Schema]) -> Schema:
    content = _content(shape, schemas)
    return {status: {"description": text, "content": content} for status, text in _STATUSES.items()}


def _content(shape: Shape, schemas: dict[str, Schema]) -> Schema:
    forms = shape if isinstance(shape, Media) else {JSON: shape}
    return {media: {"schema": schema_of(one, schemas)} for media, one in forms.items()}
