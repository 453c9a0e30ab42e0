"""A live fleet at the agent's cadence: cost, memory, disk, acknowledgements and restart.

Sealing comes once in ten minutes. So that a run need not wait for it, the agents first hand in one
past block, which the server seals while they go on live; that cost is spread over ten minutes.
"""

import resource
import shutil
import signal
import time
from contextlib import closing
from pathlib import Path

from bench import senders
from bench import workload as w
from bench.servers import Fastcol, cpu_seconds, family, memory_mib, percentile
from fastcol.metrics import WINDOW_S
from tests.processes import wait_for

CORE_PERCENT_MAX = {4096: 5}
DESCRIPTORS_SPARE = 600


def run(args, folder, report):
    agents = w.Agents()
    for gpus in args.fleets:
        report.section(f"A live fleet of {gpus:,} simulated GPUs")
        _hold(gpus, agents, folder / str(gpus), report)
        shutil.rmtree(folder / str(gpus))


def _hold(gpus, agents, folder, report):
    hosts = gpus // w.GPUS_IN_HOST
    connections = min(hosts, resource.getrlimit(resource.RLIMIT_NOFILE)[1] - DESCRIPTORS_SPARE)
    if connections < hosts:
        report.note(f"{hosts:,} hosts share {connections:,} connections: `ulimit -Hn` is too low")
    block = (int(time.time()) // w.HOUR_S - 1) * w.HOUR_S

    server = Fastcol(folder)
    try:
        senders.flood(server.address, min(hosts, 64), _past_block(agents, hosts, block))
    finally:
        server.stop(signal.SIGKILL)
    with (
        Fastcol(folder) as server,
        closing(senders.Live(server.address, agents, hosts, connections)) as live,
    ):
        report.figure("Restart after a kill with ten minutes unsealed, s", server.start_s)
        journal, memory = set(folder.glob("journal/*.log")), []

        def is_sealed():
            memory.append(memory_mib(server.pid))
            time.sleep(0.5)
            return not any(path.exists() for path in journal)

        time.sleep(w.SEND_EVERY_S + 1)  # each agent's first batch, for which the catalog is read
        report.figure("Longest acknowledgement as all reconnect, ms", 1000 * max(live.take_waits()))
        _, sealing_cpu_s, sealing_s = _cost(server, lambda: wait_for(is_sealed, 3600))
        sealing_waits = live.take_waits()
        alerting = next(pid for pid in family(server.pid) if b"alerting" in _command(pid))
        alerts_s = cpu_seconds(alerting)
        share, _, seconds = _cost(server, lambda: time.sleep(WINDOW_S))
        alerts_percent = 100 * (cpu_seconds(alerting) - alerts_s) / seconds
        waits = live.take_waits()
        seen = server.ask(metric="power", step="total", **{"from": block, "to": block + w.BLOCK_S})
        assert seen["series"][0]["seconds"] == [gpus * w.BLOCK_S], "samples are missing"

    percent = 100 * (share + (sealing_cpu_s - share * sealing_s) / w.BLOCK_S)
    report.figure("Taking in, sealing and checking alerts, % of a core", percent)
    report.figure(
        "  less the alerts' process", percent - alerts_percent, CORE_PERCENT_MAX.get(gpus)
    )
    report.figure("Peak memory of all the server's processes, MiB", max(memory))
    report.figure("Acknowledgement p99, ms", 1000 * percentile(waits, 0.99), 250)
    report.figure("  while sealing", 1000 * percentile(sealing_waits, 0.99), 250)
    report.figure("Batches acknowledged, % of those due", 100 * len(waits) / (hosts * 7))


def _command(pid):
    return Path(f"/proc/{pid}/cmdline").read_bytes()


def _cost(server, wait):
    """The server's share of a core, CPU-seconds and seconds."""
    before, began = cpu_seconds(server.pid), time.monotonic()
    wait()
    cpu_s, seconds = cpu_seconds(server.pid) - before, time.monotonic() - began
    return cpu_s / seconds, cpu_s, seconds


def _past_block(agents, hosts, start):
    """The records that agents would have sent, though in one batch a host."""
    for host in range(hosts):
        yield host, w.label_batch(host, start)
        records = [
            record
            for make, step in ((agents.samples, w.SEND_EVERY_S), (agents.rollups, WINDOW_S))
            for at in range(start, start + w.BLOCK_S, step)
            for record in make(host, at)
        ]
        yield host, w.batch(host, records)
