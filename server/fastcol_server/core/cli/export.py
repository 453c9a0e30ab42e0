"""`fastcol export`."""

import argparse
import sys
import time
import urllib.parse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastcol.client.saving import format_of, save
from fastcol.errors import BadInput
from fastcol.metrics import ENTITY_KINDS
from fastcol_server.core.cli import options
from fastcol_server.core.cli.target import Pairs, add_target_options, remote_of
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.export import PARAMETERS, Export
from fastcol_server.core.query.export_formats import FORMATS
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.util.times import parse_zone


def configure(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    add = parser.add_argument
    text = "one or more metrics, such as gpu_util,power"
    add("--metric", metavar="NAME,...", action="append", required=True, help=text)
    add("--output", type=Path, metavar="FILE", help="where to write (default: standard output)")
    text = "ISO 8601, epoch seconds or -90d (default: the first data)"
    add("--from", dest="start", metavar="TIME", help=text)
    add("--to", dest="end", metavar="TIME", help="not included (default: the last data)")
    add("--step", default="30s", help="such as 1s, 1h or total (default: %(default)s)")
    text = "group by these labels (default: each GPU or other entity apart)"
    add("--by", metavar="NAME,...", action="append", default=[], help=text)
    text = "keep only what has this label, such as host=node01 or job=4711"
    add("--where", metavar="NAME=VALUE", action="append", default=[], help=text)
    add("--kind", choices=ENTITY_KINDS, help="the kind of entity (default: gpu)")
    options.add_zone_option(parser)
    add("--format", choices=tuple(FORMATS), help="default: parquet for a FILE.parquet, else csv")


def run(args: argparse.Namespace) -> int:
    form = args.format or format_of(args.output or "")
    if form == "parquet" and not args.output and sys.stdout.isatty():
        raise BadInput("Parquet is not for a terminal: name a file with --output")
    pairs = [
        *options.parameters(args, parse_zone(args.tz)),
        *((name, value) for name in ("metric", "by") for value in vars(args)[name]),
        *(("step", args.step), ("kind", args.kind or ""), ("format", form)),
    ]
    with _exporting(args, pairs, form) as (pieces, simulated):
        if args.output:
            save(pieces, args.output)
        else:
            sys.stdout.buffer.writelines(pieces)
    notes = options.Notes()
    notes.add_if(simulated, options.SIMULATED)
    notes.print()
    return 0


@contextmanager
def _exporting(
    args: argparse.Namespace, pairs: Pairs, form: str
) -> Iterator[tuple[Iterator[bytes], bool]]:
    """The file's bytes, and whether they are simulated."""
    if args.data:
        with Folder(args.data, args.features).reading() as planner:
            export = Export(planner, EVERYTHING, Parameters(pairs, PARAMETERS, time.time()))
            yield FORMATS[form].write(export), export.simulated
    else:
        remote = remote_of(args)
        simulated = remote.request("metrics")["simulated"]
        yield remote.stream(f"export?{urllib.parse.urlencode(pairs)}"), simulated
