"""`/api/v1/tokens`: an admin manages all tokens, and a user their own."""

import asyncio
import time
from typing import Any

from aiohttp import web

from fastcol.errors import BadInput
from fastcol_server.core.auth.tokens import Token, Tokens
from fastcol_server.core.http.auth import AuthMiddleware, Caller, Permission, caller_of
from fastcol_server.core.http.bodies import read_json
from fastcol_server.core.query.endpoints import Json

OWN_TOKEN_S = 30 * 86_400
OWN_TOKENS = 20
LIFETIME_MAX_S = 100 * 366 * 86_400
_KEYS = ("role", "name", "user", "all_jobs", "hosts", "lifetime_s")


def _described(token: Token) -> Json:
    return {k: v for k, v in token._asdict().items() if k not in ("groups", "parent")}


def _visible(tokens: Tokens, caller: Caller) -> list[Token]:
    if caller.role == "admin":
        return tokens.find(int(time.time()))
    return tokens.find(int(time.time()), caller.user) if caller.user else []


def list_tokens(tokens: Tokens, caller: Caller) -> Json:
    return {"tokens": list(map(_described, _visible(tokens, caller)))}


def create_token(tokens: Tokens, caller: Caller, asked: Any) -> Json:
    if caller.role != "admin":
        raise web.HTTPForbidden(text="only an admin makes tokens here; see the account page")
    if type(asked) is not dict or not asked.keys() <= {*_KEYS}:
        raise BadInput(f"the body must be an object with some of {', '.join(_KEYS)}")
    now, lifetime_s = int(time.time()), asked.pop("lifetime_s", None)
    if lifetime_s is not None and not (type(lifetime_s) is int and 0 < lifetime_s < LIFETIME_MAX_S):
        raise BadInput("a token's lifetime is from one second to a hundred years")
    token, secret = tokens.create(Token(**asked, expires=lifetime_s and now + lifetime_s), now)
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


def change_token(tokens: Tokens, caller: Caller, id: str, asked: Any) -> Json:
    if caller.role != "admin":
        raise web.HTTPForbidden(text="only an admin suspends or confirms a token")
    if type(asked) is not dict or [*asked] != ["suspended"] or type(asked["suspended"]) is not bool:
        raise BadInput("the body must be an object with 'suspended', true or false")
    _require_known(tokens, caller, id)
    (tokens.suspend if asked["suspended"] else tokens.confirm)(id)
    return {"id": id, **asked}


def add_token_routes(guard: AuthMiddleware) -> None:
    async def handle(request: web.Request) -> web.Response:
        # Otherwise anyone could lay a token by for the day that the server is closed.
        if not guard.policy.auth:
            raise web.HTTPForbidden(text="this port asks for no token; use --data")
        given, id = (guard.tokens, caller_of(request)), request.query.get("id", "")
        if request.method == "DELETE":
            answer = await asyncio.to_thread(revoke_token, *given, id)
        elif request.method == "POST":
            answer = await asyncio.to_thread(create_token, *given, await read_json(request))
        elif request.method == "PATCH":
            answer = await asyncio.to_thread(change_token, *given, id, await read_json(request))
        else:
            answer = await asyncio.to_thread(list_tokens, *given)
        return web.json_response(answer)

    for method in ("GET", "POST", "PATCH", "DELETE"):
        guard.add(method, "/api/v1/tokens", Permission.SIGN_IN, handle)
