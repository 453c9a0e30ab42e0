"""What held the work back, and how much memory it used. Each job is judged by its own figures."""

from typing import Any

import numpy as np

from fastcol_server.core.query.readings import Floats
from fastcol_server.features.jobs.plan.workload import Workload, percentiles

MIB_IN_GIB = 1024
PIPE_PERCENT = 50
DRAM_PERCENT = 60
FULL = 0.9
# Links do not report their capacity: these are half of one direction of PCIe 4 x16 and NVLink 3.
PCIE_GIB_S, NVLINK_GIB_S = 15, 140
MEMORY_BINS_GIB = (5, 10, 20, 24, 32, 40, 48, 80, 96, 141, 192)

RULES = {
    "tensor": f"tensor cores were active {PIPE_PERCENT}% of the time or more",
    "fp64": f"FP64 units were active {PIPE_PERCENT}% of the time or more",
    "memory_bandwidth": f"memory was read or written {DRAM_PERCENT}% of the time or more",
    "memory_size": f"peak memory reached {FULL:.0%} of the GPU's",
    "interconnect": f"a GPU's mean traffic, both ways together, reached {PCIE_GIB_S} GiB/s on PCIe "
    f"or {NVLINK_GIB_S} GiB/s on NVLink",
    "power": f"mean power reached {FULL:.0%} of the limit",
}


def bound(jobs: Workload) -> dict[str, dict[str, float]]:
    figure = jobs.figures
    pcie = figure["pcie"] - PCIE_GIB_S * MIB_IN_GIB
    nvlink = figure["nvlink"] - NVLINK_GIB_S * MIB_IN_GIB
    excess = {
        "tensor": figure["tensor_active"] - PIPE_PERCENT,
        "fp64": figure["fp64_active"] - PIPE_PERCENT,
        "memory_bandwidth": figure["dram_active"] - DRAM_PERCENT,
        "memory_size": figure["mem_peak_mib"] - FULL * figure["mem_total_mib"],
        # One busy link is enough to say yes, but it takes both to say no.
        "interconnect": np.where(np.fmax(pcie, nvlink) >= 0, 0, np.maximum(pcie, nvlink)),
        "power": figure["power"] - FULL * figure["power_limit"],
    }
    return {name: _shares(jobs, excess[name]) for name in RULES}


def _shares(jobs: Workload, excess: Floats) -> dict[str, float]:
    chosen = {"bound": excess >= 0, "not_bound": excess < 0, "unknown": np.isnan(excess)}
    return {name: jobs.share(flags) for name, flags in chosen.items()}


def memory(jobs: Workload) -> dict[str, Any]:
    peaks = jobs.figures["mem_peak_mib"] / MIB_IN_GIB
    known = ~np.isnan(peaks)
    peaks, hours = peaks[known], jobs.gpu_hours[known]
    median = p95 = peak = None
    shares = np.zeros(len(MEMORY_BINS_GIB) + 1)
    if hours.any():
        (median, p95), peak = percentiles(peaks, hours, (0.5, 0.95)), float(peaks.max())
        shares += np.bincount(np.searchsorted(MEMORY_BINS_GIB, peaks), hours, len(shares))
        shares /= jobs.gpu_hours.sum()
    bins = zip((*MEMORY_BINS_GIB, None), shares.tolist(), strict=True)
    return {
        "median_gib": median,
        "p95_gib": p95,
        "peak_gib": peak,
        "unknown": jobs.share(~known) if hours.any() else 1.0,
        "bins": [{"up_to_gib": size, "share": share} for size, share in bins],
    }
