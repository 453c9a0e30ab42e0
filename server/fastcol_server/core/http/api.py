"""What a feature gets to add its routes with."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web

from fastcol.errors import Unavailable
from fastcol.wire.frames import Body
from fastcol_server.core.http.auth import PERMISSIONS, AuthMiddleware, Handler, Permission
from fastcol_server.core.ingest.pipeline import Answer
from fastcol_server.core.query.endpoints import Endpoint
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.util.schema import EndpointSpec

Send = Callable[[Sequence[Body], Sequence[str] | None], list[Answer]]  # with the token's hosts

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


@dataclass
class Api:
    app: web.Application
    auth: AuthMiddleware
    planner: Planner
    send: Send
    server_stats: Endpoint
    described: list[tuple[str, str, Permission, EndpointSpec]] = field(default_factory=list)

    def add(
        self,
        method: str,
        path: str,
        permission: Permission,
        handler: Handler,
        spec: EndpointSpec | None,
        root: bool = False,
    ) -> None:
        """Only a page has no `spec`. `root` serves the route outside the prefix as well."""
        if spec:
            self.described.append((method, path, permission, spec))
        for full in {self.auth.policy.prefix + path, *([path] if root else [])}:
            for one in ("GET", "HEAD") if method == "GET" else (method,):
                self.app[PERMISSIONS][self.app.router.add_route(one, full, handler)] = permission

    def store(self, body: Body, hosts: Sequence[str] | None) -> dict[str, int | str]:
        """Gives the counts of what the batch lost, or raises."""
        [answer] = self.send([body], hosts)
        answer.raise_unless_stored()
        return {"rejected": 0, "skipped": 0, **(answer.details or {})}


class InFlight:
    """Counts the requests of one kind that are being served."""

    def __init__(self, what: str) -> None:
        self._what, self._count = what, 0

    @contextmanager
    def admit(self, limit: int) -> Iterator[None]:
        if self._count >= limit:
            raise Unavailable(f"the server is at its limit of {self._count} {self._what} at once")
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1
