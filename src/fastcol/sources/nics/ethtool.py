"""An Ethernet port's pause, ECN and error counters, from the ioctl behind `ethtool -S`."""

import ctypes
import errno
import fcntl
import mmap
import os
import socket
import struct
from contextlib import suppress
from functools import cache

from fastcol.metrics import COUNTER_MAX, MIB

SIOCETHTOOL, GSTRINGS, GSTATS, GSSET_INFO = 0x8946, 0x1B, 0x1D, 0x37
STATS_SET = 1
NAME_BYTES = 32
# The kernel writes as many entries as the driver has at that moment, whatever room there is.
# So the room is far more than any driver needs; pages that stay untouched cost nothing.
ROOM_BYTES = 16 << 20
RENAME_READS = 30  # PFC may move to another priority without changing the number of counters

QUEUE_METRICS = ("pause_rx", "pause_tx", "pause_rx_time", "pause_tx_time", "ecn_marked", "net_tx")
_OF_PORT = {
    b"link_down_events_phy": "link_downs",
    b"rx_symbol_err_phy": "symbol_errors",
    b"rx_crc_errors_phy": "rx_errors",
    b"rx_discards_phy": "rx_discards",
    b"tx_discards_phy": "tx_discards",
    b"rx_pause_ctrl_phy": "pause_rx",
    b"tx_pause_ctrl_phy": "pause_tx",
}
PORT_METRICS = tuple(_OF_PORT.values())
_OF_PRIORITY = {
    b"rx_prio%d_pause": "pause_rx",
    b"tx_prio%d_pause": "pause_tx",
    b"rx_prio%d_pause_duration": "pause_rx_time",
    b"tx_prio%d_pause_duration": "pause_tx_time",
    b"rx_prio%d_marked": "ecn_marked",
    b"tx_prio%d_bytes": "net_tx",
}

Key = tuple[int | None, str]  # the priority, or None for the whole port, and the metric

_KEYS: dict[bytes, Key] = {name: (None, metric) for name, metric in _OF_PORT.items()}
_KEYS |= {name % n: (n, metric) for name, metric in _OF_PRIORITY.items() for n in range(8)}


class Statistics:
    """One interface's. A reading raises OSError, and may hang."""

    def __init__(self, interface: str) -> None:
        self._interface = interface
        self._places: dict[Key, int] = {}
        self._count = self._reads_left = 0
        self._room = mmap.mmap(-1, ROOM_BYTES, mmap.MAP_PRIVATE)
        with suppress(OSError):  # one touch would make a whole huge page resident
            self._room.madvise(mmap.MADV_NOHUGEPAGE)

    def read(self) -> dict[Key, int]:
        room = self._room
        self._ask(struct.pack("IIQ", GSSET_INFO, 0, 1 << STATS_SET))
        has_set, count = struct.unpack_from("QI", room, 8)
        if not has_set or not 0 < count < ROOM_BYTES // NAME_BYTES // 4:
            raise OSError(errno.EOPNOTSUPP, "its driver has no statistics")
        self._reads_left -= 1
        if count != self._count or self._reads_left < 0:
            self._learn_names(count)
        self._ask(struct.pack("II", GSTATS, count))
        if not struct.unpack_from("I", room, 4)[0] == count == self._count:
            raise OSError(errno.EAGAIN, "its counters changed as they were read")
        places = self._places.items()
        return {key: struct.unpack_from("Q", room, 8 + 8 * at)[0] for key, at in places}

    def _learn_names(self, count: int) -> None:
        room = self._room
        self._ask(struct.pack("III", GSTRINGS, STATS_SET, count))
        self._count, self._reads_left = struct.unpack_from("I", room, 8)[0], RENAME_READS
        starts = range(12, 12 + min(count, self._count) * NAME_BYTES, NAME_BYTES)
        names = (room[at : at + NAME_BYTES].partition(b"\0")[0] for at in starts)
        self._places = {_KEYS[name]: at for at, name in enumerate(names) if name in _KEYS}
        room.madvise(mmap.MADV_DONTNEED)  # names take four times the pages that readings do

    def _ask(self, request: bytes) -> None:
        self._room[: len(request)] = request
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._room))
        fcntl.ioctl(
            _handle(), SIOCETHTOOL, struct.pack("15sxP16x", os.fsencode(self._interface), address)
        )


@cache
def _handle() -> int:
    return socket.socket(socket.AF_INET, socket.SOCK_DGRAM).detach()


def combined(readings: list[dict[Key, int]]) -> dict[int | None, dict[str, int]]:
    """By priority, summed over a bond's members. Only priorities with PFC or in use are kept."""
    found: dict[int | None, dict[str, int]] = {}
    for priority, metric in set(readings[0]).intersection(*readings):
        total = sum(reading[priority, metric] for reading in readings)
        total //= MIB if metric == "net_tx" else 1
        found.setdefault(priority, {})[metric] = total % COUNTER_MAX
    return {
        priority: values
        for priority, values in found.items()
        if priority is None or "pause_rx" in values or any(values.values())
    }
