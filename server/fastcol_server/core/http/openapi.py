"""Makes `/api/v1/openapi.json` of the routes that the server has."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import orjson
from aiohttp import web

from fastcol import __version__
from fastcol_server.core.http import specs
from fastcol_server.core.http.auth import COOKIE, AuthMiddleware, Permission
from fastcol_server.core.http.common_specs import USUAL
from fastcol_server.core.query.endpoints import Endpoint
from fastcol_server.core.util.feature import Features
from fastcol_server.core.util.schema import (
    JSON,
    EndpointSpec,
    Media,
    Parameter,
    Schema,
    Shape,
    named,
    schema_of,
)

PATH = "/api/v1/openapi.json"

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
    Permission.NOTHING: "Open to anyone.",
    Permission.SIGN_IN: "For viewers and admins.",
    Permission.READ_OWN: "For viewers and admins. On a private server a user gets only what is "
    "theirs.",
    Permission.READ_ALL: "For viewers and admins who see everything.",
    Permission.WRITE: "For the roles ingest and admin.",
    Permission.ADMIN: "For admins.",
    Permission.WRITE_OWN: "For those who may write to the run.",
}


def all_specs(features: Features) -> dict[str, EndpointSpec]:
    parts = specs.ROUTES, *features.load("specs")
    return {route: spec for part in parts for route, spec in part.items()}


def add_description(
    guard: AuthMiddleware, questions: Mapping[str, Endpoint], features: Features
) -> None:
    @cache  # made at the first request, when all routes are there
    def body() -> bytes:
        return orjson.dumps(describe(guard, questions, features))

    async def send(request: web.Request) -> web.Response:
        return web.Response(body=body(), content_type=JSON)

    guard.add(
        "GET", PATH, Permission.READ_OWN, send, about=EndpointSpec("This description", object)
    )


def describe(
    guard: AuthMiddleware, questions: Mapping[str, Endpoint], features: Features
) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    schemas: dict[str, Schema] = {}
    described = all_specs(features)
    for method, path, need, about in guard.routes:
        if not _PAGES.fullmatch(path):
            question = questions.get(path.removeprefix("/api/v1/")) if method == "GET" else None
            about = about or (question and question.about) or described.get(f"{method} {path}")
            name = path.removeprefix("/api/v1") if path.startswith("/api/v1/") else f"/root{path}"
            operation = {
                "operationId": re.sub(r"\W", "_", method.lower() + name),
                "description": _WHO[need],
                **_operation(about or EndpointSpec("", object), question, schemas),
                **({"security": []} if need == Permission.NOTHING else {}),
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


def _operation(
    about: EndpointSpec, question: Endpoint | None, schemas: dict[str, Schema]
) -> Schema:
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
