"""`fastcol query`."""

import argparse
from collections.abc import Iterator
from datetime import tzinfo
from itertools import chain
from typing import Any

from fastcol import limits
from fastcol.metrics import BY_NAME, ENTITY_KINDS, Kind
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import (
    SIMULATED,
    print_csv,
    print_json,
    print_notes,
    print_table,
)
from fastcol_server.core.cli.target import Ask, as_pairs, open_source
from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.core.query.request import split_names
from fastcol_server.core.util.csv_text import Cell
from fastcol_server.core.util.times import format_time, parse_duration, parse_zone

POINTS = 60
PAGE_POINTS = limits.QUERY_POINTS // 8
WHERE_HELP = "keep only what has this label, such as host=node01 or job=4711"
_NO_DATA = "No data matches."
_SIDES = {"nic": "Counted at the NICs.", "port": "Counted at the switch ports."}
_APPROXIMATE = "Some figures are approximate: only rollups are left there, and were prorated."


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_options(parser, WHERE_HELP)
    add = parser.add_argument
    names = f"some of {', '.join(BY_NAME)}"
    add("--metric", metavar="NAME,...", action="append", required=True, help=names)
    add("--step", default="auto", help=f"such as 1s, 5m or total (default: up to {POINTS} steps)")
    add("--by", metavar="NAME,...", action="append", default=[], help="group by these labels")
    add("--kind", choices=ENTITY_KINDS, help="the kind of entity (default: by the metric)")


def run(args: argparse.Namespace) -> None:
    zone = parse_zone(args.tz)
    figures = ["mean", "min", "max", "seconds"]
    if any(n in BY_NAME and BY_NAME[n].kind == Kind.COUNTER for n in split_names(args.metric)):
        figures.append("increase")
    header = ["time", *split_names(args.by), "metric", *figures]
    with open_source(args) as ask:
        pages = _pages(ask, args, zone)
        first = next(pages)
        if args.format == "json":
            print_json(first)
            return
        notes = [_NO_DATA, first["simulated"] and SIMULATED, _SIDES.get(first.get("side"))]
        rows = (row for page in chain([first], pages) for row in _rows(page, figures, zone, notes))
        if args.format == "table":
            print_table([*header, "coverage", "unit"], rows)
        else:
            print_csv(header, (row[: len(header)] for row in rows))
    print_notes(*notes)


def _pages(ask: Ask, args: argparse.Namespace, zone: tzinfo) -> Iterator[Any]:
    """A long answer is fetched in parts, each within the server's limit."""
    given = options.period(args, zone)
    common = options.given(args, "where", "metric", "by", "kind")
    common |= {"tz": options.zone_name(zone), "points": POINTS}

    def page(step: str, bounds: dict[str, int]) -> Any:
        return ask("query", as_pairs({**common, "step": step, **bounds}))

    step = 0 if args.step in ("auto", "total") else parse_duration(args.step)
    if step % DAY_S == 0 or args.format == "json":
        yield page(args.step, given)
        return
    whole = page("total", given)
    start = given.get("from", whole["from"] - whole["from"] % step)
    end = given.get("to", whole["to"] + -whole["to"] % step)
    stride = step * max(1, PAGE_POINTS // max(1, len(whole["series"])))
    for begin in range(start - start % step, end, stride):
        bounds = {"from": max(begin, start), "to": min(begin + stride, end)}
        # Old logs may lie years apart, and empty time is far cheaper to skip than to list.
        found = page("total", bounds) if end - start > stride else whole
        has_data = any(series["seconds"][0] for series in found["series"])
        yield page(args.step, bounds) if has_data else found


def _rows(page: Any, figures: list[str], zone: tzinfo, notes: list[Any]) -> Iterator[list[Cell]]:
    """Buckets with no data have no row."""
    missing = page.get("missing", ())
    for part in missing:
        whose = "".join(f" {name}={value}" for name, value in part["labels"].items())
        start, end = (format_time(part[name], zone) for name in ("from", "to"))
        notes.append(f"Damaged data: readings are missing from {start} to {end}{whose}.")
    if not missing and any(one["approximate"] for one in page["series"]):
        notes.append(_APPROXIMATE)
    for place, start in enumerate(page["times"]):
        if filled := [series for series in page["series"] if series["seconds"][place]]:
            moment = format_time(start, zone)
            notes[0] = None  # in place of _NO_DATA
        for series in filled:
            yield [
                *(moment, *series["labels"].values(), series["metric"]),
                *(series[name][place] if name in series else None for name in figures),
                f"{series['coverage'][place]:.0%}",
                series["unit"] + ("/s" if "increase" in series else ""),
            ]
