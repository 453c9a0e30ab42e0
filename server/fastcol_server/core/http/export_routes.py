"""`/api/v1/export`."""

import asyncio

from aiohttp import web

from fastcol import limits
from fastcol.errors import Unavailable
from fastcol_server.core.http.auth import AuthMiddleware, Permission, scope_of
from fastcol_server.core.http.streaming import stream
from fastcol_server.core.query import export
from fastcol_server.core.query.export_formats import format_named
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters


def add_export_route(guard: AuthMiddleware, planner: Planner) -> None:
    exporting = 0

    async def rows(request: web.Request) -> web.StreamResponse:
        nonlocal exporting
        parameters = Parameters(request.query.items(), export.PARAMETERS, planner.clock())
        form = format_named(parameters.one("format"))
        if exporting >= limits.EXPORTS_AT_ONCE:
            raise Unavailable(f"the server is at its limit of {exporting} exports at once")
        exporting += 1
        try:
            asked = await asyncio.to_thread(export.Export, planner, scope_of(request), parameters)
            name = f"fastcol{'-simulated' * asked.simulated}.{form.suffix}"
            headers = {
                "Content-Type": form.media_type,
                "Content-Disposition": f'attachment; filename="{name}"',
            }
            return await stream(request, form.write(asked), headers, packs=form.suffix == "csv")
        finally:
            exporting -= 1

    guard.add("GET", "/api/v1/export", Permission.READ_OWN, rows)
