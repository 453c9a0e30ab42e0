"""Which NICs are nearest to a GPU on the PCI bus."""

import os
from collections.abc import Sequence

from fastcol.sources import files
from fastcol.sources.logs.faults import pci_address
from fastcol.sources.nics.ports import Port


def _place(link: str) -> tuple[list[str], str] | None:
    """The bridges above a device, from its root complex down, and its NUMA node."""
    path = os.path.realpath(link)
    _, found, below = path.partition("/devices/")
    steps = below.split("/")
    roots = [at for at, step in enumerate(steps) if step.startswith("pci")]
    if not (found and roots and os.path.isdir(path)):
        return None
    return steps[roots[-1] : -1], files.read_text(f"{path}/numa_node")


def _shared(first: list[str], second: list[str]) -> int:
    return sum(first[:depth] == second[:depth] for depth in range(1, len(first) + 1))


def nearest(root: str, bus_id: str, ports: Sequence[Port]) -> list[Port]:
    """All that share the most bridges with the GPU; where none does, those of its NUMA node."""
    gpu = _place(f"{root}/sys/bus/pci/devices/{pci_address(bus_id)}.0")
    if gpu is None:
        return []
    nearness = {
        port: (_shared(gpu[0], nic[0]), gpu[1] == nic[1])
        for port in ports
        if (nic := _place(port.pci))
    }
    return [port for port, near in nearness.items() if near == max(nearness.values())]
