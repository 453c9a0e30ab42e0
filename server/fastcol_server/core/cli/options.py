"""What the commands that read have in common."""

import argparse
import sys
import time
from datetime import datetime, tzinfo

from fastcol.cli.options import add_format_option
from fastcol.errors import BadInput
from fastcol.terminal import printable
from fastcol_server.core.cli.target import add_target_options
from fastcol_server.core.util.times import parse_time

SIMULATED = "This data is simulated."


def add_options(parser: argparse.ArgumentParser, where_help: str) -> None:
    add_target_options(parser)
    add = parser.add_argument
    text = "ISO 8601, epoch seconds or -90d (default: the first data)"
    add("--from", dest="start", metavar="TIME", help=text)
    add("--to", dest="end", metavar="TIME", help="not included (default: the last data)")
    add("--where", metavar="NAME=VALUE", action="append", default=[], help=where_help)
    add_zone_option(parser)
    add_format_option(parser)


def add_zone_option(parser: argparse.ArgumentParser) -> None:
    text = "for times that name no zone, and for output (default: this machine's)"
    parser.add_argument("--tz", metavar="ZONE", help=text)


def period(args: argparse.Namespace, zone: tzinfo) -> dict[str, int]:
    now, ends = time.time(), (("from", args.start), ("to", args.end))
    given = {name: parse_time(text, zone, now) for name, text in ends if text}
    if len(given) == 2 and given["from"] >= given["to"]:
        raise BadInput(f"--from {args.start} must be before --to {args.end}")
    return given


def zone_name(zone: tzinfo) -> str:
    """A machine's zone may have no name that the server would know; then its offset serves."""
    name = getattr(zone, "key", None)
    return name if name and name != "local time" else datetime.now(zone).strftime("%z")


def filters(args: argparse.Namespace, zone: tzinfo) -> list[tuple[str, str]]:
    return [("tz", zone_name(zone)), *(("where", condition) for condition in args.where)]


def parameters(args: argparse.Namespace, zone: tzinfo) -> list[tuple[str, str]]:
    return [*filters(args, zone), *((k, str(v)) for k, v in period(args, zone).items())]


class Notes(list[str]):
    """Remarks for after the output. They go to stderr, so that a CSV stays a CSV."""

    def add_if(self, condition: object, note: str) -> None:
        if condition and note not in self:
            self.append(note)

    def print(self) -> None:
        sys.stdout.flush()
        for note in self:
            print(printable(note), file=sys.stderr)
