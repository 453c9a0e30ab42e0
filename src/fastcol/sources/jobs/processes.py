"""What /proc tells of a process."""

import functools
import os
import pwd
import re
from collections.abc import Iterable
from typing import NamedTuple

from fastcol.sources import files
from fastcol.sources.boot import boot_time

ENVIRONMENT_BYTES = 512 << 10
TICKS_PER_S = os.sysconf("SC_CLK_TCK")
ANCESTORS_MAX = 8
# Their children are the workers of one job.
LAUNCHERS = {
    *("torchrun", "pt_elastic", "deepspeed", "accelerate"),
    *("mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "hydra_pmi_proxy"),
}


class Process(NamedTuple):
    pid: int
    parent: int
    uid: int
    command: str
    after_boot_s: float

    @property
    def start(self) -> float:
        return boot_time() + self.after_boot_s


def variables(data: bytes, names: Iterable[str]) -> dict[str, str]:
    """The named ones from NAME=VALUE entries that end in NUL. The rest may be secrets."""
    found = {}
    data = b"\0" + data
    for name in names:
        prefix = b"\0%s=" % name.encode()
        begin = data.find(prefix) + len(prefix)
        if begin >= len(prefix) and (end := data.find(b"\0", begin)) > begin:
            # A list of UUIDs is longer than any name may be.
            is_list = name.startswith("CUDA_")
            value = data[begin:end]
            found[name] = value[:4096].decode(errors="replace") if is_list else files.text(value)
    return found


class Processes:
    def __init__(self, root: str) -> None:
        self._root = root

    def find(self, pid: int) -> Process | None:
        """None if it has gone, or is hidden."""
        head, _, tail = (self._read(pid, "stat") or b"").rpartition(b")")
        numbers = tail.split()
        uid = re.search(rb"^Uid:\s+(\d+)", self._read(pid, "status") or b"", re.M)
        if len(numbers) < 20 or not uid:
            return None
        command = files.text(head.partition(b"(")[2])
        return Process(pid, int(numbers[1]), int(uid[1]), command, int(numbers[19]) / TICKS_PER_S)

    def exists(self, pid: int) -> bool:
        return os.access(f"{self._root}/proc/{pid}", os.F_OK)

    def leader(self, process: Process) -> Process:
        """The process that started this one as a worker, or itself."""
        for _ in range(ANCESTORS_MAX):
            parent = self.find(process.parent) if process.parent > 1 else None
            if not parent or parent.uid != process.uid:
                break
            if parent.command != process.command and parent.command not in LAUNCHERS:
                break
            process = parent
        return process

    def environment(self, pid: int, names: Iterable[str]) -> dict[str, str] | None:
        """None if this user may not read it."""
        try:
            data = files.read_or_raise(f"{self._root}/proc/{pid}/environ", ENVIRONMENT_BYTES)
        except PermissionError:
            return None
        except OSError:
            return {}
        return variables(data, names)

    def title(self, pid: int) -> str:
        return files.text(self._read(pid, "cmdline") or b"")

    def control_groups(self, pid: int) -> list[str]:
        lines = (self._read(pid, "cgroup") or b"").decode(errors="replace").splitlines()
        return [line.split(":", 2)[-1] for line in lines]

    def _read(self, pid: int, name: str) -> bytes | None:
        return files.read(f"{self._root}/proc/{pid}/{name}", 8192)


@functools.lru_cache(256)
def user_name(root: str, uid: int) -> str:
    """Remembered, since asking may mean asking a directory server."""
    if root:
        accounts = files.read(f"{root}/etc/passwd", 1 << 20) or b""
        if match := re.search(rb"^([^:\n]+):[^:\n]*:%d:" % uid, accounts, re.M):
            return files.text(match[1])
    try:
        return files.text(os.fsencode(pwd.getpwuid(uid).pw_name))
    except (KeyError, OverflowError):
        return str(uid)
