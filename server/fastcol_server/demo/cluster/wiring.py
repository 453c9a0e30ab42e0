"""A rail-optimised fabric: in each pod, NIC n of every host goes to leaf n."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol.wire.records import Links, Record

RAILS = 8
SPINES = 4  # a leaf's bundle of cables to each is simulated as one link
LOSSLESS_CLASS = "3"

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Wiring:
    """Each cable has two ends, numbered 2n and 2n + 1; the even one is nearer to the hosts."""

    def __init__(self, hosts: Sequence[str], pod_size: int) -> None:
        self.hosts, self.pod_size = hosts, pod_size
        self.pods = -(-len(hosts) // pod_size)
        self.ends: list[tuple[str, str]] = []  # the host or switch, and the name there
        for number, host in enumerate(hosts):
            for rail in range(RAILS):
                leaf = self._leaf_name(number // pod_size, rail)
                self.ends += (host, f"mlx5_{rail}/1"), (leaf, f"Ethernet{number % pod_size * 8}")
        self.nics = np.arange(0, len(self.ends), 2).reshape(-1, RAILS)  # by host and rail
        for pod in range(self.pods):
            for rail in range(RAILS):
                for spine in range(SPINES):
                    self.ends += (
                        (self._leaf_name(pod, rail), f"Ethernet{(pod_size + spine) * 8}"),
                        (f"sim-spine{spine + 1}", f"Ethernet{(pod * RAILS + rail) * 8}"),
                    )
        self.uplinks = np.arange(2 * self.nics.size, len(self.ends), 2).reshape(-1, RAILS, SPINES)
        self.is_nic = np.isin(np.arange(len(self.ends)), self.nics)
        self.gbits = np.full(len(self.ends), 400.0)
        self.gbits[2 * self.nics.size :] *= -(-pod_size // SPINES)

    @staticmethod
    def _leaf_name(pod: int, rail: int) -> str:
        return f"sim-leaf{pod + 1:02d}-{rail}"

    def kind(self, end: int) -> str:
        return "nic" if self.is_nic[end] else "port"

    def name(self, end: int) -> str:
        return "/".join(self.ends[end])

    def pods_of(self, hosts: Integers) -> Integers:
        return np.unique(hosts // self.pod_size)

    def cable(self, end: int, since: int) -> Links:
        return Links(self.kind(end), self.name(end), since, "lldp", [("port", self.name(end ^ 1))])

    def slotted(self, host: int, uuids: Sequence[str], since: int) -> Iterator[Record]:
        for uuid, nic in zip(uuids, self.nics[host].tolist(), strict=True):
            yield Links("gpu", uuid, since, "pci", [("nic", self.name(nic))])
