"""Makes `/api/v1/openapi.json` of the routes that the server has."""

import re
from functools import cache

import orjson
from aiohttp import web

from fastcol import __version__
from fastcol_server.core.http.api import Api
from fastcol_server.core.http.auth import COOKIE, Permission
from fastcol_server.core.util.schema import (
    JSON,
    EndpointSpec,
    Media,
    Schema,
    Shape,
    named,
    schema_of,
)

_SPEC = EndpointSpec("This description", object)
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


def add_description(api: Api) -> None:
    body = cache(lambda: orjson.dumps(_describe(api)))  # at the first request, with all routes

    async def send(request: web.Request) -> web.Response:
        return web.Response(body=body(), content_type=JSON)

    api.add("GET", "/api/v1/openapi.json", Permission.READ_OWN, send, _SPEC)


def _describe(api: Api) -> Schema:
    paths: dict[str, Schema] = {}
    schemas: dict[str, Schema] = {}
    for method, path, permission, spec in api.described:
        name = path.removeprefix("/api/v1") if path.startswith("/api/v1/") else f"/root{path}"
        paths.setdefault(path, {})[method.lower()] = {
            "operationId": re.sub(r"\W", "_", method.lower() + name),
            "description": _WHO[permission],
            **_operation(spec, schemas),
            **({"security": []} if permission == Permission.NOTHING else {}),
        }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "fastcol",
            "version": __version__,
            "description": "Times in answers are epoch seconds, ranges include `from` but not "
            "`to`, and null is unknown. Later versions may add fields.",
        },
        "servers": [{"url": "../.."}],  # from this file, so it holds behind any proxy
        "security": [{"token": []}, {"session": []}] if api.auth.policy.auth else [],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": _errors(_ERROR, schemas),
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "session": {"type": "apiKey", "in": "cookie", "name": COOKIE},
            },
        },
    }


def _operation(spec: EndpointSpec, schemas: dict[str, Schema]) -> Schema:
    responses: Schema = {"204": {"description": "Done"}}
    if spec.answer is not None:
        content = _content(spec.answer, schemas)
        responses = {"200": {"description": spec.summary, "content": content}}
    usual_errors = {status: {"$ref": f"#/components/responses/{status}"} for status in _STATUSES}
    responses |= _errors(spec.errors, schemas) if spec.errors else usual_errors
    operation: Schema = {
        "summary": spec.summary,
        "parameters": [
            {
                "name": name,
                "in": "query",
                "description": one.text,
                "required": one.required,
                "schema": schema_of(one.shape, schemas),
            }
            for name, one in spec.parameters.items()
        ],
        "responses": responses,
    }
    if spec.body is not None:
        operation["requestBody"] = {"required": True, "content": _content(spec.body, schemas)}
    return operation


def _errors(shape: Shape, schemas: dict[str, Schema]) -> Schema:
    content = _content(shape, schemas)
    return {status: {"description": text, "content": content} for status, text in _STATUSES.items()}


def _content(shape: Shape, schemas: dict[str, Schema]) -> Schema:
    forms = shape if isinstance(shape, Media) else {JSON: shape}
    return {media: {"schema": schema_of(one, schemas)} for media, one in forms.items()}
