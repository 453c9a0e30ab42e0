"""`fastcol jobs`."""

import argparse
from collections.abc import Iterator
from datetime import tzinfo
from itertools import count, islice
from typing import Any

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import Cell, print_csv, print_json, print_table
from fastcol_server.core.cli.target import Ask, Pairs, open_source
from fastcol_server.core.util.times import format_time, parse_zone
from fastcol_server.features.jobs.tables.jobs import FILTERS, SORTS

TABLE_ROWS = 50
_TIMES = ("submit", "start", "end")
_CSV = (
    *("job", "user", "account", "state", "start", "end", "gpus", "cluster", "partition", "name"),
    *("workflow", "model", "nodes", "submit", "wait_s", "duration_s", "allocated_gpu_hours"),
    *("active_gpu_hours", "idle_gpu_hours", "coverage", "basis", "activity", "mem_peak_mib"),
    *("energy_kwh", "findings", "reclaimable_gpu_hours"),
    *(f"{name}_gpu_hours_in_range" for name in ("allocated", "active", "idle", "reclaimable")),
)
_TABLE = {
    **{name: name for name in ("job", "user", "account", "state", "start", "gpus")},
    "allocated_gpu_hours_in_range": "GPU-h",
    "idle_gpu_hours_in_range": "idle GPU-h",
    "reclaimable_gpu_hours_in_range": "reclaimable",
    "activity": "activity %",
    "basis": "basis",
    "findings": "findings",
}


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_options(parser, f"keep only these: {', '.join(FILTERS)}")
    add = parser.add_argument
    add("--sort", default="start", choices=SORTS, help="greatest first (default: start)")
    add("--reverse", action="store_true", help="least first")
    add("--limit", type=int, metavar="N", help=f"default: {TABLE_ROWS} in a table, else all")


def run(args: argparse.Namespace) -> int:
    most = TABLE_ROWS if args.limit is None and args.format == "table" else args.limit
    if most is not None and most < 1:
        raise BadInput(f"--limit must be at least 1, not {most}")
    zone, notes = parse_zone(args.tz), options.Notes()
    pairs = [
        *options.parameters(args, zone),
        ("sort", args.sort if args.reverse else f"-{args.sort}"),
        ("limit", str(min(most or limits.JOBS_LISTED, limits.JOBS_LISTED))),
    ]
    with open_source(args) as ask:
        jobs = islice(_pages(ask, pairs, most, notes), most)
        if args.format == "json":
            print_json({"jobs": list(jobs), "simulated": options.SIMULATED in notes})
        elif args.format == "csv":
            print_csv(_CSV, ([_cell(job, name, zone) for name in _CSV] for job in jobs))
        else:
            rows = ([_cell(job, name, zone) for name in _TABLE] for job in jobs)
            print_table(list(_TABLE.values()), rows)
            has_range = any(name in ("from", "to") for name, _ in pairs)
            notes.add_if(has_range, "The hours are those inside the range.")
    notes.print()
    return 0


def _pages(ask: Ask, pairs: Pairs, most: int | None, notes: options.Notes) -> Iterator[Any]:
    for page in count(1):
        answer = ask("jobs", [*pairs, ("page", str(page))])
        notes.add_if(answer["simulated"], options.SIMULATED)
        notes.add_if(not answer["current"], "Some jobs' figures are still being worked out.")
        notes.add_if(page == 1 and not answer["jobs"], "No job matches.")
        is_cut = answer["more"] and most and page * len(answer["jobs"]) >= most
        notes.add_if(is_cut, f"These are the first {most}; --limit shows more.")
        yield from answer["jobs"]
        if not answer["more"]:
            return


def _cell(job: Any, name: str, zone: tzinfo) -> Cell:
    value: Cell = " ".join(job[name]) or None if name == "findings" else job[name]
    return format_time(job[name], zone) if name in _TIMES and value else value
