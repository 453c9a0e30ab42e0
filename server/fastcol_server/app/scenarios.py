"""The demo's picker of faults. It sends readings, and tells the analysis nothing."""

import asyncio
import threading
from collections.abc import Callable, Sequence

from aiohttp import web

from fastcol.errors import BadInput
from fastcol.wire.frames import Body
from fastcol_server.about import About, Parameter, by_name, one_of
from fastcol_server.api.guard import Guard, Need
from fastcol_server.catalog.catalog import Catalog
from fastcol_server.catalog.scope import EVERYTHING
from fastcol_server.ingest.pipeline import Answer
from fastcol_server.inputs.simulation.cluster import shows
from fastcol_server.inputs.simulation.cluster.feed import CLUSTER
from fastcol_server.inputs.simulation.cluster.plot import SCENARIOS

APART_S = 120  # so that no counter's increase is taken from one run to the next
_OFFER = About("The faults that this demo can play, with their titles", {"scenarios": by_name(str)})
_PICK = About(
    "Simulate a job that meets a fault",
    {"job cluster": str, "start": int},
    {"name": Parameter("The scenario", one_of(SCENARIOS), required=True)},
)


def cluster_gpus(catalog: Catalog) -> int:
    """How many GPUs of the simulated training cluster a folder has."""
    directory = catalog.entities.directory()
    rows = directory.select(EVERYTHING, "gpu", {"cluster": [CLUSTER]})
    return len(set(directory.entity[rows].tolist()))


def add_scenario_routes(
    catalog: Catalog, submit_all: Callable[[Sequence[Body]], list[Answer]], guard: Guard
) -> None:
    one_at_a_time = threading.Lock()

    def play(scenario: str) -> dict[str, object]:
        """What is stored cannot change, so each run takes the time before the earliest job."""
        with one_at_a_time:
            gpus, jobs = cluster_gpus(catalog), catalog.jobs.extent(EVERYTHING)
            if not gpus or not jobs:
                raise BadInput("scenarios need the cluster of `fastcol demo --scenario healthy`")
            plot = shows.finished(gpus, scenario, jobs[0] - jobs[0] % shows.PAST_TICK_S - APART_S)
            for answer in submit_all([batch.encode() for batch in shows.past(plot)]):
                answer.raise_unless_stored()
        return {"job": plot.runs[0].id, "cluster": CLUSTER, "start": plot.runs[0].start}

    async def offer(request: web.Request) -> web.Response:
        has_cluster = await asyncio.to_thread(cluster_gpus, catalog)
        return web.json_response({"scenarios": SCENARIOS if has_cluster else {}})

    async def pick(request: web.Request) -> web.Response:
        if (name := request.query.get("name", "")) not in SCENARIOS:
            raise BadInput(f"there is no scenario '{name}'; there are {', '.join(SCENARIOS)}")
        return web.json_response(await asyncio.to_thread(play, name))

    guard.add("GET", "/api/v1/scenarios", Need.READ_OWN, offer, about=_OFFER)
    guard.add("POST", "/api/v1/scenarios", Need.WRITE, pick, about=_PICK)
