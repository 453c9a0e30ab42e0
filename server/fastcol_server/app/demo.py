"""`fastcol demo`."""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from fastcol.errors import BadInput
from fastcol.wire.records import Batch
from fastcol_server.app import server
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.storage.interface import Store
from fastcol_server.core.util.children import Child, worker
from fastcol_server.demo import runs
from fastcol_server.demo.api import cluster_gpus
from fastcol_server.demo.cluster import presets
from fastcol_server.demo.cluster.live import send_cluster
from fastcol_server.demo.cluster.scenario import SCENARIOS
from fastcol_server.demo.fabric import fabric_history, send_fabric
from fastcol_server.demo.fleet import hosts, partitions
from fastcol_server.demo.history import first_second, history, scheduler_history
from fastcol_server.demo.live import send_fleet
from fastcol_server.demo.scheduler import GPUS_IN_HOST
from fastcol_server.features.jobs.tables.jobs import Jobs
from fastcol_server.features.runs import messages
from fastcol_server.features.runs.messages import Delivery
from fastcol_server.features.runs.tables.runs import ADMIN, Runs

GPUS_MAX = 32_768
FLEET_GPUS, CLUSTER_GPUS = 256, 4096


def configure(parser: argparse.ArgumentParser) -> None:
    server.configure(parser, default_data="a temporary one, removed at exit")
    parser.set_defaults(is_demo=True)
    sizes = f"{FLEET_GPUS}, or {CLUSTER_GPUS} with --scenario"
    text = f"the fleet's size, in hosts of {GPUS_IN_HOST} (default: {sizes})"
    parser.add_argument("--gpus", type=int, metavar="N", help=text)
    text = "run a training cluster and its fabric with this fault; the dashboard offers the others"
    parser.add_argument("--scenario", choices=list(SCENARIOS), help=text)


def run(args: argparse.Namespace) -> int:
    least, usual = (presets.GPUS_MIN, CLUSTER_GPUS) if args.scenario else (GPUS_IN_HOST, FLEET_GPUS)
    gpus = usual if args.gpus is None else args.gpus
    if not least <= gpus <= GPUS_MAX or gpus % GPUS_IN_HOST:
        raise BadInput(f"--gpus must be a multiple of {GPUS_IN_HOST} from {least} to {GPUS_MAX}")
    now = int(time.time())
    now -= now % presets.PAST_TICK_S if args.scenario else 0

    def fill(pipeline: Pipeline, store: Store) -> None:
        catalog = pipeline.catalog
        spans = catalog.entities.label_index().spans
        if (spans or catalog[Jobs].extent(EVERYTHING)) and not catalog.simulated:
            raise BadInput(f"{args.data} holds real data; give the demo a folder of its own")
        # Jobs are dealt out over the whole fleet, so those of another demo would overlap them.
        if spans and (args.scenario or cluster_gpus(catalog)):
            raise BadInput(f"{args.data} holds another demo; give this one a new folder")
        if len({span.entity for span in spans if span.kind == "gpu"}) not in (0, gpus):
            raise BadInput(f"{args.data} holds a demo of another size; give this one a new folder")
        catalog.mark_simulated()
        if args.scenario:
            _fill_cluster(pipeline, gpus, args.scenario, now)
        else:
            _fill_fleet(pipeline, gpus, now)
        store.seal_all()

    def agents(where: Path) -> list[Child]:
        if args.scenario:
            return [worker("simulated cluster", send_cluster, str(where), gpus, args.scenario, now)]
        return [
            worker("simulated agents", send_fleet, str(where), gpus, now),
            worker("simulated fabric", send_fabric, str(where), gpus, now),
        ]

    with ExitStack() as stack:
        args.data = args.data or stack.enter_context(
            tempfile.TemporaryDirectory("", "fastcol-demo-")
        )
        return server.serve(args, agents, fill)


def _fill_fleet(pipeline: Pipeline, gpus: int, now: int) -> None:
    print(f"Simulating 90 days of {gpus} GPUs; none of it is measured.", file=sys.stderr)
    fleet = hosts(gpus)
    for host in tqdm(fleet, unit="host", leave=False, disable=None):
        for batch in history(host, now):
            pipeline.send(batch)
    for partition in partitions(fleet):
        pipeline.send(scheduler_history(partition, now))
    told = [Delivery(ADMIN, message.encode()) for message in runs.messages(fleet, now)]
    messages.store(pipeline.catalog[Runs], told, now)
    _send_all(pipeline, fabric_history(gpus, first_second(now), now))


def _fill_cluster(pipeline: Pipeline, gpus: int, scenario: str, now: int) -> None:
    setup = presets.running(gpus, scenario, now)
    print(
        f"Simulating a cluster of {gpus} GPUs; none of it is measured. "
        f"Once it is up, try: fastcol why {setup.runs[0].id}",
        file=sys.stderr,
    )
    _send_all(pipeline, presets.past(setup))


def _send_all(pipeline: Pipeline, batches: Iterable[Batch]) -> None:
    for answer in pipeline.submit([batch.encode() for batch in batches]):
        answer.raise_unless_stored()
