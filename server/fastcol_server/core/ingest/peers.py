"""Which account of this machine is at the other end of a TCP connection, as the kernel has it."""

import asyncio
import os
import pwd
import socket
import struct
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

# From sock_diag(7): nlmsghdr with inet_diag_req_v2, and nlmsghdr with inet_diag_msg.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_REQUEST = struct.Struct("=IHH8x BB2xI HH16s16sIQ")
_ANSWER = struct.Struct("=4xH10x xB2x 48x 12xII")
_ALL_STATES, _NO_COOKIE = 2**32 - 1, 2**64 - 1
# Established, or shut for writing. With no such connection, the kernel answers with any listener
# on the peer's port.
_CONNECTED = (1, 4, 5)

_Address = tuple[Any, ...]


class _Entry(NamedTuple):
    state: int
    uid: int
    inode: int


def peer_uid(transport: asyncio.BaseTransport | None) -> int | None:
    """None for a peer on another machine, and whenever the kernel does not vouch for one."""
    if transport is None or (connection := transport.get_extra_info("socket")) is None:
        return None
    with suppress(OSError):
        family, ours, theirs = connection.family, connection.getsockname(), connection.getpeername()
        if theirs[0] != ours[0] and not ip_address(theirs[0]).is_loopback:
            return None
        entry = _ask_kernel(family, theirs, ours)
        if entry is None and _ask_kernel(family, ours, theirs) is None:  # it lacks tcp_diag
            entry = _read_table(family, theirs, ours)
        connection.getpeername()  # fails after a reset, when the peer's port may be another's
        # A socket that its process has closed has no inode, and shows as root's.
        if entry and entry.state in _CONNECTED and entry.inode and entry.uid != _unmapped_uid():
            return entry.uid
    return None


def own_accounts() -> list[int]:
    return sorted({0, os.geteuid()})


def account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _packed(family: int, address: _Address) -> bytes:
    return socket.inet_pton(family, address[0].partition("%")[0])


def _ask_kernel(family: int, local: _Address, remote: _Address) -> _Entry | None:
    request = _REQUEST.pack(
        *(_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST),
        *(family, socket.IPPROTO_TCP, _ALL_STATES, socket.htons(local[1]), socket.htons(remote[1])),
        *(_packed(family, local), _packed(family, remote), local[3] if local[3:] else 0),
        _NO_COOKIE,
    )
    with (
        suppress(OSError, struct.error),
        socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink,
    ):
        netlink.send(request)
        answer, (sender, _) = netlink.recvfrom(4096, socket.MSG_DONTWAIT)
        kind, *entry = _ANSWER.unpack_from(answer)
        if kind == _SOCK_DIAG_BY_FAMILY and sender == 0:
            return _Entry(*entry)
    return None


def _read_table(family: int, local: _Address, remote: _Address) -> _Entry | None:
    """It costs by the number of the machine's sockets."""

    def spelt(address: _Address) -> str:
        words = struct.iter_unpack("=I", _packed(family, address))
        return "".join(f"{word:08X}" for (word,) in words) + f":{address[1]:04X}"

    wanted = [spelt(local), spelt(remote)]
    with open("/proc/net/tcp6" if family == socket.AF_INET6 else "/proc/net/tcp") as table:
        for fields in map(str.split, table):
            if fields[1:3] == wanted:
                return _Entry(int(fields[3], 16), int(fields[7]), int(fields[9]))
    return None


@cache
def _unmapped_uid() -> int | None:
    """In a user namespace, all the accounts that it does not map show as this one."""
    with suppress(FileNotFoundError):
        if Path("/proc/self/uid_map").read_text().split() != ["0", "0", str(2**32 - 1)]:
            return int(Path("/proc/sys/kernel/overflowuid").read_text())
    return None
