"""`fastcol demo`."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from fastcol.errors import BadInput
from fastcol_server.app import server
from fastcol_server.app.children import Child
from fastcol_server.catalog.runs import ADMIN
from fastcol_server.catalog.scope import EVERYTHING
from fastcol_server.ingest import run_intake
from fastcol_server.ingest.pipeline import Pipeline
from fastcol_server.ingest.run_intake import Delivery
from fastcol_server.inputs.simulation import runs
from fastcol_server.inputs.simulation.fleet import hosts, partitions
from fastcol_server.inputs.simulation.history import history, scheduler_history
from fastcol_server.inputs.simulation.scheduler import GPUS_IN_HOST
from fastcol_server.store.embedded import EmbeddedStore

GPUS_MAX = 32_768


def configure(parser: argparse.ArgumentParser) -> None:
    server.configure(parser, default_data="a temporary one, removed at exit")
    parser.add_argument(
        "--gpus",
        type=int,
        default=256,
        metavar="N",
        help=f"the fleet's size, in hosts of {GPUS_IN_HOST} (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    if not 0 < args.gpus <= GPUS_MAX or args.gpus % GPUS_IN_HOST:
        raise BadInput(f"--gpus must be a multiple of {GPUS_IN_HOST} up to {GPUS_MAX}")
    now = int(time.time())

    def fill(pipeline: Pipeline, store: EmbeddedStore) -> None:
        catalog, fleet = pipeline.catalog, hosts(args.gpus)
        spans = catalog.entities.directory().spans
        if (spans or catalog.jobs.extent(EVERYTHING)) and not catalog.simulated:
            raise BadInput(f"{args.data} holds real data; give the demo a folder of its own")
        # Jobs are dealt out over the whole fleet, so those of another size would overlap them.
        if len({span.entity for span in spans if span.kind == "gpu"}) not in (0, args.gpus):
            raise BadInput(f"{args.data} holds a demo of another size; give this one a new folder")
        catalog.mark_simulated()
        print(f"Simulating 90 days of {args.gpus} GPUs; none of it is measured.", file=sys.stderr)
        for host in tqdm(fleet, unit="host", leave=False, disable=None):
            for batch in history(host, now):
                pipeline.send(batch)
        for partition in partitions(fleet):
            pipeline.send(scheduler_history(partition, now))
        told = [Delivery(ADMIN, message.encode()) for message in runs.messages(fleet, now)]
        run_intake.store(catalog.runs, told, now)
        store.seal_all()

    def agents(where: Path) -> list[Child]:
        live = ["-m", "fastcol_server.inputs.simulation.live", str(where), str(args.gpus), str(now)]
        return [Child("simulated agents", live)]

    with ExitStack() as stack:
        args.data = args.data or stack.enter_context(
            tempfile.TemporaryDirectory("", "fastcol-demo-")
        )
        return server.serve(args, agents, fill)
