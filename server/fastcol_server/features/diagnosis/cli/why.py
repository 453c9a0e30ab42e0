"""`fastcol why ID`."""

import argparse
import gc
import textwrap
from collections.abc import Iterator
from datetime import tzinfo
from typing import Any

from fastcol.terminal import printable
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import SIMULATED, print_json, print_notes
from fastcol_server.core.cli.target import as_pairs, ask_once
from fastcol_server.core.util.times import format_time, parse_zone
from fastcol_server.features.jobs.cli import job


def configure(parser: argparse.ArgumentParser) -> None:
    job.configure(parser)
    text = "look for a slowdown from then on: ISO 8601, epoch seconds or -1h (default: its start)"
    options.add_period_options(parser, text, "not included (default: its end)")


def run(args: argparse.Namespace) -> None:
    gc.set_threshold(100_000)  # a large fleet's catalog is many objects with no cycles
    zone = parse_zone(args.tz)
    wanted = options.given(args, "id", "cluster", "attempt") | options.period(args, zone)
    answer = ask_once(args, "why", as_pairs(wanted))
    if args.format == "json":
        print_json(answer)
        return
    cluster = f" on {answer['cluster']}" if answer["cluster"] else ""
    summary = printable(f"Job {answer['job']}{cluster}. {answer['summary']}")
    print(textwrap.fill(summary, 100), end="\n\n")
    last = None
    for name, text in _facts(answer, zone):
        print(f"  {name if name != last else '':<10} {printable(text)}")
        last = name
    print_notes(answer["simulated"] and SIMULATED)


def _facts(answer: Any, zone: tzinfo) -> Iterator[tuple[str, str]]:
    yield from ((name, answer[name]) for name in ("layer", "cause", "component") if answer[name])
    if slow := answer["slowdown"]:
        start, end = (format_time(slow[name], zone) for name in ("from", "to"))
        yield "slowdown", f"{slow['loss']:.0%} by {answer['basis']}, from {start} to {end}"
    if last := answer["straggler"]:
        rank = "" if last["rank"] is None else f"rank {last['rank']}, on "
        yield "straggler", f"{rank}{last['host']} GPU {last['gpu'] or last['uuid']}"
    if answer["coverage"] is not None:
        yield "coverage", f"{answer['coverage']:.0%}"
    for one in answer["evidence"]:
        when = f" at {format_time(one['time'], zone)}" if "time" in one else ""
        yield "evidence", one["text"] + when
    yield from (("missing", text) for text in answer["missing"])
    if answer["advice"]:
        yield "to try", answer["advice"]
