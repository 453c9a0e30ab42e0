"""`fastcol probes`."""

import argparse

from fastcol.cli.options import add_format_option
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import print_csv, print_json, print_table
from fastcol_server.core.cli.target import add_target_options, open_source
from fastcol_server.core.util.times import format_time, parse_zone

_COLUMNS = (
    *("host", "time", "test", "ranks", "hosts", "bytes"),
    *("busbw", "baseline", "peers", "ratio", "verdict"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    add = parser.add_argument
    add("hosts", nargs="*", metavar="HOST", help="list only these")
    add("--from", dest="start", metavar="TIME", help="ISO 8601, epoch seconds or -90d")
    add("--to", dest="end", metavar="TIME", help="not included")
    options.add_zone_option(parser)
    add_format_option(parser)


def run(args: argparse.Namespace) -> int:
    zone, notes = parse_zone(args.tz), options.Notes()
    pairs = [(name, str(time)) for name, time in options.period(args, zone).items()]
    with open_source(args) as ask:
        answer = ask("probes", [*pairs, *(("host", host) for host in args.hosts)])
    if args.format == "json":
        print_json(answer)
    else:
        dated = (row | {"time": format_time(row["time"], zone)} for row in answer["probes"])
        show = print_csv if args.format == "csv" else print_table
        show(_COLUMNS, ([row[name] for name in _COLUMNS] for row in dated))
    notes.add_if(answer["simulated"], options.SIMULATED)
    notes.add_if(
        not answer["probes"], "No result matches. 'fastcol import' reads nccl-tests' output."
    )
    notes.add_if(answer["truncated"], "The oldest results were left out; --to reaches them.")
    notes.print()
    return 0
