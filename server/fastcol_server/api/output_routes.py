"""`/metrics` and `/api/v1/export`."""

import asyncio
from collections.abc import Iterator

from aiohttp import web

from fastcol import exposition, limits
from fastcol.errors import Unavailable
from fastcol_server.api.guard import Guard, Need, scope_of
from fastcol_server.api.streaming import stream
from fastcol_server.outputs import export, scrape
from fastcol_server.outputs.formats import format_named
from fastcol_server.query.answers import Question
from fastcol_server.query.planner import Planner
from fastcol_server.query.request import Parameters


def add_output_routes(guard: Guard, planner: Planner, vitals: Question) -> None:
    exporting = 0

    async def metrics(request: web.Request) -> web.StreamResponse:
        parameters = Parameters(request.query.items(), scrape.PARAMETERS, planner.clock())

        def pieces() -> Iterator[bytes]:
            yield from map(str.encode, scrape.page(planner, parameters))
            figures = vitals.answer(planner, scope_of(request), parameters)
            yield "".join(scrape.own_figures(figures)).encode()

        return await stream(request, pieces(), {"Content-Type": exposition.MEDIA_TYPE}, packs=True)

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

    guard.add("GET", "/metrics", Need.READ_ALL, metrics)
    guard.add("GET", "/api/v1/export", Need.READ_OWN, rows)
