"""Asks `dcgmi dmon`, and reads its answer."""

from collections import Counter
from collections.abc import Iterator, Mapping

from fastcol.agent.doctor.compare.readings import DCGMI, Reading, number
from fastcol.metrics import BY_NAME, ZERO_IS_MISSING
from fastcol.sources._nvml import GPM_IDS

UUID_FIELD = 54  # DCGM's own numbers for GPUs need not be NVML's
# DCGM's id for the first of each metric's names in the table.
FIELD_IDS = {
    "gpu_util": 203, "mem_util": 204, "mem_used": 252, "mem_total": 250, "power": 155,
    "power_limit": 164, "energy": 156, "temp": 150, "mem_temp": 140, "sm_clock": 100,
    "mem_clock": 101, "throttle": 112, "pcie_replays": 202, "ecc_corrected": 312,
    "ecc_uncorrected": 313, "sm_active": 1002, "sm_occupancy": 1003, "tensor_active": 1004,
    "dram_active": 1005, "fp64_active": 1006, "fp32_active": 1007, "fp16_active": 1008,
    "pcie_tx": 1009, "pcie_rx": 1010, "nvlink_tx": 1011, "nvlink_rx": 1012,
}  # fmt: skip


def fields(has_gpm: bool) -> dict[str, int]:
    """Without GPM, asking for activity would start DCGM's profiler and lock a job's Nsight out."""
    return {name: id_ for name, id_ in FIELD_IDS.items() if has_gpm or name not in GPM_IDS}


def monitor(asked: Mapping[str, int], seconds: int) -> list[str]:
    ids = ",".join(map(str, [UUID_FIELD, *asked.values()]))
    return [DCGMI, "dmon", "-e", ids, "-d", "1000", "-c", str(seconds)]


def read_monitor(text: str, asked: Mapping[str, int], start: float) -> Iterator[Reading]:
    rows: Counter[str] = Counter()
    for cells in map(str.split, text.splitlines()):
        # A row with an empty cell cannot be lined up.
        if len(cells) != 3 + len(asked) or cells[0] != "GPU" or not cells[2].startswith("GPU-"):
            continue
        rows[uuid := cells[2]] += 1
        for name, cell in zip(asked, cells[3:], strict=True):
            value, factor = number(cell), next(iter(BY_NAME[name].dcgm.values()))
            if value is not None and not (value == 0 and name in ZERO_IS_MISSING):
                yield Reading(DCGMI, uuid, name, start + rows[uuid], value * factor)
