"""`fastcol doctor --compare`"""

import argparse
import contextlib
import dataclasses
import json
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fastcol.agent import process
from fastcol.agent.doctor.compare import agreement, recording
from fastcol.agent.doctor.compare import run as comparison
from fastcol.agent.doctor.compare.agreement import Check
from fastcol.agent.doctor.compare.readings import DCGMI, OURS, SMI, Inventory
from fastcol.agent.doctor.gpus import NO_GPM, examine, locked_devices
from fastcol.agent.state import StateFolder
from fastcol.cli import agent_options
from fastcol.errors import Unavailable


def run(args: argparse.Namespace) -> int:
    agent_options.jobs(args)  # a bad option is told here, and not in the trial's log
    folder = StateFolder(args.state)
    findings, is_hanging = examine(args.nvml, folder, args.timeout, "", None)
    if is_hanging:
        print("fastcol doctor: a driver call hangs, so nothing is compared", file=sys.stderr)
        process.exit_now(1)
    if not findings.can_sample:
        raise Unavailable(findings.problem or str(findings.gpus[0].problem))
    if not shutil.which(SMI):
        raise Unavailable("there is nothing to compare with: put nvidia-smi on PATH")
    has_gpm = all(gpu.lacks.get("sm_active") != NO_GPM for gpu in findings.gpus)
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked_devices(folder))
        # Opened first, so that a wrong path costs no wait, and emptied only once there is data.
        file = args.record and stack.enter_context(open(args.record, "a", encoding="utf-8"))
        if sys.stderr.isatty():
            print(f"Reading the GPUs for about {args.duration:g} s.", file=sys.stderr)
        outcome = comparison.run(vars(args), int(args.duration), args.timeout, has_gpm)
        inventory = {**outcome.theirs, **outcome.ours}
        if file:
            file.truncate(0)
            recording.write(file, outcome.readings, inventory)
    checks = [
        *agreement.check_labels(outcome.ours, outcome.theirs),
        *agreement.check_readings(outcome.readings),
    ]
    order = {uuid: int(labels.get("gpu", 0)) for uuid, labels in inventory.items()}
    checks.sort(key=lambda check: (order.get(check.device, 0), check.device))
    agrees = all(check.agrees is not False for check in checks)
    if args.quiet:
        pass
    elif args.format == "json":
        report = {
            "agrees": agrees,
            "checks": [dataclasses.asdict(check) for check in checks],
            "notes": outcome.notes,
            "agent": outcome.cost._asdict(),
        }
        print(json.dumps(report, indent=2))
    else:
        print(*_tables(checks, inventory), *_summary(checks, inventory, outcome), sep="\n")
    return 0 if agrees else 1


def _title(device: str, inventory: Inventory) -> str:
    gpu, _, instance = device.partition("/")
    index = inventory.get(gpu, {}).get("gpu", gpu)
    return f"GPU {index}" + (f" MIG {instance}" if instance else "")


def _tables(checks: Sequence[Check], inventory: Inventory) -> Iterator[str]:
    tools = [tool for tool in (SMI, DCGMI) if any(check.tool == tool for check in checks)]
    devices: dict[str, dict[str, list[Check]]] = defaultdict(lambda: defaultdict(list))
    for check in checks:
        devices[check.device][check.name].append(check)
    for device, named in devices.items():
        rows = [[_title(device, inventory), OURS, *tools, ""]]
        for name, found in named.items():
            cells = {check.tool: _theirs(check) for check in found}
            verdicts = {check.agrees for check in found}
            verdict = "DIFFERS" if False in verdicts else "ok" if True in verdicts else "unchecked"
            heading = f"  {name}" + (f" ({found[0].unit})" if found[0].unit else "")
            rows.append(
                [heading, _cell(found[0].ours), *(cells.get(t, "-") for t in tools), verdict]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        yield ""


def _cell(value: float | str | None) -> str:
    if isinstance(value, float | int):
        return f"{value:.2f}".rstrip("0").rstrip(".")
    return value or "none"


def _theirs(check: Check) -> str:
    return _cell(check.theirs) + (f" +/- {_cell(check.tolerance)}" if check.tolerance else "")


def _summary(
    checks: Sequence[Check], inventory: Inventory, outcome: comparison.Outcome
) -> Iterator[str]:
    yield from (f"Note    {note}" for note in outcome.notes)
    cost = outcome.cost
    yield (
        f"Agent   {cost.cpu_percent:.3f}% of a core, {cost.memory_mib:.1f} MiB, "
        f"{cost.driver_ms_per_s:.2f} ms a second in the driver"
    )
    differing = [check for check in checks if check.agrees is False]
    for check in differing:
        values = f"{OURS} {_cell(check.ours)}, {check.tool} {_theirs(check)}"
        yield f"Differs {_title(check.device, inventory)} {check.name}: {values}"
    agreeing, unchecked = (sum(c.agrees is verdict for c in checks) for verdict in (True, None))
    yield f"Result  {agreeing} agree, {len(differing)} differ, {unchecked} that no tool reads"
