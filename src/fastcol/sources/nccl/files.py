"""Finds NCCL's logs among the files that a process is writing.

No path that a user chose is ever opened, so a link cannot lead the agent to another's file.
"""

import os
import re
import stat
from collections.abc import Iterator
from itertools import islice

from fastcol.sources import files
from fastcol.sources.jobs.processes import Processes
from fastcol.sources.logs.follow import READING

DESCRIPTORS_MAX = 4096
_STREAMS = ("1", "2")
_NAMED = re.compile(r"-pid\d+\.log$|nccl[^/]*$", re.I)

Identity = tuple[int, int]


def _debug_file(root: str, pid: int) -> re.Pattern[str] | None:
    told = Processes(root).environment(pid, ["NCCL_DEBUG_FILE"]) or {}
    name = os.path.basename(told.get("NCCL_DEBUG_FILE", ""))
    start, *others = map(re.escape, re.split(r"%[hp]", name))
    return re.compile(f"/{'[^/]*'.join([start, *others[-1:]])}$") if name else None


def inner_pid(root: str, pid: int) -> int:
    """The number that a process knows itself by, which in a container is another."""
    status = files.read(f"{root}/proc/{pid}/status") or b""
    match = re.search(rb"^NSpid:.*\s(\d+)$", status, re.M)
    return int(match[1]) if match else pid


def candidates(root: str, pid: int) -> Iterator[tuple[Identity, str]]:
    """The plain files that it has open for writing, and that may be NCCL's. Raises OSError."""
    debug_file = _debug_file(root, pid)
    with os.scandir(f"{root}/proc/{pid}/fd") as listing:
        links = [(entry.name, entry.path) for entry in islice(listing, DESCRIPTORS_MAX)]
    for number, link in links:
        try:
            target = os.readlink(link)
            is_named = _NAMED.search(target) or (debug_file and debug_file.search(target))
            if is_named or number in _STREAMS:
                found = os.stat(link)
                if stat.S_ISREG(found.st_mode) and _is_written(link, found.st_ino):
                    yield (found.st_dev, found.st_ino), link
        except OSError:  # it has been closed
            continue


def _is_written(link: str, inode: int) -> bool:
    """Linux gives the inode beside the flags from 5.14 on, so both are known to be one file's."""
    folder, _, number = link.rpartition("/")
    info = files.read(f"{folder}info/{number}", 1024) or b""
    flags, told = re.search(rb"flags:\s+([0-7]+)", info), re.search(rb"\nino:\s+(\d+)", info)
    is_same = not told or int(told[1]) == inode
    return bool(flags and is_same and int(flags[1], 8) & (os.O_WRONLY | os.O_RDWR))


def open_log(identity: Identity, link: str) -> int | None:
    """The process may have put something else there since, so look before opening it to read."""
    try:
        handle = os.open(link, os.O_PATH)
    except OSError:
        return None
    try:
        found = os.fstat(handle)
        if (found.st_dev, found.st_ino) != identity or not stat.S_ISREG(found.st_mode):
            return None
        return os.open(f"/proc/self/fd/{handle}", READING)
    except OSError:
        return None
    finally:
        os.close(handle)
