"""Finds a worker's GPUs. NVML is asked in a child, so a driver that hangs cannot hold the job."""

import json
import sys
from collections.abc import Sequence
from contextlib import suppress

from fastcol.runs.forking import output_of
from fastcol.runs.launch import Launch

TIMEOUT_S = 20


def find(pid: int, visible: str | None, launch: Launch) -> list[str]:
    """UUIDs. `visible` is CUDA_VISIBLE_DEVICES."""
    if visible is not None and visible.strip() in ("", "-1"):
        return []
    devices = []
    with suppress(ValueError):
        words = [sys.executable, "-P", "-m", __name__, str(pid)]
        devices = json.loads(output_of(words, TIMEOUT_S) or "[]")
    return choose(devices, visible, launch)


def choose(devices: Sequence[tuple[str, bool]], visible: str | None, launch: Launch) -> list[str]:
    """`devices` has those that NVML lists here, and whether it shows the worker on each."""
    if used := [uuid for uuid, is_used in devices if is_used]:
        return used
    uuids = [uuid for uuid, _ in devices]
    if visible is not None:  # inside a job, NVML and CUDA both count only the job's GPUs
        known, uuids = uuids, []
        for word in map(str.strip, visible.split(",")):
            if word.isdecimal():
                found = known[int(word) : int(word) + 1]
            else:  # a UUID may be shortened
                found = [uuid for uuid in known if len(word) > 4 and uuid.startswith(word)]
                found = found or [word] * (word.startswith("GPU-") and len(word) == 40)
            if not found:  # CUDA stops here too
                break
            uuids += found[:1]
    if launch.workers > 1 and launch.local_rank is not None and len(uuids) > 1:
        return uuids[launch.local_rank : launch.local_rank + 1] if visible else []
    return uuids if visible else []


def _devices(pid: int) -> list[tuple[str, bool]]:
    import pynvml

    found = []
    pynvml.nvmlInit()
    for index in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError):  # one that is another job's
            device = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid, pids = pynvml.nvmlDeviceGetUUID(device), []
            with suppress(pynvml.NVMLError):
                pids = [one.pid for one in pynvml.nvmlDeviceGetComputeRunningProcesses_v2(device)]
            found.append((uuid, pid in pids))
    return found


if __name__ == "__main__":
    print(json.dumps(_devices(int(sys.argv[1]))))
