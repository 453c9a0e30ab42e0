"""fastcol's benchmarks. With no part named, all of them run."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import (
    alerts,
    artefacts,
    clickhouse,
    compare,
    fabric,
    fleet,
    outputs,
    queries,
    remote_write,
    runs,
    size,
    why,
)
from bench.report import Report
from fastcol import __version__

FULL = {"gpus": 1024, "seconds": 1200, "days": 90, "runs": 20}
FULL |= {"dashboard_gpus": 4096, "window_hours": 3, "outage": 3600}
QUICK = {"gpus": 128, "seconds": 600, "days": 14, "runs": 4}
QUICK |= {"dashboard_gpus": 256, "window_hours": 1, "outage": 600}
FLEETS, QUICK_FLEETS = [256, 4096, 32_768, 100_000], [256]


def agent(args, folder, report):
    report.section("The agent")
    command = [sys.executable, "-m", "bench.agent_overhead", "--windows", "1", "--format", "json"]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    report.note(result["source"])
    targets = {
        "latencies-off": {"rss_mib": (32, 26), "cpu_percent": (0.1, 0.04)},
        "with-nics": {"rss_mib": (32, 28), "cpu_percent": (0.2, 0.1)},
    }
    for run, figures in result["runs"].items():
        for name, value in figures.items():
            limits = targets.get(run, {}).get(name, ())
            report.figure(f"{run}: {name}", value, *limits)


PARTS = {
    "size": size.run,
    "why": why.speed,
    "why-trials": why.accuracy,
    "compare": compare.run,
    "clickhouse": clickhouse.run,
    "dashboard": queries.run,
    "fleet": fleet.run,
    "fabric": fabric.run,
    "remote-write": remote_write.run,
    "outputs": outputs.run,
    "alerts": alerts.run,
    "agent": agent,
    "runs": runs.run,
    "artefacts": artefacts.run,
}


def parse():
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    add("--quick", action="store_true", help="small sizes, which show only that it all runs")
    for name, value in FULL.items():
        add(f"--{name.replace('_', '-')}", type=int, metavar="N", help=f"default: {value}")
    add("--fleets", type=int, nargs="+", metavar="GPUS", help=f"default: {FLEETS}")
    add("--scratch", metavar="DIR", help="on the disk to measure (default: the temporary folder)")
    add("--json", type=Path, default="build/bench.json", metavar="FILE", help="%(default)s")
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"there is no part '{min(unknown)}'; the parts are {', '.join(PARTS)}")
    defaults = (QUICK | {"fleets": QUICK_FLEETS}) if args.quick else (FULL | {"fleets": FLEETS})
    for name, value in defaults.items():
        if getattr(args, name) is None:
            setattr(args, name, value)
    if args.days < 7 or args.seconds % 600 or not 600 <= args.seconds <= 3000 or args.outage % 600:
        parser.error("--days takes 7 or more; --seconds, up to 3000, and --outage multiples of 600")
    if any(gpus < 16 or gpus % 8 for gpus in (args.gpus, args.dashboard_gpus, *args.fleets)):
        parser.error("a fleet has two or more hosts of 8 GPUs")
    return args


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "fastcol": __version__,
        "python": platform.python_version(),
        "processor": next(models, platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "load_before": round(os.getloadavg()[0], 2),
        "date": time.strftime("%Y-%m-%d"),
    }


def main():
    args, report, where = parse(), Report(), machine()
    print(", ".join(f"{name}: {value}" for name, value in where.items()))
    args.json.parent.mkdir(parents=True, exist_ok=True)
    for name in args.parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="fastcol-bench-", dir=args.scratch) as folder:
            PARTS[name](args, Path(folder), report)
        saved = {
            "machine": where,
            "options": vars(args),
            "rows": report.rows,
            "notes": report.notes,
        }
        args.json.write_text(json.dumps(saved, indent=1, default=str))
    print(f"\nSaved in {args.json}")


if __name__ == "__main__":
    main()
