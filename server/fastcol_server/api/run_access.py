"""What a route with `Need.WRITE_OWN` asks before it writes to a run."""

from aiohttp import web

from fastcol_server.api.guard import caller_of
from fastcol_server.catalog.runs import Runs, Writer


def writer_of(request: web.Request) -> Writer:
    caller = caller_of(request)
    return Writer(caller.role, caller.user)


def require_writable(runs: Runs, request: web.Request, id: str) -> None:
    """It reads the catalog, so it belongs in a thread."""
    if not runs.may_write(writer_of(request), id):
        raise web.HTTPBadRequest(text=f"no run that you may write to has the id '{id}'")
