"""Works out a node's list of GPUs as slurmd does. Slurm's GPU numbers are positions in it."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fastcol import hostlist
from fastcol.sources.jobs.devices import INDEX, Numbering
from fastcol.sources.jobs.slurm_conf import Reader

# slurmd makes the first when it gets its files from the controller, and then ignores /etc.
FOLDERS = ("/run/slurm/conf", "/etc/slurm", "/etc/slurm-llnl", "/var/spool/slurmd/conf-cache")
GPUS_MAX = 256
_FILE = re.compile(r".*/nvidia(?:(\d{1,3})|\[([\d,-]+)\])", re.A)
_GRES = re.compile(r"gpu(?::([^:]*[^:\d][^:]*|\d+(?=:)))?(?::no_consume)?(?::(\d{1,6}))?", re.A)


class Order(NamedTuple):
    numbering: Numbering
    reason: str


class GpuList:
    """What the files said when it was made. `conf` is slurm.conf's path, if slurmd has told it."""

    def __init__(self, root: str, names: Sequence[str], conf: str | None) -> None:
        self.reader = Reader(root)
        self._names = names
        self._path = ""
        self._detection = "off"
        self._files: list[tuple[str, int]] = []  # each one's type and minor number
        self._counts: list[tuple[str, int]] | None = None  # by type, if slurm.conf has the node
        self._fewest = GPUS_MAX  # that slurm.conf gives a node with any
        self._problem = ""
        try:
            self._read(root, conf)
        except ValueError as error:
            self._problem = str(error)

    def order(self, minors: Mapping[int, int | None]) -> Order:
        """`minors` has the host's GPUs, by NVML's index."""
        if self._problem:
            return Order(None, self._problem)
        listed = self._listed()
        if self._detection == "off":
            if self._counts is None and len({kind for kind, _ in self._files}) > 1:
                return Order(None, f"slurm.conf does not order {self._names[0]}'s types of GPU")
            if listed:
                return Order(tuple(listed), f"{self._path} lists device files")
            return Order(None, f"{self._path} has no GPUs for {self._names[0]}")

        reason = f"{self._path} has AutoDetect={self._detection}"
        on_host = max(minors, default=-1) + 1
        if self._counts is None:
            count = len(listed) or min(on_host, self._fewest)
        else:
            count = sum(number for _, number in self._counts)
        has_all = count == on_host
        if not (has_all or (listed and len(listed) == count)):
            return Order(
                None, f"{reason}, and slurm.conf has {count} GPUs where NVML has {on_host}"
            )
        if has_all and self._detection == "nvml":
            return Order(INDEX, reason)
        known = [minor for _, minor in sorted(minors.items()) if minor is not None]
        by_index = [minor for minor in known if has_all or minor in listed]
        if not len(by_index) == len(set(by_index)) == count:
            return Order(None, f"{reason}, and NVML does not show all of those GPUs")
        if self._detection == "nvml":
            return Order(tuple(by_index), reason)
        # Without NVML Slurm sorts by device file, and `full` may have used either.
        if self._detection == "nvidia" or by_index == sorted(by_index):
            return Order(tuple(sorted(by_index)), reason)
        return Order(None, f"{reason}, which may order the GPUs in two ways")

    def _listed(self) -> list[int]:
        """slurm.conf says which types come first, and how many of each are taken."""
        if self._counts is None:
            return [minor for _, minor in self._files]
        listed: list[int] = []
        for wanted, count in self._counts:
            fitting = (minor for kind, minor in self._files if wanted in ("", kind))
            listed += [minor for minor in fitting if minor not in listed][:count]
        return listed

    def _read(self, root: str, conf: str | None) -> None:
        own = os.environ.get("SLURM_CONF")
        usual = [*([own] if own else ()), *(f"{root}{folder}/slurm.conf" for folder in FOLDERS)]
        for path in [root + conf] if conf else usual:
            self._path = os.path.join(os.path.dirname(path), "gres.conf")
            if self.reader.exists(self._path):
                if self.reader.exists(path):
                    self._read_nodes(path)
                self._read_gres()
                return
        raise ValueError(f"{self._path} cannot be read" if conf else "no gres.conf was found")

    def _read_nodes(self, path: str) -> None:
        default = ""
        found: dict[str, list[tuple[str, int]]] = {}
        for line in self.reader.lines(path):
            nodes = line.get("nodename")
            if nodes and nodes.upper() == "DEFAULT":
                default = line.get("gres", default)
            elif nodes:
                counts = _counts(line.get("gres", default))
                self._fewest = min(self._fewest, sum(n for _, n in counts) or GPUS_MAX)
                found |= {name: counts for name in self._names if _is_listed(name, nodes)}
        if name := next((name for name in self._names if name in found), None):
            self._names, self._counts = [name], found[name]

    def _read_gres(self) -> None:
        detections: dict[bool, str] = {}  # by whether the line is the node's own
        named = []
        for line in self.reader.lines(self._path):
            if nodes := line.get("nodename"):
                named.append(any(_is_listed(name, nodes) for name in self._names))
                if not named[-1]:
                    continue
            if "autodetect" in line:
                detections[bool(nodes)] = line["autodetect"].lower()
            if line.get("name", "").lower() == "gpu":
                if "multiplefiles" in line:
                    raise ValueError(f"{self._path} has MultipleFiles")
                minors = self._minors(line.get("file") or line.get("files", ""))
                self._files += [(line.get("type", "").lower(), minor) for minor in minors]
        if named and not any(named) and self._counts is None:
            raise ValueError(f"{self._path} names nodes, and none is {self._names[0]}")
        self._detection = detections.get(True) or detections.get(False, "off")
        if self._detection not in ("off", "nvml", "nvidia", "full"):
            raise ValueError(f"{self._path} has AutoDetect={self._detection}")

    def _minors(self, text: str) -> list[int]:
        minors: list[int] = []
        for item in hostlist.items(text):
            match = _FILE.fullmatch(item)
            numbers = (match[1] or match[2]) if match else ""
            room = GPUS_MAX - len(self._files) - len(minors)
            try:
                minors += map(int, hostlist.expand_numbers(numbers, room))
            except ValueError:
                problem = f"{self._path} has {item[:80]}, which is not /dev/nvidiaN"
                raise ValueError(problem) from None
        return minors


def _is_listed(name: str, nodes: str) -> bool:
    try:
        return hostlist.is_listed(name, nodes)
    except ValueError:
        raise ValueError(f"NodeName={nodes[:80]} is not a list of nodes") from None


def _counts(gres: str) -> list[tuple[str, int]]:
    """Each type in `gpu:a100:2,gpu:t4,shard:8`, and how many there are of it."""
    counts: dict[str, int] = {}
    for match in filter(None, map(_GRES.fullmatch, gres.lower().split(","))):
        kind = (match[1] or "").removeprefix("no_consume")
        counts[kind] = counts.get(kind, 0) + int(match[2] or 1)
    return list(counts.items())
