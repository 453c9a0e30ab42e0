"""The demo's picker of faults. It sends readings, and tells the analysis nothing."""

import asyncio
import threading

from aiohttp import web

from fastcol.errors import BadInput
from fastcol_server.core.http.api import Api
from fastcol_server.core.http.auth import Permission
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.util.schema import EndpointSpec, Parameter, by_name, one_of
from fastcol_server.demo.cluster import presets
from fastcol_server.demo.cluster.feed import CLUSTER
from fastcol_server.demo.cluster.scenario import SCENARIOS
from fastcol_server.features.jobs.tables.jobs import Jobs

APART_S = 120  # so that no counter's increase is taken from one run to the next
_OFFER = EndpointSpec(
    "The faults that this demo can play, with their titles", {"scenarios": by_name(str)}
)
_PICK = EndpointSpec(
    "Simulate a job that meets a fault",
    {"job cluster": str, "start": int},
    {"name": Parameter("The scenario", one_of(SCENARIOS), required=True)},
)


def cluster_gpus(catalog: Catalog) -> int:
    """How many GPUs of the simulated training cluster a folder has."""
    directory = catalog.entities.label_index()
    rows = directory.select(EVERYTHING, "gpu", {"cluster": [CLUSTER]})
    return len(set(directory.entity[rows].tolist()))


def add_routes(api: Api) -> None:
    if not (catalog := api.planner.catalog).simulated:
        return
    one_at_a_time = threading.Lock()

    def play(scenario: str) -> dict[str, object]:
        """What is stored cannot change, so each run takes the time before the earliest job."""
        with one_at_a_time:
            gpus, jobs = cluster_gpus(catalog), catalog[Jobs].extent(EVERYTHING)
            if not gpus or not jobs:
                raise BadInput("scenarios need the cluster of `fastcol demo --scenario healthy`")
            setup = presets.finished(
                gpus, scenario, jobs[0] - jobs[0] % presets.PAST_TICK_S - APART_S
            )
            for answer in api.send([batch.encode() for batch in presets.past(setup)], None):
                answer.raise_unless_stored()
        return {"job": setup.runs[0].id, "cluster": CLUSTER, "start": setup.runs[0].start}

    async def offer(request: web.Request) -> web.Response:
        has_cluster = await asyncio.to_thread(cluster_gpus, catalog)
        return web.json_response({"scenarios": SCENARIOS if has_cluster else {}})

    async def pick(request: web.Request) -> web.Response:
        if (name := request.query.get("name", "")) not in SCENARIOS:
            raise BadInput(f"there is no scenario '{name}'; there are {', '.join(SCENARIOS)}")
        return web.json_response(await asyncio.to_thread(play, name))

    api.add("GET", "/api/v1/scenarios", Permission.READ_OWN, offer, _OFFER)
    api.add("POST", "/api/v1/scenarios", Permission.WRITE, pick, _PICK)
