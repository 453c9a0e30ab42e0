"""`/api/v1/tokens`: an admin manages all tokens, and a user their own."""

import asyncio
import time
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from fastcol.errors import BadInput
from fastcol_server.core.auth.tokens import ROLES, Token, Tokens
from fastcol_server.core.http.api import Api
from fastcol_server.core.http.auth import Caller, Permission, caller_of
from fastcol_server.core.http.bodies import read_json
from fastcol_server.core.query.endpoints import Json
from fastcol_server.core.util.fields import convert
from fastcol_server.core.util.schema import EndpointSpec, Parameter, fields_of

OWN_TOKEN_S = 30 * 86_400
OWN_TOKENS = 20
LIFETIME_MAX_S = 100 * 366 * 86_400


class NewToken(Struct, forbid_unknown_fields=True):
    # `Tokens.create` checks the role, and lists the choices.
    role: Annotated[str, Meta(extra_json_schema={"enum": list(ROLES)})] = "viewer"
    name: str | None = None
    user: str | None = None
    all_jobs: bool = False
    hosts: list[str] | None = None
    lifetime_s: int | None = None


class TokenChange(Struct, forbid_unknown_fields=True):
    suspended: bool


_TOKEN = fields_of(Token, "groups", "parent")
_ID = {"id": Parameter("The token's id", required=True)}
_SPECS = {
    "GET": EndpointSpec("All tokens, or a user's own", {"tokens": [_TOKEN]}),
    "POST": EndpointSpec("Make a token; for admins only", {**_TOKEN, "token": str}, body=NewToken),
    "PATCH": EndpointSpec(
        "Confirm a token after a restore, or suspend one; for admins only",
        {"id": str, "suspended": bool},
        _ID,
        TokenChange,
    ),
    "DELETE": EndpointSpec("Revoke a token", {"revoked": str}, _ID),
}


def _described(token: Token) -> Json:
    return {name: getattr(token, name) for name in _TOKEN}


def _visible(tokens: Tokens, caller: Caller) -> list[Token]:
    if caller.role == "admin":
        return tokens.find(int(time.time()))
    return tokens.find(int(time.time()), caller.user) if caller.user else []


def list_tokens(tokens: Tokens, caller: Caller) -> Json:
    return {"tokens": list(map(_described, _visible(tokens, caller)))}


def _create_token(tokens: Tokens, caller: Caller, body: Any) -> Json:
    if caller.role != "admin":
        raise web.HTTPForbidden(text="only an admin makes tokens here; see the account page")
    fields = asdict(convert(body, NewToken))
    now, lifetime_s = int(time.time()), fields.pop("lifetime_s")
    if lifetime_s is not None and not 0 < lifetime_s < LIFETIME_MAX_S:
        raise BadInput("a token's lifetime is from one second to a hundred years")
    token, secret = tokens.create(Token(**fields, expires=lifetime_s and now + lifetime_s), now)
    return {**_described(token), "token": secret}


def create_own_token(tokens: Tokens, caller: Caller) -> str:
    """Only the single sign-on vouches for this: a token that made tokens would never expire."""
    if caller.token or not caller.user:
        raise web.HTTPForbidden(text="making your own token needs the single sign-on")
    now = int(time.time())
    if len(tokens.find(now, caller.user)) >= OWN_TOKENS:
        raise BadInput(f"a user may have {OWN_TOKENS} tokens; revoke one first")
    own = Token(user=caller.user, groups=list(caller.groups), expires=now + OWN_TOKEN_S)
    return tokens.create(own._replace(name="made on the account page"), now)[1]


def _require_known(tokens: Tokens, caller: Caller, id: str) -> None:
    if id not in {token.id for token in _visible(tokens, caller)}:
        raise BadInput("no token has that id")  # not repeated, since it may be a whole token


def revoke_token(tokens: Tokens, caller: Caller, id: str) -> Json:
    _require_known(tokens, caller, id)
    tokens.revoke(id)
    return {"revoked": id}


def _change_token(tokens: Tokens, caller: Caller, id: str, body: Any) -> Json:
    if caller.role != "admin":
        raise web.HTTPForbidden(text="only an admin suspends or confirms a token")
    suspended = convert(body, TokenChange).suspended
    _require_known(tokens, caller, id)
    (tokens.suspend if suspended else tokens.confirm)(id)
    return {"id": id, "suspended": suspended}


def manage_tokens(tokens: Tokens, caller: Caller, method: str, id: str, body: Any) -> Json:
    """Answers a request to the route. `fastcol token --data` calls it too."""
    if method == "POST":
        return _create_token(tokens, caller, body)
    if method == "PATCH":
        return _change_token(tokens, caller, id, body)
    return revoke_token(tokens, caller, id) if method == "DELETE" else list_tokens(tokens, caller)


def add_token_routes(api: Api) -> None:
    async def handle(request: web.Request) -> web.Response:
        # Otherwise anyone could make a token now, and use it once the server asks for one.
        if not api.auth.policy.auth:
            raise web.HTTPForbidden(text="this port asks for no token; use --data")
        body = await read_json(request) if request.method in ("POST", "PATCH") else None
        given = api.auth.tokens, caller_of(request), request.method, request.query.get("id", "")
        return web.json_response(await asyncio.to_thread(manage_tokens, *given, body))

    for method, spec in _SPECS.items():
        api.add(method, "/api/v1/tokens", Permission.SIGN_IN, handle, spec)
