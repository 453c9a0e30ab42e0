"""The options that the commands which read share, and the parameters that they stand for."""

import argparse
import time
from datetime import datetime, tzinfo

from fastcol.cli.options import add_format_option
from fastcol.errors import BadInput
from fastcol_server.core.cli.target import Pairs, add_target_options, as_pairs
from fastcol_server.core.util.times import parse_time

_START = "ISO 8601, epoch seconds or -90d (default: the first data)"
_END = "not included (default: the last data)"


def add_options(
    parser: argparse.ArgumentParser, where_help: str, start: str = _START, end: str = _END
) -> None:
    add_common_options(parser)
    add_period_options(parser, start, end)
    add_where_option(parser, where_help)


def add_common_options(parser: argparse.ArgumentParser, *, has_rows: bool = True) -> None:
    add_target_options(parser)
    add_zone_option(parser)
    add_format_option(parser, has_rows=has_rows)


def add_period_options(
    parser: argparse.ArgumentParser, start: str = _START, end: str = _END
) -> None:
    parser.add_argument("--from", dest="start", metavar="TIME", help=start)
    parser.add_argument("--to", dest="end", metavar="TIME", help=end)


def add_where_option(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--where", metavar="NAME=VALUE", action="append", default=[], help=text)


def add_zone_option(parser: argparse.ArgumentParser) -> None:
    text = "for times that name no zone, and for output (default: this machine's)"
    parser.add_argument("--tz", metavar="ZONE", help=text)


def period(args: argparse.Namespace, zone: tzinfo) -> dict[str, int]:
    now, ends = time.time(), (("from", args.start), ("to", args.end))
    times = {name: parse_time(text, zone, now) for name, text in ends if text}
    if len(times) == 2 and times["from"] >= times["to"]:
        raise BadInput(f"--from {args.start} must be before --to {args.end}")
    return times


def zone_name(zone: tzinfo) -> str:
    """A machine's zone may have no name that the server would know; then its offset serves."""
    name = getattr(zone, "key", None)
    return name if name and name != "local time" else datetime.now(zone).strftime("%z")


def given(args: argparse.Namespace, *names: str) -> dict[str, object]:
    """The options that are parameters of the same name."""
    return {name: getattr(args, name) for name in names}


def parameters(args: argparse.Namespace, zone: tzinfo, *names: str) -> Pairs:
    """Those that `add_options` stands for, and the options of `names`."""
    return as_pairs({"tz": zone_name(zone)} | given(args, "where", *names) | period(args, zone))
