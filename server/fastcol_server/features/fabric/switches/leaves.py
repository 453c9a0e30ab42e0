"""gNMI paths, and what the leaves of OpenConfig's and SONiC's trees mean."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from fastcol import limits
from fastcol.metrics import MIB
from fastcol_server.features.fabric.switches.cadence import Reading
from fastcol_server.features.fabric.switches.drops import Drop, drops

DEPTH_MAX = 24
_ELEMENT = re.compile(r"([^/\[\]]+)((?:\[[^\]]*\])*)")
_KEY = re.compile(r"\[([^=\]]+)=([^\]]*)\]")

Keys = Mapping[str, str]  # each as ELEMENT_KEY, which is how gnmic names them


def _count(value: Any) -> int | None:
    is_digits = type(value) is str and value.isascii() and value.isdigit() and len(value) <= 20
    if is_digits or (type(value) is float and value.is_integer()):
        value = int(value)
    # All ones is how a switch says that it has no such counter.
    return value if type(value) is int and 0 <= value < 2**64 - 1 else None


def _in(unit: int, rounded_up: bool = False) -> Callable[[Any], int | None]:
    def convert(value: Any) -> int | None:
        count = _count(value)
        return None if count is None else (count + (unit - 1) * rounded_up) // unit

    return convert


def _up(value: Any) -> int | None:
    state = str(value).rpartition(":")[2]
    return {"UP": 1, "DOWN": 0, "LOWER_LAYER_DOWN": 0, "NOT_PRESENT": 0, "DORMANT": 0}.get(state)


def _speed(value: Any) -> int | None:
    match = re.search(r"SPEED_(\d{1,6})([MG])B$", str(value))
    return match and int(match[1]) * (1000 if match[2] == "G" else 1) // 100


def _stormed(value: Any) -> int | None:
    return {"operational": 0, "stormed": 1}.get(str(value))


class Meaning(NamedTuple):
    metric: str
    convert: Callable[[Any], int | None] = _count


_MIB, _KIB = _in(MIB), _in(1024, rounded_up=True)
_OF_PORT = {
    "out-octets": Meaning("net_tx", _MIB),
    "in-octets": Meaning("net_rx", _MIB),
    "in-errors": Meaning("rx_errors"),
    "in-discards": Meaning("rx_discards"),
    "out-discards": Meaning("tx_discards"),
    "carrier-transitions": Meaning("link_downs", _in(2)),  # it counts ups too
    "in-mac-pause-frames": Meaning("pause_rx"),
    "out-mac-pause-frames": Meaning("pause_tx"),
    "symbol-errors": Meaning("symbol_errors"),
    "oper-status": Meaning("link_up", _up),
    "port-speed": Meaning("link_rate", _speed),
    "negotiated-port-speed": Meaning("link_rate", _speed),
}
_OF_QUEUE = {
    "transmit-octets": Meaning("net_tx", _MIB),
    "dropped-pkts": Meaning("tx_discards"),
    "no-buffer-uc-dropped-pkts": Meaning("tx_discards"),
    "ecn-marked-pkts": Meaning("ecn_marked"),
    "max-queue-len": Meaning("queue_peak", _KIB),
}
# OpenConfig has no model for PFC. These are Cumulus Linux's additions to it.
_OF_PRIORITY = {
    "in-pause-pkts": Meaning("pause_rx"),
    "out-pause-pkts": Meaning("pause_tx"),
    "in-pause-duration": Meaning("pause_rx_time"),
    "out-pause-duration": Meaning("pause_tx_time"),
}
_SAI_PORT = {
    "SAI_PORT_STAT_IF_OUT_OCTETS": Meaning("net_tx", _MIB),
    "SAI_PORT_STAT_IF_IN_OCTETS": Meaning("net_rx", _MIB),
    "SAI_PORT_STAT_IF_IN_ERRORS": Meaning("rx_errors"),
    "SAI_PORT_STAT_IF_IN_DISCARDS": Meaning("rx_discards"),
    "SAI_PORT_STAT_IF_OUT_DISCARDS": Meaning("tx_discards"),
}
_SAI_PFC = {
    f"SAI_PORT_STAT_PFC_{priority}_{way.upper()}_{name}": (priority, Meaning(f"pause_{way}{end}"))
    for priority in range(8)
    for way in ("rx", "tx")
    for name, end in (("PKTS", ""), ("PAUSE_DURATION_US", "_time"))
}
_SAI_QUEUE = {
    "SAI_QUEUE_STAT_BYTES": Meaning("net_tx", _MIB),
    "SAI_QUEUE_STAT_DROPPED_PACKETS": Meaning("tx_discards"),
    "SAI_QUEUE_STAT_WRED_ECN_MARKED_PACKETS": Meaning("ecn_marked"),
    "SAI_QUEUE_STAT_SHARED_WATERMARK_BYTES": Meaning("queue_peak", _KIB),
    "SAI_INGRESS_PRIORITY_GROUP_STAT_SHARED_WATERMARK_BYTES": Meaning("ingress_peak", _KIB),
    "SAI_INGRESS_PRIORITY_GROUP_STAT_XOFF_ROOM_WATERMARK_BYTES": Meaning("headroom_peak", _KIB),
    "PFC_WD_QUEUE_STATS_DEADLOCK_DETECTED": Meaning("watchdog_storms"),
    "PFC_WD_QUEUE_STATS_DEADLOCK_RESTORED": Meaning("watchdog_restores"),
    "PFC_WD_STATUS": Meaning("watchdog_stormed", _stormed),
}
_SAI = {*_SAI_PORT, *_SAI_PFC, *_SAI_QUEUE}
_SAI_TABLES = {"COUNTERS", "PERIODIC_WATERMARKS", "Queues", "Pfcwd", "PriorityGroups"}
_LIST_KEYS = ("interface-id", "name", "priority")
LEAVES = {*_OF_PORT, *_OF_QUEUE, *_OF_PRIORITY, *_SAI, "drop"}


def elements(path: str) -> list[tuple[str, dict[str, str]]]:
    """A path's elements, each with its keys, whose values may hold slashes."""
    return [(name, dict(_KEY.findall(keys))) for name, keys in _ELEMENT.findall(path)]


def bare(name: str) -> str:
    """Without its YANG module. SONiC's Ethernet0:3 has none."""
    module, colon, rest = name.partition(":")
    return rest if colon and (module.islower() or module.endswith("_DB")) and rest else name


def found_in(names: Sequence[str], keys: Keys, value: Any) -> Iterator[Reading | Drop]:
    """What a path's value tells. It may be a leaf, or a whole subtree as JSON."""
    if len(names) > DEPTH_MAX:
        return
    leaf = names[-1] if names else ""
    if leaf == "drop":
        if "wjh" in names:
            yield from drops(keys.get("interface_name", ""), value)
    elif type(value) is dict:
        for name, inner in value.items():
            if type(inner) in (dict, list) or name in LEAVES or ":" in name:
                yield from found_in((*names, bare(name)), keys, inner)
    elif type(value) is list:
        for entry in value:
            if type(entry) is dict:
                own = {f"{leaf}_{key}": str(entry[key]) for key in _LIST_KEYS if key in entry}
                yield from found_in(names, {**keys, **own}, entry)
    elif leaf in LEAVES and (place := _sonic(names) if leaf in _SAI else _openconfig(names, keys)):
        kind, name, meaning = place
        if (number := meaning.convert(value)) is not None and is_fit(name):
            yield Reading(kind, name, meaning.metric, number)


def is_fit(name: str) -> bool:
    """The server refuses a whole batch for one wrong name."""
    return 0 < len(name) <= limits.NAME_CHARS // 2 - 1 and name.isprintable()


Place = tuple[str, str, Meaning]


def _openconfig(names: Sequence[str], keys: Keys) -> Place | None:
    leaf = names[-1]
    port = keys.get("interface_interface-id") or keys.get("interface_name")
    if not port or port == "*" or "config" in names or "subinterface" in names:
        return None
    if "queue" in names:
        if "output" not in names or leaf not in _OF_QUEUE or not keys.get("queue_name"):
            return None
        # Some switches repeat the port in the queue's name, as in Ethernet11/2-3.
        queue = keys["queue_name"].removeprefix(f"{port}-").removeprefix(f"{port}:")
        return "queue", f"{port}/{queue.replace('/', '-')}", _OF_QUEUE[leaf]
    if priority := keys.get("switch-priority_priority"):
        meaning = _OF_PRIORITY.get(leaf)
        return ("queue", f"{port}/{priority}", meaning) if meaning else None
    if leaf not in _OF_PORT or "qos" in names or {"ipv4", "ipv6"}.intersection(names):
        return None
    return "port", port, _OF_PORT[leaf]


def _sonic(names: Sequence[str]) -> Place | None:
    leaf, (port, queue) = names[-1], _sonic_owner(tuple(names[:-1]))
    if not port:
        return None
    if leaf in _SAI_PFC:
        priority, meaning = _SAI_PFC[leaf]
        return "queue", f"{port}/{priority}", meaning
    if leaf in _SAI_PORT:
        return "port", port, _SAI_PORT[leaf]
    return ("queue", f"{port}/{queue}", _SAI_QUEUE[leaf]) if queue.isdecimal() else None


@lru_cache(maxsize=65_536)
def _sonic_owner(names: tuple[str, ...]) -> tuple[str, str]:
    """The port and the queue: what follows the last table or wildcard, and may have slashes."""
    parts: list[str] = []
    for name in names:
        if name in _SAI_TABLES or "*" in name or name.endswith(("_DB", "_DB:")):
            parts = []
        elif name not in _SAI:
            parts.append(name)
    port, _, rest = "/".join(parts).partition(":")
    return "" if port == "oid" else port, rest.partition(":")[0]
