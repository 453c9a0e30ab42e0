"""`fastcol demo`."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack

from tqdm import tqdm

from fastcol.cli.values import Address
from fastcol.errors import BadInput
from fastcol_server.app import server
from fastcol_server.app.children import Child
from fastcol_server.ingest.pipeline import Pipeline
from fastcol_server.inputs.simulation.fleet import GPUS_IN_HOST, hosts
from fastcol_server.inputs.simulation.history import history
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
        if pipeline.catalog.entities.directory().spans and not pipeline.catalog.simulated:
            raise BadInput(f"{args.data} holds real data; give the demo a folder of its own")
        pipeline.catalog.mark_simulated()
        print(f"Simulating 90 days of {args.gpus} GPUs; none of it is measured.", file=sys.stderr)
        for host in tqdm(hosts(args.gpus), unit="host", leave=False, disable=None):
            for batch in history(host, now):
                pipeline.send(batch)
        store.seal_all()

    def agents(where: Address) -> list[Child]:
        live = ["-m", "fastcol_server.inputs.simulation.live", str(where), str(args.gpus), str(now)]
        return [Child("simulated agents", live)]

    with ExitStack() as stack:
        args.data = args.data or stack.enter_context(
            tempfile.TemporaryDirectory("", "fastcol-demo-")
        )
        return server.serve(args, agents, fill)
