"""`fastcol plan`."""

import argparse
import textwrap
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from pathlib import Path
from typing import Any

from fastcol.cli.values import duration
from fastcol.terminal import printable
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
from fastcol_server.core.util.times import format_duration, format_time, parse_zone
from fastcol_server.features.jobs.plan import endpoint
from fastcol_server.features.jobs.plan.candidates_file import candidate_parameters
from fastcol_server.features.jobs.specs import GROUPINGS

SHARED = "(all, in one pool)"
Row = list[Cell]
LabelledPlans = Sequence[tuple[Row, Any]]  # each plan, after the cells that name it


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_options(parser, f"keep only these jobs: {', '.join(endpoint.FILTERS)}")
    add("--by", choices=GROUPINGS, help="a plan for each (default: account)")
    text = f"95%% of jobs must start within this time (default: {endpoint.DEFAULT_WAIT})"
    add("--wait", metavar="DURATION", type=duration, help=text)
    add("--node-gpus", metavar="N", help=f"GPUs in a node (default: {endpoint.DEFAULT_NODE_GPUS})")
    add("--limit", metavar="N", help=f"the most groups to plan (default: {endpoint.DEFAULT_LIMIT})")
    text = "a CSV of GPUs to compare: name,memory_gib,price,power_w,speedup,baseline"
    add("--candidates", type=Path, metavar="FILE", help=text)
    text = "size the candidates for no further than so many months (default: as far as is forecast)"
    add("--ahead", metavar="N", help=text)


def run(args: argparse.Namespace) -> None:
    zone = parse_zone(args.tz)
    pairs = options.parameters(args, zone, "by", "wait", "node_gpus", "limit", "ahead")
    candidates = candidate_parameters(args.candidates) if args.candidates else []
    answer = ask_once(args, "plan", [*pairs, *candidates])
    if args.format == "json":
        print_json(answer)
        return
    if args.format == "csv":
        _print_csv(answer)
    elif answer["pools"]:
        _print_tables(answer, zone)
    print_notes(*_notes(answer))


def _notes(answer: Any) -> Iterator[str]:
    if not answer["pools"]:
        yield "No GPU jobs match. Agents record them, and `fastcol import` reads a scheduler's."
    for count, note in (
        (_count(answer, "never_started"), "Jobs that never started, so are not replayed"),
        (_count(answer, "no_submit"), "Jobs with no submit time, whose waits are not known"),
        (answer["unsized_jobs"], "Jobs left out, since their number of GPUs is not known"),
        (answer["omitted"], "Smaller groups that --limit left out"),
    ):
        if count:
            yield f"{note}: {count}."
    if not answer["current"]:
        yield "Some jobs' telemetry is still being summed up, and counts as unknown."
    if answer["simulated"]:
        yield SIMULATED


def _count(answer: Any, name: str) -> int:
    return sum(pool["jobs"][name] for pool in answer["pools"])


def _print_csv(answer: Any) -> None:
    paths = [
        "model",
        "installed",
        "gpu_hours",
        *(f"jobs.{name}" for name in ("total", "never_started", "no_submit")),
        *(f"demand.{name}" for name in ("mean", "median", "p95", "peak")),
        "observed_wait_p95_s",
        *(f"needed.{name}" for name in ("gpus", "nodes", "wait_p95_s", "allocated")),
        *(f"reclaim.{name}" for name in ("gpu_hours", "gpus", "saved_gpus", "unknown")),
        *(f"forecast.{name}" for name in ("refused", "mean", "method")),
        *(f"forecast.{name}.{end}" for name in ("interval", "gpus") for end in ("low", "high")),
        *(f"bound.{name}{part}" for name in answer["rules"] for part in (".bound", ".unknown")),
        *(f"memory.{name}" for name in ("median_gib", "p95_gib", "peak_gib", "unknown")),
        *(f"candidate.{name}" for name in ("name", "too_large", "unknown")),
        *(f"candidate.{name}.{end}" for name in ("gpus", "cost", "kw") for end in ("low", "high")),
        *("candidate.ahead", "candidate.past_gpus.low", "candidate.past_gpus.high"),
    ]
    rows = []
    for pool, plans in (("own", answer["groups"]), ("shared", answer["pools"])):
        for plan in plans:
            forecast = plan["forecast"] | next(iter(plan["forecast"]["months"]), {})
            for candidate in plan["candidates"] or [None]:
                whole = plan | {"forecast": forecast, "candidate": candidate}
                rows.append([pool, plan["group"], *(_at_path(whole, path) for path in paths)])
    names = (path.removesuffix(".bound").replace(".", "_") for path in paths)
    print_csv(["pool", answer["by"], *names], rows)


def _at_path(value: Any, path: str) -> Any:
    for name in path.split("."):
        if isinstance(value, list):
            value = value[name == "high"]
        elif value is not None:
            value = value.get(name)
    return value


def _print_tables(answer: Any, zone: tzinfo) -> None:
    plans: list[tuple[Row, Any]] = []
    for pool in answer["pools"]:
        model = pool["model"]
        own = [plan for plan in answer["groups"] if plan["model"] == model]
        plans += [([plan["group"] or "(none)", model or "(unknown)"], plan) for plan in own]
        if [plan["jobs"] for plan in own] != [pool["jobs"]]:
            plans.append(([SHARED, model or "(unknown)"], pool))
    start, end = (format_time(answer[name], zone) for name in ("from", "to"))
    wait = format_duration(answer["wait_s"]) if answer["wait_s"] else "0s"
    print(f"From {start} to {end}\n")
    print(f"GPUs needed, in nodes of {answer['node_gpus']}, for 95% of jobs to start within {wait}")
    names = [answer["by"], "model"]
    _print_needs(names, plans)
    for pool in (pool for pool in answer["pools"] if pool["installed"]):
        print(printable(f"The fleet has {pool['installed']:,} of {pool['model']}."))
    for section in (_print_candidates, _print_forecasts, _print_bounds):
        section(names, plans)
    print("\nAssumptions")
    for sentence in answer["assumptions"]:
        print(textwrap.fill(printable(sentence), 100, initial_indent="- ", subsequent_indent="  "))


def _print_needs(names: list[str], plans: LabelledPlans) -> None:
    header = ["needed", "if reclaimed", "jobs", "GPU-hours", "reclaimable"]
    header += ["demand: median", "p95", "peak", "real p95 wait"]
    rows = [
        [
            *name,
            _at_path(plan, "needed.gpus"),
            plan["reclaim"]["gpus"],
            plan["jobs"]["total"],
            _round(plan["gpu_hours"]),
            _round(plan["reclaim"]["gpu_hours"]),
            *(_round(plan["demand"][figure]) for figure in ("median", "p95", "peak")),
            _wait(plan["observed_wait_p95_s"]),
        ]
        for name, plan in plans
    ]
    print_table([*names, *header], rows)


def _print_candidates(names: list[str], plans: LabelledPlans) -> None:
    rows = [
        [
            *name,
            one["name"],
            one["ahead"],
            *(_span(one[figure]) for figure in ("gpus", "cost", "kw", "past_gpus")),
            *(f"{one[figure]:.0%}" for figure in ("too_large", "unknown")),
        ]
        for name, plan in plans
        for one in plan["candidates"]
    ]
    if rows:
        print("\nThe same work on other GPUs")
        header = ["candidate", "months ahead", "GPUs", "cost", "kW", "GPUs for the past"]
        header += ["too large for it", "memory unknown"]
        print_table([*names, *header], rows)


def _print_forecasts(names: list[str], plans: LabelledPlans) -> None:
    rows = [
        [
            *name,
            month["ahead"],
            _span(month["gpus"]),
            _round(month["mean"]),
            _span(month["interval"]),
            month["method"].replace("_", " "),
            *(_round(month[error]) for error in ("trend_error", "last_month_error")),
        ]
        for name, plan in plans
        for month in plan["forecast"]["months"]
    ]
    print("\nForecast, with the back-tests' errors in GPUs")
    if rows:
        header = ["months ahead", "GPUs needed", "mean load", "80% interval", "method"]
        print_table([*names, *header, "error: trend", "last month"], rows)
    for (group, model), plan in plans:
        if reason := plan["forecast"]["refused"]:
            print(printable(f"None for {group} on {model}: {reason}."))


def _print_bounds(names: list[str], plans: LabelledPlans) -> None:
    rows = [
        [
            *name,
            *map(_bound, plan["bound"].values()),
            *(_round(plan["memory"][size]) for size in ("median_gib", "p95_gib", "peak_gib")),
        ]
        for name, plan in plans
        if any(shares["unknown"] < 1 for shares in plan["bound"].values())
    ]
    print("\nGPU-hours bound by each limit (? is unknown), and the memory that jobs used")
    if rows:
        limits = [limit.replace("_", " ") for limit in plans[0][1]["bound"]]
        print_table([*names, *limits, "GiB: median", "p95", "peak"], rows)
    if len(rows) < len(plans):
        print(f"Unknown for {'the rest' if rows else 'all'}: the jobs have too little telemetry.")


def _bound(shares: Any) -> str:
    known, unknown = f"{shares['bound']:.0%}", f"{shares['unknown']:.0%}"
    return "?" if shares["unknown"] >= 1 else known + f" ({unknown} ?)" * (unknown != "0%")


def _round(value: float | None) -> float | None:
    return None if value is None else round(value, 0 if value >= 10 else 2)


def _span(ends: Sequence[float] | None) -> str | None:
    texts = (f"{end:,.0f}" if end >= 100 else f"{round(end, 1):g}" for end in ends or ())
    return " to ".join(dict.fromkeys(texts)) or None


def _wait(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    if seconds >= 3600:
        return f"{seconds / 3600:.1f}h"
    return f"{seconds // 60:.0f}m{seconds % 60:02.0f}s"
