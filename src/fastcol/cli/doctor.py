"""`fastcol doctor`"""

import argparse
import dataclasses
import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator

from fastcol.agent import process
from fastcol.agent.doctor import host_sources
from fastcol.agent.doctor.attribution import Attribution, Claimant
from fastcol.agent.doctor.gpus import Findings, GpuFindings, examine
from fastcol.agent.state import StateFolder
from fastcol.cli import agent_options, values
from fastcol.cli.main import import_part, server_features
from fastcol.cli.options import add_format_option
from fastcol.terminal import printable
from fastcol.wire import credentials


def configure(parser: argparse.ArgumentParser) -> None:
    add_format_option(parser, has_rows=False)
    parser.add_argument(
        "--quiet", action="store_true", help="print nothing; exit 0 only if a GPU can be sampled"
    )
    agent_options.add_host(parser)
    agent_options.add_state(parser)
    agent_options.add_timeout(parser, 15, "for the driver before calling it hung")
    agent_options.add_sources(parser)
    add = parser.add_argument_group("checking the readings").add_argument
    text = "run the agent beside nvidia-smi and dcgmi; exit 1 if they disagree"
    add("--compare", action="store_true", help=text)
    add("--record", metavar="FILE", help="compare, and save the readings for a bug report")
    text = "how long to compare (default: %(default)s)"
    length = values.seconds_between("30s", "10m")
    add("--duration", metavar="DURATION", type=length, default="30s", help=text)
    site = parser.add_argument_group("the whole installation")
    site.add_argument("--site", action="store_true", help="grade it, and name the next step")
    target = site.add_mutually_exclusive_group()
    target.add_argument("--data", metavar="DIR", help="its data folder on this machine")
    target.add_argument("--url", help="its server (default: this machine's)")
    credentials.add_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.site:  # a host's own examination must not need the server's libraries
        args.features = server_features()
        return int(import_part("fastcol_server.features.alerts.cli.site").run(args))
    if args.compare or args.record:
        from fastcol.cli import compare

        return compare.run(args)
    host, jobs = agent_options.host(args), None if args.quiet else agent_options.jobs(args)
    findings, is_hanging = examine(args.nvml, StateFolder(args.state), args.timeout, host, jobs)
    if not args.quiet:
        findings.dcgm = host_sources.describe_dcgm(agent_options.dcgm(args), findings)
        is_hanging |= host_sources.add(findings, agent_options.other_sources(args), args.timeout)
        _print(findings, args.format)
    status = 0 if findings.can_sample else 1
    if is_hanging:
        process.exit_now(status)
    return status


def _print(findings: Findings, form: str) -> None:
    if form == "json":
        report = {"can_sample": findings.can_sample, **dataclasses.asdict(findings)}
        print(json.dumps(report, indent=2))
        return
    for heading, text in _rows(findings):
        start, text = f"{heading:<11} ", printable(text)
        print(textwrap.fill(text, 100, initial_indent=start, subsequent_indent=" " * 12))


def _rows(findings: Findings) -> Iterator[tuple[str, str]]:
    yield "Agent", f"{findings.agent or 'not running'} (state folder {findings.state})"
    yield "Host", ", ".join(findings.host_metrics) or "nothing can be read: mount /proc"
    yield "Driver", findings.problem or str(findings.driver)
    # GPUs that are alike are told once.
    groups: dict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    for gpu in findings.gpus:
        groups[tuple(_gpu_rows(gpu))].append(str(gpu.index))
    for ((_, model), *rows), indices in groups.items():
        yield "GPU", f"{', '.join(indices)}: {model}"
        yield from rows
    if findings.dcgm:
        yield "DCGM", findings.dcgm
    if findings.attribution:
        yield from _job_rows(findings.attribution)
    elif findings.can_sample:
        yield "Jobs", "none could be looked for in time, or no GPU has an instance to hold"
    yield from host_sources.rows(findings.signals)
    usable = sum(gpu.problem is None for gpu in findings.gpus)
    count = f"{usable} of {len(findings.gpus)} GPUs" if usable else "no GPU"
    yield "Result", f"{count} can be sampled"


def _gpu_rows(gpu: GpuFindings) -> Iterator[tuple[str, str]]:
    yield "GPU", gpu.labels.get("model", "model unknown")
    if gpu.problem:
        yield "  problem", gpu.problem
        return
    yield "  reads", ", ".join(gpu.metrics)
    names_by_reason = defaultdict(list)
    for name, reason in gpu.lacks.items():
        names_by_reason[reason].append(name)
    for reason, names in names_by_reason.items():
        yield "  lacks", f"{', '.join(names)}: {reason}"
    for instance, metrics in gpu.instances.items():
        yield "  MIG", f"{instance.partition('/')[2]} reads {', '.join(metrics) or 'nothing'}"


def _job_rows(attribution: Attribution) -> Iterator[tuple[str, str]]:
    yield "Jobs", "looked for in"
    for source, found in attribution.sources.items():
        yield f"  {source}", found
    for problem in attribution.problems:
        yield "  problem", problem
    for device in attribution.devices:
        instance = device.entity.partition("/")[2]
        place = f"MIG {instance}" if instance else f"/dev/nvidia{device.minor}"
        unlisted = "" if device.lists_processes else "; the driver does not list its processes"
        free = "free, since no job or process claims it"
        unclaimed = free if device.lists_processes else "not known to be free: no job claims it"
        state = "held" if device.jobs else unclaimed
        yield f"  GPU {device.gpu}", f"{place}: {state}{unlisted}"
        for job in device.jobs:
            yield "", _claimant(job, device.lists_processes)


def _claimant(job: Claimant, lists_processes: bool) -> str:
    fields = ", ".join(f"{name} {value}" for name, value in sorted(job.fields.items()))
    named = f"{job.scheduler} job {job.job}" + (f" ({fields})" if fields else "")
    part = (
        f"has {job.share:.0%}" if job.share else "is not counted, since another has a better claim"
    )
    runs = f"; pid {', '.join(map(str, job.pids))}" if job.pids else "; it has no process there"
    return f"{named} {part}: {job.reason}{runs if lists_processes else ''}"
