"""Reads an InfiniBand fabric's cables from `ibnetdiscover`, with or without `--ports`."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from fastcol.errors import BadInput
from fastcol.wire.records import Entity, Links
from fastcol_server.core.importer.reader import Input, Reader

ORIGIN = "ibnetdiscover"
_GENERATED = re.compile(r"# Topology file: generated on (.+)")
_NODE = re.compile(r'(Switch|Ca|Rt)\s+(\d{1,3}) "[SHR]-([0-9a-f]{16})"(?:.*?# "(.*)")?')
_PORT = re.compile(
    r'\[(\d{1,3})\](?:\[ext \d+\])?\s+"([SHR])-([0-9a-f]{16})"\[(\d{1,3})\](?:\[ext \d+\])?'
    r'(?:\(([0-9a-f]{1,16})\))?\s*(?:#\s*"(.*)")?'
)
_END = r"(SW|CA|RT)\s+\d+\s+(\d{1,3}) 0x([0-9a-f]{16})"
_ROW = re.compile(rf"{_END} .*?(?: - {_END} \( '(.*)' - '(.*)' \)|\s'(.*)')$")
_MANAGED = re.compile(r"MF0;([^:]+):[^/]*((?:/\w+)*)")
_DEVICE = re.compile(r"(\S+) ([a-z][a-z0-9]*_\w+|ib[a-z]\w+)")
_WORD = re.compile(r"[\w.:-]{1,100}", re.ASCII)


class _End(NamedTuple):
    is_switch: bool
    guid: str
    port: int
    description: str


@dataclass
class _Fabric:
    switches: dict[str, str] = field(default_factory=dict)  # each GUID's description
    ports: dict[tuple[str, int], _End | None] = field(default_factory=dict)
    generated: str | None = None

    def join(self, guid: str, port: int, far: _End) -> None:
        self.ports[guid, port] = far
        if far.is_switch:
            self.switches[far.guid] = self.switches.get(far.guid) or far.description


def _recognises(source: Input) -> bool:
    lines = (" ".join(line.split()) for _, line in source.file.head[:30])
    return any(_GENERATED.match(line) or _NODE.match(line) or _ROW.match(line) for line in lines)


def _read(source: Input) -> None:
    fabric = _parsed(source)
    if not fabric.ports:
        raise BadInput("it is ibnetdiscover's output, but lists no port of a switch")
    names, time = _names(fabric, source), _time(fabric, source)
    records, trunks = [], set()
    source.summary.found["switches"] = len(names)
    for (guid, port), far in fabric.ports.items():
        name, peers = f"{names[guid]}/{port}", list[tuple[str, Entity]]()
        if far and far.is_switch:
            peers = [("port", f"{names[far.guid]}/{far.port}")]
            trunks.add(frozenset([name, peers[0][1]]))
        elif far and "Aggregation Node" not in far.description:  # SHARP's, inside the switch
            # A description may be stale or say nothing, so the GUID goes first.
            peers = [("nic", far.guid)]
            if (named := _DEVICE.fullmatch(far.description)) and all(
                map(_WORD.fullmatch, named.groups())
            ):
                peers.append(("nic", f"{named[1]}/{named[2]}/{far.port}"))
            source.summary.found["cables to NICs"] += 1
        records.append(Links("port", name, time, ORIGIN, peers))
    source.summary.found["cables between switches"] = len(trunks)
    source.summary.cover(time, time)
    source.store(ORIGIN, records)


def _parsed(source: Input) -> _Fabric:
    fabric, switch = _Fabric(), None
    sizes: list[tuple[str, int]] = []
    for number, line in source.file.lines():
        line = " ".join(line.split())
        if match := _GENERATED.match(line):
            fabric.generated = match[1]
        elif match := _NODE.match(line):
            switch = match[3] if match[1] == "Switch" else None
            if switch:
                fabric.switches[switch] = match[4] or ""
                sizes.append((switch, int(match[2])))
        elif match := _ROW.match(line):
            _take_row(fabric, match)
        elif switch and (match := _PORT.match(line)):
            guid = match[5].zfill(16) if match[5] and match[2] != "S" else match[3]
            far = _End(match[2] == "S", guid, int(match[4]), match[6] or "")
            fabric.join(switch, int(match[1]), far)
        elif line.startswith(("SW ", "CA ")) or (switch and line.startswith("[")):
            source.summary.skipped.add("ports that are garbled or cut short", [number])
    if switch:  # NICs come last, so the file may end before the rest of this switch's ports
        sizes.pop()
    if not source.summary.skipped:  # only then is a port that is not listed sure to be down
        for guid, size in sizes:
            for port in range(1, size + 1):
                fabric.ports.setdefault((guid, port), None)
    return fabric


def _take_row(fabric: _Fabric, match: re.Match[str]) -> None:
    near = _End(match[1] == "SW", match[3], int(match[2]), match[7] or match[9] or "")
    far = match[4] and _End(match[4] == "SW", match[6], int(match[5]), match[8])
    for one, other in (near, far), (far, near):
        if one and one.is_switch and one.port:
            fabric.switches[one.guid] = one.description
            fabric.ports[one.guid, one.port] = other or None


def _names(fabric: _Fabric, source: Input) -> dict[str, str]:
    """A switch whose description names only its make, or fits several, goes by its GUID."""
    described = {guid: _name(description) for guid, description in fabric.switches.items()}
    uses = Counter(described.values())
    names = {
        guid: name if name and uses[name] == 1 else f"0x{guid}" for guid, name in described.items()
    }
    if unnamed := sum(names[guid] != described[guid] for guid in names):
        text = f"switches with no name of their own ({unnamed:,}) go by GUID"
        source.summary.note(f"{text}; ibnetdiscover's --node-name-map names them")
    return names


def _name(description: str) -> str | None:
    if managed := _MANAGED.fullmatch(description):
        # A chassis has a switch on each of its boards.
        description = managed[1] + managed[2].removesuffix("/U1").replace("/", "-")
    return description if _WORD.fullmatch(description) else None


def _time(fabric: _Fabric, source: Input) -> int:
    if source.options.start is not None or not fabric.generated:
        return source.default_time()
    try:
        stated = datetime.strptime(fabric.generated, "%a %b %d %H:%M:%S %Y")
    except ValueError:
        return source.default_time()
    time = int(stated.replace(tzinfo=source.options.zone).timestamp())
    if not source.options.is_storable(time):
        raise BadInput(
            f"its time, {fabric.generated}, cannot be in {source.options.zone}: give --tz"
        )
    source.summary.note(
        f"its time states no zone, and is read in {source.options.zone}; --tz sets it"
    )
    return time


READER = Reader("ibnetdiscover's fabric", _recognises, _read)
