"""A made-up /sys with GPUs and RDMA ports, as files for --host-root."""

import os
import struct
import subprocess
from pathlib import Path

from fastcol.sources.nics.ethtool import NAME_BYTES

COUNTERS = (
    *("port_xmit_data", "port_rcv_data", "link_downed", "link_error_recovery", "symbol_error"),
    *("port_rcv_errors", "port_xmit_discards", "port_xmit_wait"),
)
HW_COUNTERS = (
    *("np_ecn_marked_roce_packets", "np_cnp_sent", "rp_cnp_handled", "out_of_sequence"),
    *("packet_seq_err", "local_ack_timeout_err", "rnr_nak_retry_err", "out_of_buffer"),
    "roce_adp_retrans",
)


def standin_address(gpu):
    return f"0000:{(0x1B + 0x0E * gpu) & 0xFF:02x}:00"


class Tree:
    def __init__(self, root):
        self.root = Path(root)

    def write(self, path, text):
        """In one step, so that an agent never reads half of it."""
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        (new := self.root / "new").write_bytes(
            text if isinstance(text, bytes) else f"{text}\n".encode()
        )
        new.replace(file)

    def link(self, path, target):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).symlink_to(self.root / target)

    def gpu(self, index, bridges, numa=0):
        device = f"sys/devices/{bridges}/{standin_address(index)}.0"
        self.write(f"{device}/numa_node", numa)
        self.link(f"sys/bus/pci/devices/{standin_address(index)}.0", device)

    def nic(self, name, bridges="pci0000:00", netdev=None, numa=0):
        """With `netdev` it is RoCE, else InfiniBand."""
        device = f"sys/devices/{bridges}/{name}.pci"
        self.write(f"{device}/numa_node", numa)
        self.link(f"sys/class/infiniband/{name}/device", device)
        self.set(name, state="4: ACTIVE", rate="400 Gb/sec (4X NDR)")
        self.set(name, link_layer="Ethernet" if netdev else "InfiniBand")
        self.set(name, **{"gids/0": f"fe80:0000:0000:0000:0C42:a103:0000:000{name[-1]}"})
        self.set(name, **dict.fromkeys(COUNTERS + HW_COUNTERS, 0))
        if netdev:
            self.set(name, **{"gid_attrs/ndevs/0": netdev})
        else:
            self.write(f"{device}/net/ib{name[-1]}/dev_port", 0)

    def set(self, nic, **files):
        for name, value in files.items():
            folder = "counters" if name in COUNTERS else "hw_counters" * (name in HW_COUNTERS)
            self.write(f"sys/class/infiniband/{nic}/ports/1/{folder}/{name}", value)

    def statistics(self, netdev, queue_counters=10, **changed):
        """As mlx5 lists them, with PFC on priority 3."""
        values = {f"rx{n}_packets": n for n in range(queue_counters)}
        values |= {"rx_crc_errors_phy": 0, "rx_pause_ctrl_phy": 0, "link_down_events_phy": 0}
        values |= {f"tx_prio{n}_bytes": 0 for n in range(8)}
        values |= {f"rx_prio{n}_marked": 0 for n in range(8)}
        values |= {
            f"{way}_prio3_pause{end}": 0 for way in ("rx", "tx") for end in ("", "_duration")
        }
        values |= changed
        names = b"".join(name.encode().ljust(NAME_BYTES, b"\0") for name in values)
        self.write(f"ethtool/{netdev}", names + struct.pack(f"{len(values)}Q", *values.values()))


def ethtool_environment(tree):
    """The variables that make a process take its ethtool counters from the tree."""
    library, compiler = tree.root / "ethtool.so", os.environ.get("CC", "cc").split()
    source = Path(__file__).with_name("ethtool.c")
    subprocess.run([*compiler, "-Wall", "-shared", "-fPIC", source, "-o", library], check=True)
    return {"LD_PRELOAD": str(library), "STANDIN_ETHTOOL": str(tree.root / "ethtool")}
