"""A control group's limits and totals, under the names of a job's fields."""

import os
import re

from fastcol.metrics import MIB
from fastcol.sources import files

NO_LIMIT = 2**62  # v1's way to say so
SUBGROUPS_MAX = 64


def subtree(folder: str) -> list[str]:
    found = [folder]
    for parent in found:
        names = sorted(files.entries(parent, folders=True))
        found += [f"{parent}/{name}" for name in names[: SUBGROUPS_MAX - len(found)]]
    return found


class Usage:
    """`totals` keeps the last values that could be read, since a group goes with its job."""

    def __init__(self, mount: str, path: str, is_unified: bool) -> None:
        self.totals: dict[str, float] = {}
        self._mount, self._path, self._is_unified = mount, path, is_unified
        self._kills: dict[str, int] = {}
        # The kernel tells of changes to this file.
        self.events = f"{mount}{path}/memory.events" if is_unified else None

    def read(self) -> None:
        if self._is_unified:
            self._read_v2(self._mount + self._path)
        else:
            self._read_v1()

    def _read_v2(self, folder: str) -> None:
        cpu = files.read(f"{folder}/cpu.stat", 4096)
        self._grow("cpu_s", _entry(cpu, b"usage_usec "), 1e-6)
        self._grow("cpu_throttled_s", _entry(cpu, b"throttled_usec "), 1e-6)
        self._grow("io_stall_s", _entry(files.read(f"{folder}/io.pressure", 512), b"total="), 1e-6)
        self._grow("oom_kills", _entry(files.read(f"{folder}/memory.events", 512), b"oom_kill "), 1)
        # Before Linux 5.19 the peak is that of the readings.
        peak = _number(f"{folder}/memory.peak") or _number(f"{folder}/memory.current")
        self._grow("mem_peak_mib", peak, 1 / MIB)
        quota, _, period = (files.read(f"{folder}/cpu.max", 64) or b"").partition(b" ")
        self._limit(
            _number(f"{folder}/memory.max"),
            files.read(f"{folder}/cpuset.cpus", 4096),
            files.number(quota),
            files.number(period),
        )

    def _read_v1(self) -> None:
        cpu, used, cpuset, memory, unified = (
            f"{self._mount}/{name}{self._path}"
            for name in ("cpu", "cpuacct", "cpuset", "memory", "unified")
        )
        self._grow("cpu_s", _number(f"{used}/cpuacct.usage"), 1e-9)
        throttled = _entry(files.read(f"{cpu}/cpu.stat", 4096), b"throttled_time ")
        self._grow("cpu_throttled_s", throttled, 1e-9)
        self._grow("io_stall_s", _entry(files.read(f"{unified}/io.pressure", 512), b"total="), 1e-6)
        self._grow("mem_peak_mib", _number(f"{memory}/memory.max_usage_in_bytes"), 1 / MIB)
        # v1 counts a kill in the victim's own group only, which goes with its step.
        for folder in subtree(memory):
            kills = _entry(files.read(f"{folder}/memory.oom_control", 512), b"oom_kill ")
            if kills or (kills == 0 and folder == memory):
                self._kills[os.path.relpath(folder, memory)] = kills or 0
        self._grow("oom_kills", sum(self._kills.values()) if self._kills else None, 1)
        self._limit(
            _number(f"{memory}/memory.limit_in_bytes"),
            # A pod's set is the whole host's, copied down.
            None if "kubepods" in self._path else files.read(f"{cpuset}/cpuset.cpus", 4096),
            _number(f"{cpu}/cpu.cfs_quota_us"),
            _number(f"{cpu}/cpu.cfs_period_us"),
        )

    def _grow(self, name: str, value: int | None, factor: float) -> None:
        if value is not None and value * factor < 2**31:
            self.totals[name] = max(round(value * factor, 3), self.totals.get(name, 0))

    def _limit(
        self, memory: int | None, cpuset: bytes | None, quota: int | None, period: int | None
    ) -> None:
        if memory and memory < NO_LIMIT:
            self.totals["mem_limit_mib"] = round(memory / MIB, 3)
        spans = re.findall(rb"(\d{1,6})(?:-(\d{1,6}))?", cpuset or b"")
        cores = sum(int(last or first) - int(first) + 1 for first, last in spans)
        limits = (cores, quota / period if quota and period else 0)
        if cpus := min((limit for limit in limits if 0 < limit < 2**31), default=0):
            self.totals["cpus"] = cpus


def _number(path: str) -> int | None:
    return files.number(files.read(path, 64))


def _entry(data: bytes | None, label: bytes) -> int | None:
    words = (data or b"").partition(label)[2].split(None, 1)
    return files.number(words[0]) if words else None
