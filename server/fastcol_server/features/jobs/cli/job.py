"""`fastcol job ID`."""

import argparse
import shlex
import textwrap
from collections.abc import Iterator
from datetime import tzinfo
from typing import Any

from fastcol.terminal import printable
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import SIMULATED, print_json, print_notes, print_records
from fastcol_server.core.cli.target import Ask, as_pairs, open_source
from fastcol_server.core.util.times import format_time, parse_zone
from fastcol_server.core.util.wording import format_length

DEVICES_SHOWN = 32
_IDENTITY = ("name", "user", "account", "partition", "workflow", "cluster", "model")
_HOST_USE = ("cpus", "cpus_used", "mem_peak_mib", "mem_limit_mib", "oom_kills", "io_stall_s")


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_common_options(parser, has_rows=False)
    add = parser.add_argument
    add("id", metavar="ID", help="as the scheduler shows it, such as 4711 or 123_4")
    add("--attempt", metavar="N", help="of a requeued job, from 1 (default: the latest)")
    add("--cluster", help="where two clusters have used the id")


def run(args: argparse.Namespace) -> None:
    zone = parse_zone(args.tz)
    with open_source(args) as ask:
        job, notes = _find(ask, args)
    if args.format == "json":
        print_json(job)
        print_notes(*notes)
        return
    print(printable(f"Job {job['job']}: {job['state'] or 'state unknown'}"))
    for name, text in _facts(job, zone):
        print(f"  {name:<10} {printable(text)}")
    _print_findings(job)
    _print_devices(job, zone)
    inferred = any(device["inferred"] for device in job["devices"])
    print_notes(
        *notes,
        job["devices"] and f"`{why_command(job)}` looks for a slowdown and its cause.",
        job["approximate"] and "Its start or end cuts a rollup, which was prorated.",
        inferred and "No agent saw it: its GPUs are known from the scheduler's record.",
        job["simulated"] and SIMULATED,
    )


def why_command(job: Any) -> str:
    """Names the attempt too, where the id alone might mean another."""
    words = ["fastcol", "why"]
    if len(job.get("attempts", ())) > 1:
        words += ["--cluster", job["cluster"]] if job["cluster"] else []
        words += ["--attempt", str(job["attempt"])]
    return printable(shlex.join([*words, *["--"] * job["job"].startswith("-"), job["job"]]))


def _find(ask: Ask, args: argparse.Namespace) -> tuple[Any, list[str]]:
    """The job, and notes on its id. Another cluster's job of that id is no attempt of this one."""
    wanted, notes = options.given(args, "id", "cluster"), []
    job = ask("job", as_pairs(wanted))
    others = {attempt["cluster"] for attempt in job["attempts"]} - {job["cluster"], None}
    if others and job["cluster"]:
        wanted["cluster"] = job["cluster"]
        notes.append(f"The id is also used on {', '.join(sorted(others))}; --cluster chooses.")
    if args.attempt or others:
        job = ask("job", as_pairs(wanted | {"attempt": args.attempt}))
    if args.id.isdigit() and job["job"].startswith((f"{args.id}_", f"{args.id}+")):
        notes.append(
            f"This is one part of it; `fastcol jobs --where job={args.id}` lists them all."
        )
    return job, notes


def _facts(job: Any, zone: tzinfo) -> Iterator[tuple[str, str]]:
    yield from ((name, job[name]) for name in _IDENTITY if job[name])
    if len(job["attempts"]) > 1:
        yield "attempt", f"{job['attempt']} of {len(job['attempts'])}; --attempt shows another"
    if job["start"] is None:
        yield "ran", "it ended before it started" if job["end"] else "it has not started"
        if job["gpus"]:
            yield "asked for", f"{job['gpus']:g} GPU{'s' * (job['gpus'] != 1)}"
    else:
        end = format_time(job["end"] or job["seen"], zone) + ("" if job["end"] else " so far")
        yield (
            "ran",
            f"{format_time(job['start'], zone)} to {end} ({format_length(job['duration_s'])})",
        )
    if job["wait_s"] is not None:
        yield "waited", format_length(job["wait_s"])
    if job["allocated_gpu_hours"] is not None:
        yield "allocated", f"{job['allocated_gpu_hours']:.2f} GPU-hours on {job['gpus']:g} GPUs"
    if job["basis"]:
        used = f"{job['active_gpu_hours']:.2f} GPU-hours by {job['basis']}"
        used = used.replace("both", "sm_active and gpu_util")
        if job["coverage"] is not None:
            used += f"; data covers {job['coverage']:.0%} of the job"
        yield "used", used
    if job["idle_gpu_hours"] is not None:
        spare = f"{job['reclaimable_gpu_hours']:.2f} are reclaimable"
        yield "idle", f"{job['idle_gpu_hours']:.2f} GPU-hours, of which {spare}"
    if bounds := job["activity_bounds"]:
        yield "activity", "between {:.0f}% and {:.0f}%, whichever GPUs it had".format(*bounds)
    means = job["means"]
    shown = [name for name in ("gpu_util", "sm_active", "tensor_active") if means[name] is not None]
    if shown:
        yield "means", ", ".join(f"{name} {means[name]:.1f}%" for name in shown)
    if job["mem_peak_mib"] is not None:
        size = f" of {job['mem_total_mib'] / 1024:.1f}" if job["mem_total_mib"] else ""
        yield "memory", f"peak {job['mem_peak_mib'] / 1024:.1f}{size} GiB"
    if job["energy_kwh"] is not None:
        yield "energy", f"{job['energy_kwh']:.3f} kWh"
    if means["slowed"] is not None:
        yield "throttled", f"{means['slowed']:.0%} of the time"
    for stretch in job["idle_stretches"][:5]:
        length = format_length(stretch["to"] - stretch["from"])
        rough = ", to the hour" * (job["idle_step"] >= 3600)
        yield "all idle", f"{length} from {format_time(stretch['from'], zone)}{rough}"


def _print_findings(job: Any) -> None:
    print()
    for finding in job["findings"]:
        print(printable(f"{finding['severity'].capitalize()}: {finding['summary']}"))
        for text in (finding["evidence"], finding["advice"]):
            print(textwrap.indent(textwrap.fill(printable(text), 96), "  "))
    if not job["findings"]:
        print(printable(job["remark"]))


def _print_devices(job: Any, zone: tzinfo) -> None:
    if devices := job["devices"]:
        print()
        basis = "activity" if job["basis"] in (None, "both") else job["basis"]
        titles = {"host": "host", "gpu": "gpu", "gpu_hours": "GPU-h", "activity": f"{basis} %"}
        titles |= {"mem_peak_mib": "peak MiB", "energy_kwh": "kWh"}
        print_records("table", titles, devices[:DEVICES_SHOWN], zone)
        if len(devices) > DEVICES_SHOWN:
            print(f"and {len(devices) - DEVICES_SHOWN} more; --format json has them all")
    hosts = job["host_use"][:DEVICES_SHOWN]
    if any(host[name] is not None for host in hosts for name in _HOST_USE):
        print()
        print_records("table", ("host", *_HOST_USE), hosts, zone)
