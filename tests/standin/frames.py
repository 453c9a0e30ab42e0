"""What the stand-in plays: for each second and GPU, metric names and values in table units."""

import csv
import random
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from fastcol.metrics import BY_NAME, MIB
from fastcol.sources._nvml import SLOW_METRICS

LINK_RATES = ("nvlink_tx", "nvlink_rx")

# A recording's column names, where they are not the metrics' own, and the factor to table units.
COLUMNS = {
    "power_w": ("power", 1),
    "temp_c": ("temp", 1),
    "mem_used_mib": ("mem_used", 1),
    "mem_total_mib": ("mem_total", 1),
    "gpu_util_pct": ("gpu_util", 1),
    "mem_util_pct": ("mem_util", 1),
    "throttle_reasons": ("throttle", 1),
    **{f"{name}_active": (f"{name}_active", 100) for name in ("sm", "tensor", "dram", "fp16")},
    **{
        f"{name}_bytes_s": (name, 1 / MIB)
        for name in ("pcie_tx", "pcie_rx", "nvlink_tx", "nvlink_rx")
    },
}


def simulated(gpus, memory_mib, limit_w, seconds=60):
    """A made-up training load, the same on every call."""
    noise = random.Random(0)

    def frame(gpu, second):
        load = 0.05 if second % 20 == 19 else noise.uniform(0.75, 0.95)
        return {
            **{name: 0 for name, metric in BY_NAME.items() if not metric.unit},
            "gpu_util": min(100, round(load * 115)),
            "mem_util": round(load * 45),
            "sm_active": load * 90,
            "sm_occupancy": load * 30,
            "tensor_active": load * 55,
            "dram_active": load * 40,
            "fp64_active": 0,
            "fp32_active": load * 6,
            "fp16_active": load * 2,
            "mem_used": memory_mib * 3 // 4 + 64 * gpu,
            "mem_total": memory_mib,
            "power": round(limit_w * (0.12 + 0.8 * load), 2),
            "power_limit": limit_w,
            "temp": round(40 + gpu + load * 25),
            "mem_temp": round(45 + gpu + load * 25),
            "sm_clock": 1980 - 15 * noise.randrange(4),
            "mem_clock": 2619,
            "pcie_tx": round(load * 120),
            "pcie_rx": round(load * 900),
            "nvlink_tx": round(load * 41_000),
            "nvlink_rx": round(load * 40_000),
            "throttle": 4 if load > 0.93 else 0,
        }

    return [[frame(gpu, second) for gpu in range(gpus)] for second in range(seconds)]


class Recording(NamedTuple):
    frames: list  # each has the GPUs, then the instances
    instances: list  # each one's GPU, id and profile


def recorded(path):
    return read_recording(path).frames


def read_recording(path):
    """Each second's means from a CSV with `timestamp` in epoch seconds, `gpu`, and COLUMNS."""
    cells = defaultdict(lambda: defaultdict(list))
    with open(path, newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            if row.get("source", "fastcol") != "fastcol":
                continue
            unit = (int(row.get("instance") or -1), int(row["gpu"]), row.get("profile", ""))
            cell = cells[int(float(row["timestamp"])), unit]
            for column, text in row.items():
                name, factor = ({} if "source" in row else COLUMNS).get(column, (column, 1))
                if name in BY_NAME and text:
                    cell[name].append(float(text) * factor)
    seconds, units = (sorted(set(part)) for part in zip(*cells, strict=True))
    frames = [
        [
            {
                name: values[-1] if name == "throttle" else fmean(values)
                for name, values in cells[second, unit].items()
            }
            for unit in units
        ]
        for second in seconds
    ]
    for series in zip(*frames, strict=True):
        _hold_slow_values(series)
    gpus = [gpu for instance, gpu, _ in units if instance < 0]
    return Recording(
        frames, [(gpus.index(gpu), id_, name) for id_, gpu, name in units[len(gpus) :]]
    )


def _hold_slow_values(series):
    """What the agent reads once a window holds until its next reading."""
    for name in (*SLOW_METRICS, *(() if any("sm_active" in f for f in series) else LINK_RATES)):
        held = next((frame[name] for frame in series if name in frame), None)
        for frame in series if held is not None else ():
            held = frame.setdefault(name, held)
