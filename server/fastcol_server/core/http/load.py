"""Bounds how many requests are in hand, and how long each may take."""

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from fastcol import limits
from fastcol.errors import Unavailable
from fastcol_server.core.util import deadline


def limit_load() -> Middleware:
    in_hand = 0

    @web.middleware
    async def limited(request: web.Request, handler: Handler) -> web.StreamResponse:
        nonlocal in_hand
        if in_hand >= limits.QUERIES_AT_ONCE:
            raise Unavailable(f"the server is at its limit of {in_hand} requests at once")
        in_hand += 1
        try:
            with deadline.within(limits.QUERY_S):
                return await handler(request)
        finally:
            in_hand -= 1

    return limited
