"""The option `--dcgm`, and what `fastcol doctor` says about it."""

import argparse
from typing import TYPE_CHECKING

from fastcol.errors import FastcolError

if TYPE_CHECKING:
    from fastcol.agent.examine import Findings

LOCAL = "127.0.0.1:9400"


def add_option(parser: argparse.ArgumentParser) -> None:
    text = (
        "take SM activity and PCIe rates from this host's dcgm-exporter, for GPUs before Hopper "
        f"(with no address: {LOCAL}); DCGM's profiling locks Nsight out there"
    )
    parser.add_argument("--dcgm", nargs="?", const=LOCAL, metavar="ADDRESS", help=text)


def address(args: argparse.Namespace) -> str | None:
    """A config file or a variable may say true or false."""
    text: str = args.dcgm or "false"
    if text.lower() in ("false", "no", "0"):
        return None
    return LOCAL if text.lower() in ("true", "yes", "1") else text


def verdict(args: argparse.Namespace, findings: "Findings") -> str | None:
    from fastcol.agent.examine import NO_GPM
    from fastcol.metrics import BY_ID
    from fastcol.sources.exporters import NSIGHT
    from fastcol.sources.sink import Subject

    if not (given := address(args)):
        if not any(gpu.lacks.get("sm_active") == NO_GPM for gpu in findings.gpus):
            return None
        return (
            "for SM activity on these GPUs, run dcgm-exporter with DCGM_FI_PROF_SM_ACTIVE in its "
            f"counters file, and the agent with --dcgm. But {NSIGHT}"
        )
    from fastcol.sources.exporters.local import LocalExporter

    try:
        exporter = LocalExporter(given)
    except FastcolError as error:
        return str(error)
    subjects = {Subject("gpu", gpu.uuid) for gpu in findings.gpus if gpu.uuid}
    subjects |= {Subject("mig", instance) for gpu in findings.gpus for instance in gpu.instances}
    found = exporter.read(subjects)
    if exporter.problem:
        return f"{exporter.url} gives nothing: {exporter.problem}"
    names = sorted({BY_ID[metric].name for values in found.values() for metric in values})
    advice = "" if "sm_active" in names else "; add DCGM_FI_PROF_SM_ACTIVE to its counters file"
    return f"{exporter.url} gives {', '.join(names)}{advice}. But {NSIGHT}"
