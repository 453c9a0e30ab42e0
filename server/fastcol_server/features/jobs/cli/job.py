"""`fastcol job ID`."""

import argparse
import shlex
import textwrap
from collections.abc import Iterator
from datetime import tzinfo
from typing import Any

from fastcol.cli.options import add_format_option
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import print_json, print_table, printable
from fastcol_server.core.cli.target import Ask, add_target_options, open_source
from fastcol_server.core.util.times import format_time, parse_zone
from fastcol_server.features.jobs.report.findings import spoken

DEVICES_SHOWN = 32
_IDENTITY = ("name", "user", "account", "partition", "workflow", "cluster", "model")


def configure(parser: argparse.ArgumentParser) -> None:
    add_target_options(parser)
    add = parser.add_argument
    add("id", metavar="ID", help="as the scheduler shows it, such as 4711 or 123_4")
    add("--attempt", metavar="N", help="of a requeued job, from 1 (default: the latest)")
    add("--cluster", help="where two clusters have used the id")
    options.add_zone_option(parser)
    add_format_option(parser, has_rows=False)


def run(args: argparse.Namespace) -> int:
    zone = parse_zone(args.tz)
    notes = options.Notes()
    with open_source(args) as ask:
        job = _find(ask, args, notes)
    if args.format == "json":
        print_json(job)
        notes.print()
        return 0
    print(printable(f"Job {job['job']}: {job['state'] or 'state unknown'}"))
    for name, text in _facts(job, zone):
        print(f"  {name:<10} {printable(text)}")
    _print_findings(job)
    _print_devices(job)
    notes.add_if(job["devices"], f"`{why_command(job)}` looks for a slowdown and its cause.")
    notes.add_if(job["approximate"], "Its start or end cuts a rollup, which was prorated.")
    inferred = any(device["inferred"] for device in job["devices"])
    notes.add_if(inferred, "No agent saw it: its GPUs are known from the scheduler's record.")
    notes.add_if(job["simulated"], options.SIMULATED)
    notes.print()
    return 0


def why_command(job: Any) -> str:
    """Names the attempt too, where the id alone might mean another."""
    words = ["fastcol", "why"]
    if len(job.get("attempts", ())) > 1:
        words += ["--cluster", job["cluster"]] if job["cluster"] else []
        words += ["--attempt", str(job["attempt"])]
    return printable(shlex.join([*words, *["--"] * job["job"].startswith("-"), job["job"]]))


def _find(ask: Ask, args: argparse.Namespace, notes: options.Notes) -> Any:
    """Another cluster's job of the same id is no attempt of this one."""
    cluster = args.cluster or ""
    job = ask("job", [("id", args.id), ("cluster", cluster)])
    others = {attempt["cluster"] for attempt in job["attempts"]} - {job["cluster"], None}
    if others and job["cluster"]:
        cluster, names = job["cluster"], printable(", ".join(sorted(others)))
        notes.append(f"The id is also used on {names}; --cluster chooses.")
    if args.attempt or others:
        job = ask("job", [("id", args.id), ("cluster", cluster), ("attempt", args.attempt or "")])
    is_part = job["job"].startswith((f"{args.id}_", f"{args.id}+"))
    hint = f"This is one part of it; `fastcol jobs --where job={args.id}` lists them all."
    notes.add_if(is_part and args.id.isdigit(), hint)
    return job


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
        yield "ran", f"{format_time(job['start'], zone)} to {end} ({spoken(job['duration_s'])})"
    if job["wait_s"] is not None:
        yield "waited", spoken(job["wait_s"])
    if job["allocated_gpu_hours"] is not None:
        yield "allocated", f"{job['allocated_gpu_hours']:.2f} GPU-hours on {job['gpus']:g} GPUs"
    if job["basis"]:
        used = f"{job['active_gpu_hours']:.2f} GPU-hours by {job['basis']}"
        used = used.replace("both", "sm_active and gpu_util")
        covered = (
            "" if job["coverage"] is None else f"; data covers {job['coverage']:.0%} of the job"
        )
        yield "used", used + covered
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
        length = spoken(stretch["to"] - stretch["from"])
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


def _print_devices(job: Any) -> None:
    if devices := job["devices"]:
        print()
        basis = "activity" if job["basis"] in (None, "both") else job["basis"]
        names = ["host", "gpu", "gpu_hours", "activity", "mem_peak_mib", "energy_kwh"]
        header = ["host", "gpu", "GPU-h", f"{basis} %", "peak MiB", "kWh"]
        print_table(header, ([device[n] for n in names] for device in devices[:DEVICES_SHOWN]))
        if len(devices) > DEVICES_SHOWN:
            print(f"and {len(devices) - DEVICES_SHOWN} more; --format json has them all")
    names = [
        "host",
        "cpus",
        "cpus_used",
        "mem_peak_mib",
        "mem_limit_mib",
        "oom_kills",
        "io_stall_s",
    ]
    hosts = [[host[name] for name in names] for host in job["host_use"][:DEVICES_SHOWN]]
    if any(value is not None for host in hosts for value in host[1:]):
        print()
        print_table(names, hosts)
