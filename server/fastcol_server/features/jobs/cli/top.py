"""`fastcol top`: the fleet, or one job, live in a terminal."""

import argparse
import io
import os
import select
import shutil
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import tzinfo
from typing import Any

from fastcol.cli.values import seconds_between
from fastcol.errors import FastcolError
from fastcol.terminal import printable
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import print_json, print_table
from fastcol_server.core.cli.target import as_pairs, open_source
from fastcol_server.core.util.csv_text import Cell
from fastcol_server.core.util.grouping import grouped
from fastcol_server.core.util.times import format_time, parse_zone

FRESH_S = 75  # a host that sends only rollups is up to this far behind
STEP_S = 5
_METRICS = ("gpu_util", "sm_active", "mem_used", "mem_total", "power", "temp", "throttle")
_LEVELS = "▁▂▃▄▅▆▇█"
_SORTS = {"host": None, "util": "gpu_util", "memory": "mem_used", "power": "power", "temp": "temp"}

Gpu = dict[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_common_options(parser, has_rows=False)
    options.add_where_option(parser, "keep only these")
    add = parser.add_argument
    add("job", nargs="?", metavar="JOB", help="show this job's GPUs, and not the fleet's hosts")
    add("--by", choices=("host", "gpu"), default="host", help="a row for each (default: host)")
    add("--sort", choices=_SORTS, default="host", help="greatest first; the key s changes it")
    text, every = "between updates (default: %(default)s)", seconds_between("200ms", "1h")
    add("--every", type=every, default="2s", metavar="DURATION", help=text)
    add("--once", action="store_true", help="print once, as when the output is no terminal")


def run(args: argparse.Namespace) -> None:
    zone, view = parse_zone(args.tz), _read(args)
    if args.format == "json":
        print_json(view)
    elif args.once or not (sys.stdout.isatty() and sys.stdin.isatty()):
        _print(view, args, zone)
    else:
        with _screen():
            _follow(view, args, zone)


def _read(args: argparse.Namespace) -> dict[str, Any]:
    with open_source(args) as ask:
        job = ask("job", [("id", args.job)]) if args.job else None
        where = [*args.where, *(f"host={host}" for host in (job["hosts"][:100] if job else ()))]
        now = ask("status", [])["time"]

        def recent(**more: object) -> Any:
            return ask("query", as_pairs({"from": now - FRESH_S, "to": now + 1, **more}))

        answer = recent(metric=",".join(_METRICS), step=STEP_S, by="host,gpu", where=where)
        whose = {"metric": "mem_used", "step": "total", "by": "host,gpu,job,user", "where": where}
        owners = [one for kind in ("gpu", "mig") for one in recent(**whose, kind=kind)["series"]]
    held = job and {(device["host"], device["gpu"]) for device in job["devices"]}
    gpus: dict[tuple[str, str], Gpu] = {}
    for series in answer["series"]:
        place = series["labels"]["host"], series["labels"]["gpu"]
        if job is None or place in (held or ()):
            latest = next((mean for mean in reversed(series["mean"]) if mean is not None), None)
            gpus.setdefault(place, {**series["labels"], "jobs": []})[series["metric"]] = latest
    for labels in (series["labels"] for series in owners):
        if labels["job"] and (gpu := gpus.get((labels["host"], labels["gpu"]))):
            gpu["jobs"].append({"job": labels["job"], "user": labels["user"]})
    return {"time": now, "job": job, "gpus": list(gpus.values()), "simulated": answer["simulated"]}


def _known(gpus: list[Gpu], name: str) -> list[float]:
    return [gpu[name] for gpu in gpus if gpu[name] is not None]


def _mean(gpus: list[Gpu], name: str) -> float | None:
    return sum(values) / len(values) if (values := _known(gpus, name)) else None


def _row(gpus: list[Gpu], each: bool) -> list[Cell]:
    bars = "".join(
        "?" if gpu["gpu_util"] is None else _LEVELS[min(7, int(gpu["gpu_util"] / 12.5))]
        for gpu in gpus
    )
    memory, power = _known(gpus, "mem_used"), _known(gpus, "power")
    figures = [
        _mean(gpus, "gpu_util"),
        _mean(gpus, "sm_active"),
        sum(memory) / 1024 if memory else None,
        sum(power) if power else None,
        max(_known(gpus, "temp"), default=None),
    ]
    jobs = (f"{one['job']} {one['user'] or ''}".strip() for gpu in gpus for one in gpu["jobs"])
    return [
        *([gpus[0]["host"], gpus[0]["gpu"]] if each else [gpus[0]["host"]]),
        bars,
        *(None if figure is None else round(figure) for figure in figures),
        "slowed" if any(gpu["throttle"] for gpu in gpus) else "",
        ", ".join(dict.fromkeys(jobs)),
    ]


def _print(view: dict[str, Any], args: argparse.Namespace, zone: tzinfo) -> None:
    gpus, job = view["gpus"], view["job"]
    print(f"fastcol top  {format_time(view['time'], zone)}{'  SIMULATED' * view['simulated']}")
    if job:
        facts = [job[name] for name in ("name", "user", "account", "state") if job[name]]
        print(printable(f"Job {job['job']}: {', '.join(facts)}"))
        for finding in job["findings"]:
            print(printable(f"  {finding['summary']}"))
        if job["end"]:
            print("It has ended; below is what its GPUs do now.")
    silent = sum(all(gpu[name] is None for name in _METRICS) for gpu in gpus)
    held, power = sum(bool(gpu["jobs"]) for gpu in gpus), _known(gpus, "power")
    print(f"{len(gpus)} GPUs: {held} in jobs, {silent} silent", end="")
    print(f", {sum(power) / 1000:.1f} kW\n" if power else "\n")
    each = args.by == "gpu" or bool(job)
    rows = [[gpu] for gpu in gpus] if each else [*grouped((g["host"], g) for g in gpus).values()]
    if key := _SORTS[args.sort]:
        rows.sort(key=lambda row: -max([-1.0, *filter(None, [_mean(row, key)])]))
    header = ["host", *(["gpu"] if each else []), "GPUs", "util %", "SM %", "GiB", "W", "°C"]
    print_table([*header, "clocks", "jobs"], (_row(row, each) for row in rows))


@contextmanager
def _screen() -> Iterator[None]:
    saved = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    print("\x1b[?1049h\x1b[?25l", end="")
    try:
        yield
    finally:
        print("\x1b[?25h\x1b[?1049l", end="", flush=True)
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, saved)


def _follow(view: dict[str, Any], args: argparse.Namespace, zone: tzinfo) -> None:
    problem, due = "", time.monotonic() + args.every
    while True:
        with redirect_stdout(io.StringIO()) as page:
            _print(view, args, zone)
        width, height = shutil.get_terminal_size()
        lines = page.getvalue().splitlines()
        hidden = f"; {len(lines) - height + 1} more rows" if len(lines) >= height else ""
        footer = problem or f"q quits, g shows GPUs or hosts, s sorts (by {args.sort}){hidden}"
        shown = [line[: width - 1] for line in (*lines[: height - 1], footer)]
        print("\x1b[H" + "\x1b[K\n".join(shown) + "\x1b[J", end="", flush=True)
        if select.select([sys.stdin], [], [], max(0, due - time.monotonic()))[0]:
            key = os.read(sys.stdin.fileno(), 1)
            if key in (b"q", b""):
                return
            if key == b"g":
                args.by = "host" if args.by == "gpu" else "gpu"
            if key == b"s":
                args.sort = [*_SORTS, "host"][[*_SORTS].index(args.sort) + 1]
            continue
        try:
            view, problem = _read(args), ""
        except FastcolError as error:
            problem = printable(f"Not current: {error}")
        due = time.monotonic() + args.every
