"""`fastcol query`."""

import argparse
import sys
import time
from collections.abc import Iterator
from datetime import datetime, tzinfo
from itertools import chain
from typing import Any

import orjson

from fastcol import limits
from fastcol.metrics import BY_NAME, ENTITY_KINDS, Kind
from fastcol_server.app.access import Ask, add_target_options, open_source
from fastcol_server.app.output import Cell, print_csv, print_table
from fastcol_server.query.buckets import DAY_S
from fastcol_server.times import format_time, parse_duration, parse_time, parse_zone

POINTS = 60
PAGE_POINTS = limits.QUERY_POINTS // 8


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_target_options(parser)
    add(
        "--metric",
        metavar="NAME",
        nargs="+",
        action="extend",
        required=True,
        help=", ".join(BY_NAME),
    )
    add(
        "--from",
        dest="start",
        metavar="TIME",
        help="ISO 8601, epoch seconds or -90d (default: the first data)",
    )
    add("--to", dest="end", metavar="TIME", help="not included (default: the last data)")
    add(
        "--step", default="auto", help=f"such as 1s or 5m, or total (default: about {POINTS} steps)"
    )
    add("--by", metavar="LABEL,...", action="append", default=[], help="group by these labels")
    add("--where", metavar="LABEL=VALUE", action="append", default=[], help="keep only these")
    add("--kind", choices=ENTITY_KINDS, help="the kind of entity (default: gpu)")
    add(
        "--tz",
        metavar="ZONE",
        help="for times with no zone, and for days (default: this machine's)",
    )
    add("--format", choices=("table", "csv", "json"), default="table")


def run(args: argparse.Namespace) -> int:
    zone = parse_zone(args.tz)
    with open_source(args) as ask:
        pages = _pages(ask, args, zone)
        first = next(pages)
        if args.format == "json":
            print(orjson.dumps(first).decode())
            return 0
        names = [name for value in args.metric for name in value.split(",")]
        figures = ["mean", "min", "max", "seconds"]
        if any(name in BY_NAME and BY_NAME[name].kind == Kind.COUNTER for name in names):
            figures.append("increase")
        table = args.format == "table"
        figures += ["coverage"] if table else []
        by = list(dict.fromkeys(n.strip() for v in args.by for n in v.split(",") if n.strip()))
        notes = {"No data matches.": True, "This data is simulated.": first["simulated"]}
        rows = (
            r for page in chain([first], pages) for r in _rows(page, figures, zone, table, notes)
        )
        header = ["time", *by, "metric", *figures, *(["unit"] if table else [])]
        (print_table if table else print_csv)(header, rows)
    for note in filter(notes.get, notes):
        print(note, file=sys.stderr)
    return 0


def _pages(ask: Ask, args: argparse.Namespace, zone: tzinfo) -> Iterator[Any]:
    """A long answer is fetched in parts, each within the server's limit."""
    now = time.time()
    ends = (("from", args.start), ("to", args.end))
    given = {name: parse_time(text, zone, now) for name, text in ends if text}
    common = [
        *(("metric", name) for name in args.metric),
        *(("by", name) for name in args.by),
        *(("where", condition) for condition in args.where),
        ("kind", args.kind or ""),
        ("tz", _zone_name(zone)),
        ("points", str(POINTS)),
    ]

    def page(step: str, bounds: dict[str, int]) -> Any:
        return ask("query", [*common, ("step", step), *((k, str(v)) for k, v in bounds.items())])

    step = 0 if args.step in ("auto", "total") else parse_duration(args.step)
    if step % DAY_S == 0 or args.format == "json":
        yield page(args.step, given)
        return
    whole = page("total", given)
    start = given.get("from", whole["from"] - whole["from"] % step)
    end = given.get("to", whole["to"] + -whole["to"] % step)
    stride = step * max(1, PAGE_POINTS // max(1, len(whole["series"])))
    for begin in range(start - start % step, end, stride):
        yield page(args.step, {"from": max(begin, start), "to": min(begin + stride, end)})


def _zone_name(zone: tzinfo) -> str:
    """A machine's zone may have no name that the server would know; then its offset serves."""
    name = getattr(zone, "key", None)
    return name if name and name != "local time" else datetime.now(zone).strftime("%z")


def _rows(
    page: Any, figures: list[str], zone: tzinfo, table: bool, notes: dict[str, bool]
) -> Iterator[list[Cell]]:
    """Buckets with no data have no row."""
    if any(series["approximate"] for series in page["series"]):
        notes["Some figures are approximate: only rollups are left there, and were prorated."] = (
            True
        )
    for place, start in enumerate(page["times"]):
        moment = None
        for series in page["series"]:
            if not series["seconds"][place]:
                continue
            notes["No data matches."] = False
            moment = moment or format_time(start, zone)
            cells = {name: series[name][place] if name in series else None for name in figures}
            unit = []
            if table:
                cells["coverage"] = f"{cells['coverage']:.0%}"
                unit = [series["unit"] + ("/s" if "increase" in series else "")]
            yield [moment, *series["labels"].values(), series["metric"], *cells.values(), *unit]
