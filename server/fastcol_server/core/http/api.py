"""What a feature gets to add its routes with."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from aiohttp import web

from fastcol.wire.frames import Body
from fastcol_server.core.http.auth import AuthMiddleware
from fastcol_server.core.ingest.pipeline import Answer
from fastcol_server.core.query.endpoints import Endpoint
from fastcol_server.core.query.planner import Planner

Send = Callable[[Sequence[Body], Sequence[str] | None], list[Answer]]  # with the token's hosts

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class Api(NamedTuple):
    app: web.Application
    auth: AuthMiddleware
    planner: Planner
    send: Send
    server_stats: Endpoint

    def store(self, body: Body, hosts: Sequence[str] | None) -> dict[str, int | str]:
        """Gives the counts of what the batch lost, or raises."""
        [answer] = self.send([body], hosts)
        answer.raise_unless_stored()
        return {"rejected": 0, "skipped": 0, **(answer.details or {})}
