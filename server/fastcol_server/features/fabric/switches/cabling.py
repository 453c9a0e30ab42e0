"""Reads a site's own list of cables, which wins over what is discovered."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from fastcol.errors import BadInput
from fastcol.wire.records import EARLIEST, Entity, Links
from fastcol_server.core.importer.reader import Input, Reader
from fastcol_server.core.importer.sheet import first_header, naming, read_sheet
from fastcol_server.core.util.text import quote
from fastcol_server.core.util.times import parse_time
from fastcol_server.features.fabric.switches.leaves import is_fit

ORIGIN = "cabling"
_NO_ROWS = "it has no rows under a header like host,nic,switch,port"

Subject = tuple[str, str, Entity]  # the batch's host, the kind and the entity


def _column(title: str) -> str:
    return re.sub(r"[ -]", "_", title)


def _is_header(header: list[str]) -> bool:
    names = set(map(_column, header))
    return {"switch", "port"} <= names and not names.isdisjoint({"nic", "peer_switch"})


@dataclass
class _Plan:
    peers: defaultdict[Subject, dict[int, set[tuple[str, Entity]]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    far_ends: dict[tuple[str, int], str] = field(default_factory=dict)

    def add(self, subject: Subject, time: int, kind: str, peer: str | None) -> None:
        self.peers[subject].setdefault(time, set()).update([(kind, peer)] if peer else [])

    def plug(self, port: str, time: int, far: str) -> None:
        if (other := self.far_ends.setdefault((port, time), far)) != far:
            raise BadInput(f"{port} has cables to both {other} and {far}; date one with 'from'")


def _read(source: Input) -> None:
    if not (rows := read_sheet(source.file, _is_header, _NO_ROWS).rows):
        raise BadInput(_NO_ROWS)
    plan = _Plan()
    for line, cells in rows:
        with naming(f"line {line}"):
            row = {_column(title): cell for title, cell in cells.items()}
            _take(plan, row, _since(row.get("from"), source), source)
    by_host = defaultdict(list)
    for (host, kind, name), history in plan.peers.items():
        for time, peers in history.items():
            by_host[host].append(Links(kind, name, time, ORIGIN, sorted(peers)))
    for host, records in by_host.items():
        source.store(host, records)


def _since(cell: str | None, source: Input) -> int:
    if not cell:
        return source.options.start or EARLIEST
    time = parse_time(cell, source.options.zone, source.options.now)
    if not source.options.is_storable(time):
        raise BadInput(f"{cell} is in the future or before 2000")
    return time


def _take(plan: _Plan, row: Mapping[str, str], time: int, source: Input) -> None:
    port = _joined(row, "switch", "port")
    nic, peer = _joined(row, "host", "nic"), _joined(row, "peer_switch", "peer_port")
    if nic and peer:
        raise BadInput("it has both a NIC and a peer switch, and a cable has two ends")
    if nic:
        device = row["nic"].replace(":", "/")
        nic = f"{row['host']}/{device if '/' in device else device + '/1'}"
        plan.add((ORIGIN, "nic", nic), time, "port", port)
        for index in re.findall(r"[^\s,;]+", row.get("gpu", "")):
            if not re.fullmatch(r"[0-9]{1,3}(\.0)?", index):
                raise BadInput(f"'gpu' takes indexes, such as 0 or 0 1, not {quote(index)}")
            plan.add((row["host"], "gpu", int(float(index))), time, "nic", nic)
    elif port:
        plan.add((ORIGIN, "port", port), time, "port", peer)
    else:
        raise BadInput("it names neither a NIC nor a switch's port")
    if port and (far := nic or peer):
        plan.plug(port, time, far)
        if peer:
            plan.plug(peer, time, port)
        source.summary.found["cables to NICs" if nic else "cables between switches"] += 1
    else:
        source.summary.found["rows with no cable"] += 1


def _joined(row: Mapping[str, str], owner: str, part: str) -> str | None:
    if not row.get(owner) and not row.get(part):
        return None
    for name in owner, part:
        if not is_fit(row.get(name, "")) or (name == owner and "/" in row[name]):
            raise BadInput(f"'{name}' is missing, or {quote(row.get(name, ''))} cannot be a name")
    return f"{row[owner]}/{row[part]}"


READER = Reader(
    "a list of cables", lambda source: first_header(source.file.head[:20], _is_header), _read
)
