"""Finds the RDMA ports in sysfs, and says what each is."""

import os
import re
from typing import NamedTuple

from fastcol.sources import files

CLASS = "/sys/class/infiniband"
PORTS_MAX = 32
ETHERNET = "Ethernet"


class Port(NamedTuple):
    root: str
    device: str
    number: str

    @property
    def name(self) -> str:
        return f"{self.device}/{self.number}"

    @property
    def folder(self) -> str:
        return f"{self.root}{CLASS}/{self.device}/ports/{self.number}"

    @property
    def pci(self) -> str:
        return f"{self.root}{CLASS}/{self.device}/device"

    def labels(self) -> dict[str, str]:
        """These reads ask the card, so they may hang."""
        guid = files.read_text(f"{self.folder}/gids/0").replace(":", "").lower()[16:]
        found = {
            "nic": self.name,
            "link_layer": files.read_text(f"{self.folder}/link_layer"),
            "guid": guid if re.fullmatch(r"(?!0{16})[0-9a-f]{16}", guid) else "",
            "netdev": files.read_text(f"{self.folder}/gid_attrs/ndevs/0") or self._own_netdev(),
        }
        return {name: value for name, value in found.items() if value}

    def wires(self, netdev: str) -> list[str]:
        """The interfaces that have a cable: a bond's members, or else the one itself."""
        members = files.read_text(f"{self.root}/sys/class/net/{netdev}/bonding/slaves").split()
        return members or [netdev]

    def _own_netdev(self) -> str:
        # A partition's interface, such as ib0.8001, sorts after its parent.
        for name in files.names(f"{self.pci}/net"):
            index = files.number(files.read_text(f"{self.pci}/net/{name}/dev_port")) or 0
            if int(self.number) == index + 1:
                return files.text(os.fsencode(name))
        return ""


def find(root: str) -> list[Port]:
    """Asks no card. Virtual functions are left out: there may be hundreds, on the same wires."""
    ports = (
        Port(root, device, number)
        for device in files.names(root + CLASS)
        if device.isprintable() and not os.path.lexists(f"{root}{CLASS}/{device}/device/physfn")
        for number in files.names(f"{root}{CLASS}/{device}/ports")
        if files.number(number) is not None
    )
    return list(ports)[:PORTS_MAX]
