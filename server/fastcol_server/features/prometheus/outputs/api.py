"""`/metrics`."""

from collections.abc import Iterator

from aiohttp import web

from fastcol import exposition
from fastcol_server.core.http.api import Api
from fastcol_server.core.http.auth import Permission, scope_of
from fastcol_server.core.http.streaming import stream
from fastcol_server.core.query.request import Parameters
from fastcol_server.features.prometheus import specs
from fastcol_server.features.prometheus.outputs import scrape


def add_routes(api: Api) -> None:
    async def metrics(request: web.Request) -> web.StreamResponse:
        known = [*specs.METRICS.parameters]
        parameters = Parameters(request.query.items(), known, api.planner.clock())

        def pieces() -> Iterator[bytes]:
            yield from map(str.encode, scrape.page(api.planner, parameters))
            figures = api.server_stats.answer(api.planner, scope_of(request), parameters)
            yield "".join(scrape.own_figures(figures)).encode()

        return await stream(request, pieces(), {"Content-Type": exposition.MEDIA_TYPE}, packs=True)

    api.add("GET", "/metrics", Permission.READ_ALL, metrics, specs.METRICS)
