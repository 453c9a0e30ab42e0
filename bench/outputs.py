"""What a scrape, forwarding and an export cost the server, in CPU time."""

import os
import subprocess
import time

from bench import workload as w
from fastcol.metrics import WINDOW_S
from fastcol_server.core.query.request import Parameters
from fastcol_server.features.prometheus import specs
from fastcol_server.features.prometheus.outputs import scrape
from fastcol_server.features.prometheus.outputs.forwarder import Forwarder
from fastcol_server.features.prometheus.outputs.progress import Progress, SeriesOptions
from tests.processes import FASTCOL
from tests.rig import T0, Rig

LIVE_WINDOWS = 4


def run(args, folder, report):
    report.section(f"Outputs of {args.gpus:,} simulated GPUs")
    rig, agents = Rig(folder), w.Agents()
    end = rig.now = T0 + w.BLOCK_S
    for host in range(args.gpus // w.GPUS_IN_HOST):
        sent = (agents.batches(host, at) for at in range(T0, end, w.SEND_EVERY_S))
        rig.pipeline.submit([w.label_batch(host, T0), *(one for some in sent for one in some)])

    asked = Parameters([], [*specs.METRICS.parameters], end)
    for _ in range(2):  # the first one also works out the labels
        page, seconds = _timed(lambda: "".join(scrape.page(rig.planner, asked)))
    report.figure("A scrape: series", page.count("}"))
    report.figure("A scrape: MB before gzip", len(page) / 1e6)
    report.figure("A scrape: CPU-seconds", seconds)

    sizes, progress = [], Progress(T0)
    given = rig.planner, progress, lambda body: sizes.append(len(body))
    forwarder, seconds = Forwarder(*given, SeriesOptions(), 0), 0
    for rig.now in range(T0 + WINDOW_S, T0 + (LIVE_WINDOWS + 1) * WINDOW_S, WINDOW_S):
        seconds += _timed(forwarder.step)[1]
    report.figure("Forwarding live: % of a core", 100 * seconds / (LIVE_WINDOWS * WINDOW_S))
    report.figure("Forwarding live: bytes a sample", sum(sizes) / progress.sent)
    rig.now, behind_s = end, end - progress.at
    report.figure("Catching up: times as fast as live", behind_s / _timed(forwarder.step)[1])
    rig.store.seal_all()
    rig.close()

    for form in ("csv", "parquet"):
        (_, short_mib), (seconds, mib) = (_export(folder, form, n) for n in (200, w.BLOCK_S))
        rows = args.gpus * len(w.METRICS) * w.BLOCK_S
        report.figure(f"Export to {form}: million rows a CPU-second", rows / seconds / 1e6)
        report.figure(f"Export to {form}: peak MiB", mib)
        report.figure("  over that of a third of the range", mib / short_mib, 1.5)


def _timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def _export(folder, form, seconds):
    """CPU-seconds, and the highest resident memory that was seen."""
    words = ["--data", folder, "--format", form, "--step", "1s", "--to", str(T0 + seconds)]
    command = [*FASTCOL, "export", *words, "--metric", ",".join(w.METRICS)]
    peak_kib = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.stdout.read1(1 << 20):
            with open(f"/proc/{process.pid}/status") as status:
                peaks = (int(line.split()[1]) for line in status if line.startswith("VmHWM"))
                peak_kib = next(peaks, peak_kib)
        _, ending, usage = os.wait4(process.pid, 0)
    assert ending == 0
    return usage.ru_utime + usage.ru_stime, peak_kib / 1024
