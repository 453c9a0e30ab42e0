"""`fastcol jobs`."""

import argparse
from collections.abc import Iterator
from itertools import islice
from typing import Any

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import SIMULATED, print_json, print_notes, print_records
from fastcol_server.core.cli.target import Ask, Pairs, open_source, pages
from fastcol_server.core.util.times import parse_zone
from fastcol_server.features.jobs.tables.filters import FILTERS
from fastcol_server.features.jobs.tables.jobs import SORTS

TABLE_ROWS = 50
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


def run(args: argparse.Namespace) -> None:
    most = TABLE_ROWS if args.limit is None and args.format == "table" else args.limit
    if most is not None and most < 1:
        raise BadInput(f"--limit must be at least 1, not {most}")
    zone, notes = parse_zone(args.tz), list[object]()
    pairs = [
        *options.parameters(args, zone),
        ("sort", args.sort if args.reverse else f"-{args.sort}"),
        ("limit", str(min(most or limits.JOBS_LISTED, limits.JOBS_LISTED))),
    ]
    with open_source(args) as ask:
        jobs = islice(_jobs(ask, pairs, most, notes), most)
        if args.format == "json":
            print_json({"jobs": list(jobs), "simulated": SIMULATED in notes})
        else:
            rows = (job | {"findings": " ".join(job["findings"]) or None} for job in jobs)
            print_records(args.format, _CSV if args.format == "csv" else _TABLE, rows, zone)
    is_clipped = args.format == "table" and (args.start or args.end)
    print_notes(*notes, is_clipped and "The hours are those inside the range.")


def _jobs(ask: Ask, pairs: Pairs, most: int | None, notes: list[object]) -> Iterator[Any]:
    for page, answer in enumerate(pages(ask, "jobs", pairs), 1):
        is_cut = answer["more"] and most and page * len(answer["jobs"]) >= most
        notes += [
            answer["simulated"] and SIMULATED,
            not answer["current"] and "Some jobs' figures are still being worked out.",
            page == 1 and not answer["jobs"] and "No job matches.",
            is_cut and f"These are the first {most}; --limit shows more.",
        ]
        yield from answer["jobs"]
