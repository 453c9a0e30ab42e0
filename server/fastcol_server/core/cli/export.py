"""`fastcol export`."""

import argparse
import sys
import time
import urllib.parse
from contextlib import ExitStack
from pathlib import Path

from fastcol.client.saving import format_of, save
from fastcol.errors import BadInput
from fastcol.metrics import ENTITY_KINDS
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import SIMULATED, print_notes
from fastcol_server.core.cli.query import WHERE_HELP
from fastcol_server.core.cli.target import add_target_options, remote_of
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.export import Export
from fastcol_server.core.query.export_formats import FORMATS
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.query.specs import EXPORT
from fastcol_server.core.util.times import parse_zone


def configure(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    options.add_period_options(parser)
    options.add_where_option(parser, WHERE_HELP)
    options.add_zone_option(parser)
    add = parser.add_argument
    text = "one or more metrics, such as gpu_util,power"
    add("--metric", metavar="NAME,...", action="append", required=True, help=text)
    add("--output", type=Path, metavar="FILE", help="where to write (default: standard output)")
    add("--step", default="30s", help="such as 1s, 1h or total (default: %(default)s)")
    text = "group by these labels (default: each GPU or other entity apart)"
    add("--by", metavar="NAME,...", action="append", default=[], help=text)
    add("--kind", choices=ENTITY_KINDS, help="the kind of entity (default: gpu)")
    add("--format", choices=tuple(FORMATS), help="default: parquet for a FILE.parquet, else csv")


def run(args: argparse.Namespace) -> None:
    args.format = args.format or format_of(args.output or "")
    if args.format == "parquet" and not args.output and sys.stdout.isatty():
        raise BadInput("Parquet is not for a terminal: name a file with --output")
    pairs = options.parameters(args, parse_zone(args.tz), "metric", "by", "step", "kind", "format")
    with ExitStack() as stack:
        if args.data:
            planner = stack.enter_context(Folder(args.data, args.features).reading())
            export = Export(planner, EVERYTHING, Parameters(pairs, EXPORT.parameters, time.time()))
            pieces, simulated = FORMATS[args.format].write(export), export.simulated
        else:
            remote = remote_of(args)
            simulated = remote.request("metrics")["simulated"]
            pieces = remote.stream(f"export?{urllib.parse.urlencode(pairs)}")
        if args.output:
            save(pieces, args.output)
        else:
            sys.stdout.buffer.writelines(pieces)
    print_notes(simulated and SIMULATED)
