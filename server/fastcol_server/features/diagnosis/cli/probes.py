"""`fastcol probes`."""

import argparse

from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import SIMULATED, print_json, print_notes, print_records
from fastcol_server.core.cli.target import as_pairs, ask_once
from fastcol_server.core.util.times import parse_zone

_COLUMNS = (
    *("host", "time", "test", "ranks", "hosts", "bytes"),
    *("busbw", "baseline", "peers", "ratio", "verdict"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hosts", nargs="*", metavar="HOST", help="list only these")
    options.add_common_options(parser)
    options.add_period_options(parser, "ISO 8601, epoch seconds or -90d", "not included")


def run(args: argparse.Namespace) -> None:
    zone = parse_zone(args.tz)
    answer = ask_once(args, "probes", as_pairs({**options.period(args, zone), "host": args.hosts}))
    if args.format == "json":
        print_json(answer)
    else:
        print_records(args.format, _COLUMNS, answer["probes"], zone)
    print_notes(
        answer["simulated"] and SIMULATED,
        not answer["probes"] and "No result matches. 'fastcol import' reads nccl-tests' output.",
        answer["truncated"] and "The oldest results were left out; --to reaches them.",
    )
