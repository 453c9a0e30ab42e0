"""`fastcol report`."""

import argparse
from datetime import tzinfo
from typing import Any

from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import (
    SIMULATED,
    print_csv,
    print_json,
    print_notes,
    print_table,
)
from fastcol_server.core.cli.target import ask_once
from fastcol_server.core.util.csv_text import Cell
from fastcol_server.core.util.times import format_time, parse_zone
from fastcol_server.features.jobs.usage.endpoint import GROUPS

NO_JOB = "(no job)"
UNSIZED = (
    "The fleet's size is unknown: jobs had {:,.1f} GPU-hours on GPUs that neither report nor are "
    "in an inventory. `fastcol import` takes one, with the columns host,gpus,model."
)
APPROXIMATE = (
    "Some figures are approximate: only rollups are left where a job or the period starts or ends, "
    "or a job's record leaves its GPUs' model open."
)
# The indented lines are the parts of the line above them.
_WATERFALL = {
    "installed": "installed",
    "unavailable": "  unavailable (drained or down)",
    "available": "  available",
    "unallocated": "    unallocated",
    "unobserved_unallocated": "    unobserved, and in no known job",
    "allocated": "    allocated",
    "unobserved_allocated": "      unobserved",
    "idle": "      idle",
    "active": "      active",
}
_ROW = {
    "allocated_gpu_hours": "allocated",
    "active_gpu_hours": "active",
    "idle_gpu_hours": "idle",
    "unobserved_allocated_gpu_hours": "unobserved",
    "basis": "by",
    "energy_kwh": "kWh",
    "cost": "cost",
    "idle_cost": "idle cost",
}


def add_rate_option(parser: argparse.ArgumentParser) -> None:
    text = "the price of a GPU-hour, for all or for models with MODEL in their name; repeatable"
    parser.add_argument("--rate", metavar="[MODEL=]PRICE", action="append", default=[], help=text)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_options(parser, f"keep only these: {', '.join(GROUPS)}")
    text = f"group by some of {', '.join(GROUPS)} (default: account)"
    parser.add_argument("--by", metavar="NAME,...", action="append", default=[], help=text)
    add_rate_option(parser)


def run(args: argparse.Namespace) -> None:
    zone = parse_zone(args.tz)
    report = ask_once(args, "usage", options.parameters(args, zone, "by", "rate"))
    if args.format == "json":
        print_json(report)
    elif args.format == "csv":
        # A spreadsheet can work out the means and shares that follow.
        figures = list(report["total"])
        figures = figures[: figures.index("approximate") + 1]
        rows = ([*_labels(row), *(row[name] for name in figures)] for row in report["rows"])
        print_csv([*report["by"], *figures], rows)
    else:
        _print_tables(report, zone)
    total = report["total"]
    print_notes(
        not report["rows"] and "No GPU time matches.",
        _is_unsized(total) and UNSIZED.format(total["uncounted_gpu_hours"]),
        total["approximate"] and APPROXIMATE,
        report["simulated"] and SIMULATED,
    )


def _is_unsized(total: Any) -> bool:
    return total["installed_gpu_hours"] is None and bool(total["uncounted_gpu_hours"])


def _labels(row: Any) -> list[Cell]:
    return [NO_JOB if row.get("no_job") and v is None else v for v in row["labels"].values()]


def _print_tables(report: Any, zone: tzinfo) -> None:
    total = report["total"]
    print(f"From {format_time(report['from'], zone)} to {format_time(report['to'], zone)}\n")
    lines = {title: total[f"{name}_gpu_hours"] for name, title in _WATERFALL.items()}
    whole = total["installed_gpu_hours"] or total["allocated_gpu_hours"]
    if is_unsized := _is_unsized(total):
        rows: list[list[Cell]] = [
            [title, "unknown" if hours is None else round(hours, 4)]
            for title, hours in lines.items()
        ]
    else:
        rows = [
            [title, round(hours, 4), round(100 * hours / whole, 2) if whole else None]
            for title, hours in lines.items()
            if hours is not None
        ]
    print_table(["", "GPU-hours", *["%"] * (not is_unsized)], rows)
    if (busy := total["busy_unallocated_gpu_hours"] or 0) > 0.01 * whole:
        print(f"GPUs that no job is tied to were busy for {busy:,.2f} GPU-hours, by gpu_util.")
    print()
    shown = [name for name in _ROW if any(row[name] is not None for row in report["rows"])]
    header = [*report["by"], *(_ROW[name] for name in shown)]
    rows = [[*_labels(row), *(row[name] for name in shown)] for row in report["rows"]]
    if total["approximate"]:
        header.append("")
        for cells, row in zip(rows, report["rows"], strict=True):
            cells.append("approximate" if row["approximate"] else "")
    print_table(header, rows)
    for basis, ranked in report["waste"].items():
        if ranked:
            print(f"\nMost idle GPU-hours, by {basis}")
            rows = [[*_labels(row), row["idle_gpu_hours"], row["activity"]] for row in ranked]
            print_table([*report["by"], "idle", "activity %"], rows)
