"""The agent's memory, CPU time and driver load: python -m bench.agent_overhead"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fastcol.metrics import WINDOW_S
from fastcol.wire.records import Samples
from tests.agent.node import Node
from tests.agent.receiver import Receiver
from tests.host.tree import Tree, ethtool_environment
from tests.standin import PROFILES, StandIn

TARGET_MIB = 32
TARGET_PERCENT = 0.1
TARGET_PERCENT_WITH_NICS = 0.2
WARM_UP_S = 10
RUNS = {"latencies-off": False, "latencies-on": True, "with-nics": False}


def cpu_seconds(pid):
    """The scheduler's own count over all threads; /proc/PID/stat counts only whole ticks."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def memory_mib(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(f"{name}:"))


def simulated_jobs(root, host, count):
    """Slurm jobs, an hour old, as files: each has a v2 control group and a process on one GPU."""
    node = Node(root, now=time.time() - 3600)
    node.write("etc/slurm/gres.conf", "AutoDetect=nvml")
    for service in range(60):
        node.group(f"/system.slice/service{service}.service")
    for number in range(count):
        gpu = number % len(host.uuids)
        host.run(gpu, node.slurm_job(1000 + number, str(gpu)))
    return node


def simulated_nics(root, count):
    """RoCE ports, as plain files and a stand-in for the ioctl. Returns what the agent must be told.

    A real card's driver asks its firmware at each read; that time is not in here.
    """
    tree = Tree(root)
    for number in range(count):
        tree.gpu(number, f"pci0000:{number:02x}/up/down0")
        tree.nic(f"mlx5_{number}", f"pci0000:{number:02x}/up/down1", netdev=f"made{number}")
        tree.statistics(f"made{number}", queue_counters=5000)
    return ethtool_environment(tree)


class Run:
    """One agent with default options, and a receiver in this process. No `host` is real NVML."""

    def __init__(self, name, folder, host, environ, jobs, nics=0):
        self.name, self.host = name, host
        self.receiver = Receiver()
        self.receiver.listen()
        self.log = Path(folder) / f"{name}.log"
        command = [sys.executable, "-m", "fastcol", "agent", "--server", self.receiver.address]
        command += ["--state", f"{folder}/{name}.state", "--host", name]
        if host:
            node = simulated_jobs(Path(folder) / f"{name}.root", host, jobs)
            command += ["--nvml", str(host.library), "--host-root", str(node.root)]
            environ = environ | (simulated_nics(node.root, nics) if nics else {})
        with open(self.log, "w") as log:
            self.agent = subprocess.Popen(command, env=environ, stderr=log)

    def totals(self):
        if self.agent.poll() is not None or not self.receiver.status.get("gpus"):
            sys.exit(f"the agent is not sampling:\n{self.log.read_text()}")
        totals = {"cpu_percent": 100 * cpu_seconds(self.agent.pid)}
        totals["wire_bytes_per_s"] = self.receiver.bytes
        if self.host:
            totals["driver_calls_per_s"] = self.host.calls
            totals["driver_ms_per_s"] = 1000 * self.host.driver_s
        return totals

    def result(self, before, seconds):
        rates = {name: (total - before[name]) / seconds for name, total in self.totals().items()}
        records = list(self.receiver.records)
        return {
            "gpus": self.receiver.status["gpus"],
            "jobs": len({job.id for job in self.receiver.jobs() if job.holds}),
            "nics": len({r.entity for r in records if isinstance(r, Samples) and r.kind == "nic"}),
            "rss_mib": memory_mib(self.agent.pid, "VmRSS"),
            "private_mib": memory_mib(self.agent.pid, "RssAnon"),
            **rates,
        }


def compiled_environment(folder):
    """An installed agent starts from .pyc files; compiling at the start would add to its RSS."""
    environ = {**os.environ, "PYTHONPYCACHEPREFIX": f"{folder}/pyc"}
    environ.pop("PYTHONDONTWRITEBYTECODE", None)
    modules = ["fastcol.agent.service", "fastcol.cli.agent"]
    modules += ["fastcol.sources.nics.watch", "fastcol.sources.nics.lldp"]
    command = [sys.executable, "-c", f"import {', '.join(modules)}"]
    subprocess.run(command, env=environ, check=True)
    command = [sys.executable, "-m", "fastcol", "agent", "--help"]
    subprocess.run(command, env=environ, check=True, stdout=subprocess.DEVNULL)
    return environ


def measure(args, folder):
    hosts = {"real": None}
    if not args.real:
        hosts = {
            name: StandIn(f"{folder}/{name}", args.profile, args.gpus, latencies=latencies)
            for name, latencies in RUNS.items()
        }
    environ = compiled_environment(folder)
    results = {}
    # One after the other: agents that wake together would share the cost of waking.
    for name, host in hosts.items():
        run = Run(name, folder, host, environ, args.jobs, args.nics * (name == "with-nics"))
        try:
            time.sleep(WARM_UP_S)
            before, began = run.totals(), time.monotonic()
            time.sleep(args.windows * WINDOW_S)
            results[name] = run.result(before, time.monotonic() - began)
        finally:
            run.agent.terminate()
            run.agent.wait()
            run.receiver.close()
    return results


def main():
    parser = argparse.ArgumentParser("python -m bench.agent_overhead", description=__doc__)
    parser.add_argument("--real", action="store_true", help="use this host's NVML and GPUs")
    parser.add_argument("--profile", choices=PROFILES, default="h100")
    parser.add_argument("--gpus", type=int, default=8)
    parser.add_argument("--jobs", type=int, default=8, help="simulated jobs, unless --real")
    parser.add_argument("--nics", type=int, default=8, help="simulated NICs, in the last run")
    parser.add_argument("--windows", type=int, default=2, help="30 s windows for each run")
    parser.add_argument("--format", choices=("table", "json"), default="table")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = measure(args, folder)
    source = "real NVML" if args.real else f"stand-in NVML and NICs ({args.profile}, simulated)"
    if args.format == "json":
        print(json.dumps({"source": source, "runs": results}, indent=2))
        return
    print(f"Agent on {source}, {args.windows * WINDOW_S} s a run")
    print(f"{'':20}" + "".join(f"{name:>15}" for name in results))
    first = next(iter(results.values()))
    for measure_name in first:
        cells = "".join(f"{result[measure_name]:15.4g}" for result in results.values())
        print(f"{measure_name:20}{cells}")
    if not args.real:
        budgets = {"latencies-off": TARGET_PERCENT, "with-nics": TARGET_PERCENT_WITH_NICS}
        for name, percent in budgets.items():
            rss_mib, cpu_percent = results[name]["rss_mib"], results[name]["cpu_percent"]
            print(
                f"{name}: {rss_mib / TARGET_MIB:.2f} of the {TARGET_MIB} MiB budget, "
                f"{cpu_percent / percent:.2f} of the {percent}% budget"
            )


if __name__ == "__main__":
    main()
