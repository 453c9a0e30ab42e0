"""The GPUs and MIG instances that a job can hold, under each name that they go by."""

import os
import re
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from fastcol.sources.jobs import files
from fastcol.sources.sink import Subject

INDEX = "index"
MINOR = "minor"
GRES_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf", "/var/spool/slurmd/conf-cache")


class Device(NamedTuple):
    subject: Subject
    gpu: int  # NVML's index
    minor: int | None
    instance: int | None  # None for a whole GPU
    uuids: tuple[str, ...]
    pids: frozenset[int] | None  # None where the driver does not tell


class Devices:
    def __init__(self, devices: Iterable[Device]) -> None:
        self.all = list(devices)
        self.has_mig = any(device.instance is not None for device in self.all)
        self._named: dict[str, Subject] = {}
        self._numbered: dict[str, dict[str, Subject]] = {INDEX: {}, MINOR: {}}
        for subject, index, minor, instance, uuids, _ in self.all:
            self._named |= dict.fromkeys(uuids, subject)
            if instance is None:
                self._numbered[INDEX][str(index)] = self._numbered[MINOR][str(minor)] = subject
                self._named[f"nvidia{minor}"] = subject
            else:
                parent = subject.id.partition("/")[0]
                names = f"{index}.{instance}", f"nvidia{minor}/gi{instance}"
                self._named |= dict.fromkeys((*names, f"MIG-{parent}/{instance}"), subject)

    def find(
        self, words: Sequence[str], numbering: str | None, used: Set[Subject] = frozenset()
    ) -> set[Subject] | None:
        """None if the numbers can be read two ways and nothing tells which.

        The devices that the job has `used` overrule `numbering`, if they fit only one reading.
        """
        readings = {
            name: {found for word in words if (found := table.get(word) or self._name(word))}
            for name, table in self._numbered.items()
        }
        fitting = [reading for reading in readings.values() if used <= reading]
        if len(fitting) == 1:
            return fitting[0]
        if numbering or readings[INDEX] == readings[MINOR]:
            return readings[numbering or INDEX]
        return None

    def _name(self, word: str) -> Subject | None:
        # A shared device's replica, or an older driver's compute instance, follows the name.
        return self._named.get(word) or self._named.get(re.sub(r"(::|/vgpu|/)\d+$", "", word))


def slurm_numbering(root: str) -> tuple[str | None, str]:
    """What Slurm's GPU numbers are, by its gres.conf, and the reason."""
    folders = [root + folder for folder in GRES_FOLDERS]
    if config := os.environ.get("SLURM_CONF"):
        folders.insert(0, os.path.dirname(config))
    for folder in folders:
        path = f"{folder}/gres.conf"
        if (data := files.read(path, 1 << 20)) is None:
            continue
        lines = [line.partition(b"#")[0] for line in data.lower().splitlines()]
        detection = set(re.findall(rb"autodetect=(\w+)", b" ".join(lines)))
        is_for_all = any(b"autodetect=" in line and b"nodename=" not in line for line in lines)
        has_files = any(b"file=" in line and b"name=gpu" in line for line in lines)
        if detection == {b"nvml"} and (is_for_all or not has_files):
            return INDEX, f"{path} has AutoDetect=nvml"
        if has_files and detection <= {b"off"}:
            return MINOR, f"{path} lists device files"
        return None, f"{path} does not settle it for every node"
    return None, "no gres.conf was found"
