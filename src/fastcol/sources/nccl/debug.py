"""Ranks, their NICs and warnings, from the lines that NCCL_DEBUG makes NCCL print."""

import re
import string
from collections.abc import Iterator
from typing import NamedTuple

from fastcol import limits
from fastcol.sources.logs.faults import MESSAGE_CHARS
from fastcol.wire.records import Scalar

COMMUNICATORS_MAX = 256  # remembered for a process
DEVICES_MAX = 64
_HOST_LETTERS = string.ascii_letters + string.digits + "._-"
# A warning names its source line and, from 2.30.7 on, its function.
_PREFIX = re.compile(
    r":(\d{1,9}):\d{1,9} \[(\d{1,4})\] (?:\S{1,200} (?:\(.{0,200}?\) )?)?NCCL (INFO|WARN) "
)
_STAMP = re.compile(r"\[(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)[^][]{0,20}\] $")
_INIT = re.compile(
    r"comm (0x[0-9a-f]{1,16}) rank (\d{1,9}) nranks (\d{1,9}) cudaDev (\d{1,4})"
    r"(?: nvmlDev (\d{1,4}))? busId ([0-9a-f]{1,16})"
    r"(?: parent (0x[0-9a-f]{1,16})(?: \w{5}Count (\d{1,9}))? color (-?\d{1,10}) key -?\d{1,10})?"
    r"(?: commId (0x[0-9a-f]{1,16}))? - Init COMPLETE"
)
_CHANNEL = re.compile(
    r"(\d{1,9})\[\w{1,16}\] -> (\d{1,9})\[\w{1,16}\] "
    r"\[(send|receive)\] via NET/IB\w{0,20}/(\d{1,4})"
)
_VIRTUAL = re.compile(r"Made virtual device \[(\d{1,4})\] name=([\w+.-]{1,200})", re.A)
_USED = re.compile(  # a rail and a plane may follow the port
    r"\[(\d{1,4})\](?:=\{([^{}]{1,400})\}|([\w+.-]{1,200}:\d{1,3})(?::-?\d{0,10}){0,2}/)", re.A
)
_PORT = re.compile(r"([\w+.-]{1,200}):(\d{1,3})", re.A)


class Line(NamedTuple):
    before: str  # other output that the line landed in
    stamp: str  # the local time, if NCCL printed one
    host: str
    pid: int
    device: int  # CUDA's number for it
    is_warning: bool
    text: str


class Splitter:
    """Learns the hosts' names, to tell them from text that runs into them."""

    def __init__(self, processes_max: int = limits.HOSTS_IN_JOB) -> None:
        self._processes_max = processes_max
        self._hosts: dict[int, str] = {}  # by pid

    def expect(self, host: str, pid: int) -> None:
        if len(self._hosts) >= self._processes_max:
            self._hosts.clear()
        self._hosts[pid] = host

    def split(self, line: str) -> Line | None:
        match = _PREFIX.search(line) if " NCCL " in line else None
        if not match:
            return None
        pid, start = int(match[1]), line[: match.start()]
        host = start[len(start.rstrip(_HOST_LETTERS)) :]
        if host.endswith(self._hosts.get(pid) or "\n"):
            host = self._hosts[pid]
        elif not 0 < len(host) <= limits.NAME_CHARS // 2:
            return None
        self.expect(host, pid)
        before = start.removesuffix(host)
        stamp = _STAMP.search(before[-48:]) if before else None
        before = before.removesuffix(stamp[0]) if stamp else before
        text, is_warning = line[match.end() :], match[3] == "WARN"
        return Line(before, stamp[1] if stamp else "", host, pid, int(match[2]), is_warning, text)


class Rank(NamedTuple):
    communicator: str
    rank: int
    ranks: int
    device: int
    nvml_index: int | None  # as the process sees it
    address: str  # see `faults.pci_address`
    time: int


class Process:
    """What one process's lines have told."""

    def __init__(self) -> None:
        self.ranks: dict[str, Rank] = {}  # by the communicator's address in the process
        self._changed: dict[tuple[str, int], Rank] = {}
        self._splits: dict[str, int] = {}
        self._ports: dict[int, list[str]] = {}  # by NCCL's number for a network device
        self._used: dict[tuple[int, int], set[int]] = {}  # by CUDA device and rank

    def take(self, line: Line, time: int) -> None:
        text = line.text
        if " via NET/" in text and (channel := _CHANNEL.search(text)):
            self._use(line.device, int(channel[1 if channel[3] == "send" else 2]), int(channel[4]))
        elif "Init COMPLETE" in text and (init := _INIT.search(text)):
            self._join(init, time)
        elif text.startswith("NET/IB : Using "):
            for number, merged, single in _USED.findall(text[:4096]):
                ports = _PORT.findall(merged or single)
                self._name(
                    int(number), [f"{n}/{p}" for names, p in ports for n in names.split("+")]
                )
        elif text.startswith("NET/IB") and (virtual := _VIRTUAL.search(text)):
            known = [port for ports in self._ports.values() for port in ports]
            ports = [
                next((port for port in known if port.startswith(f"{name}/")), f"{name}/1")
                for name in virtual[2].split("+")
            ]
            self._name(int(virtual[1]), ports)

    def changed_ranks(self) -> Iterator[tuple[Rank, list[str]]]:
        """The ranks that are new or have more NICs since the last call, and their ports."""
        changed, self._changed = self._changed, {}
        for rank in changed.values():
            numbers = self._used.get((rank.device, rank.rank), ())
            ports = {port for number in numbers for port in self._ports.get(number, ())}
            yield rank, sorted(ports)[: limits.PEERS_IN_RECORD]

    def on_device(self, device: int) -> Rank | None:
        return next((rank for rank in self.ranks.values() if rank.device == device), None)

    def holding(self, rank: int, ranks: int) -> Rank | None:
        """A rank on the one GPU that has this place in a communicator, if that is clear."""
        fitting = [one for one in self.ranks.values() if (one.rank, one.ranks) == (rank, ranks)]
        gpus = {one.address: one for one in fitting or self.ranks.values()}
        return gpus.popitem()[1] if len(gpus) == 1 else None

    def _name(self, number: int, ports: list[str]) -> None:
        if number < DEVICES_MAX:
            self._ports[number] = [
                port for port in ports[:8] if 2 < len(port) <= 72 and port[0] != "/"
            ]

    def _use(self, device: int, rank: int, number: int) -> None:
        """A channel's line names no communicator, and may come before or after its start."""
        if number >= DEVICES_MAX or number in self._used.get((device, rank), ()):
            return
        if (device, rank) in self._used or len(self._used) < COMMUNICATORS_MAX:
            self._used.setdefault((device, rank), set()).add(number)
            for one in self.ranks.values():
                if (one.device, one.rank) == (device, rank):
                    self._change(one)

    def _join(self, match: re.Match[str], time: int) -> None:
        handle, rank, ranks, device, index, bus, parent, count, color, name = match.groups()
        if int(rank) >= int(ranks):
            return
        if not name and parent in self.ranks:
            # A split has no id of its own, but every rank splits its parent in the same order.
            self._splits[parent] = self._splits.get(parent, 0) + 1
            name = f"{self.ranks[parent].communicator}/{count or self._splits[parent]}.{color}"
        number = int(bus, 16)
        address = f"{number >> 20:04x}:{number >> 12 & 0xFF:02x}:{number >> 4 & 0xFF:02x}"
        name = (name or f"{ranks} ranks")[-limits.NAME_CHARS :]
        self._splits.pop(handle, None)
        self.ranks.pop(handle, None)
        if len(self.ranks) >= COMMUNICATORS_MAX:
            self._splits.pop(self.ranks.popitem()[0], None)  # the first ones span the job
        place = int(rank), int(ranks), int(device), int(index) if index else None
        self.ranks[handle] = Rank(name, *place, address, time)
        self._change(self.ranks[handle])

    def _change(self, rank: Rank) -> None:
        if len(self._changed) < COMMUNICATORS_MAX:
            self._changed[rank.communicator, rank.rank] = rank


def warning_fields(line: Line) -> dict[str, Scalar]:
    message = "".join(c if c.isprintable() else " " for c in line.text[:MESSAGE_CHARS]).strip()
    device = re.search(r"\bhca ([\w.-]{1,64})", line.text, re.A)
    return {"message": message} | ({"hca": device[1]} if device else {})
