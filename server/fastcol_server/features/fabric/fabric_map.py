"""The map from a job's GPUs to their ranks, NICs and switch ports, and back.

The map itself knows everything. Pieces from a private view lead only to what that view may read;
`uplinks` and `gpus` do not, so a private answer must not show what they give.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from fastcol.wire.records import LINK_ORIGINS
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.entities import key_of
from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS, name_of
from fastcol_server.core.inventory.label_index import LabelIndex, Where
from fastcol_server.core.inventory.scoped_index import ScopedIndex, united
from fastcol_server.core.inventory.timeline import LabelSpan, Range, subtract
from fastcol_server.core.util import deadline
from fastcol_server.core.util.grouping import grouped
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.features.fabric.cables import cables
from fastcol_server.features.fabric.tables import LinkTables, Membership, Name, Statement
from fastcol_server.features.jobs.placement import Piece, place
from fastcol_server.features.jobs.tables.jobs import Jobs

_PRECEDENCE = {via: rank for rank, via in enumerate(("nccl", *LINK_ORIGINS))}
_GUID = re.compile(r"[0-9a-f]{16}")


class Part(NamedTuple):
    """A NIC or a switch port."""

    kind: str
    name: str  # as in n1/mlx5_0/1 or leaf1/Ethernet0
    entity: int | None  # to read the store with; None where it has no series of its own

    @property
    def host(self) -> str:
        """For a port, its switch."""
        return self.name.partition("/")[0]

    @property
    def labels(self) -> dict[str, str | None]:
        if self.kind == "nic":
            return {"nic": self.name.partition("/")[2] or self.name}
        return {"switch": self.host, "port": self.name}


class Link(NamedTuple):
    part: Part
    peer: Part
    start: int
    end: int
    via: str


class Path(NamedTuple):
    """One of a GPU's ways into the fabric, for a time."""

    nic: Part
    port: Part | None  # None: where that NIC is plugged in is not known
    start: int
    end: int
    nic_via: str  # nccl, where the job was seen to use it
    port_via: str | None

    @property
    def labels(self) -> dict[str, str | None]:
        return self.nic.labels | (self.port.labels if self.port else {})


class Route(NamedTuple):
    piece: Piece
    gpu: LabelSpan
    rank: int | None  # in the largest of its communicators
    paths: Sequence[Path]


class FabricMap:
    """Everything that it returns is cut to the range that was asked for."""

    def __init__(self, tables: LinkTables, index: LabelIndex) -> None:
        self._tables = tables
        self._index = index
        self._entities: dict[Name, int] = {}
        self._queues: defaultdict[Name, dict[str, int]] = defaultdict(dict)
        self._rows: defaultdict[Name, list[int]] = defaultdict(list)
        self._gpu_rows: defaultdict[str, list[int]] = defaultdict(list)
        self._spellings: defaultdict[Name, set[Name]] = defaultdict(set)
        for row, span in enumerate(index.spans):
            if span.kind in FABRIC_KINDS:
                self._add_series(row, span)
            elif span.kind == "gpu":
                for key in gpu_keys(span):
                    self._gpu_rows[key].append(row)

        self._links: defaultdict[Name, list[Link]] = defaultdict(list)
        self._inward: defaultdict[Name, list[tuple[Name, int, int, str]]] = defaultdict(list)
        self._trunks: defaultdict[str, list[Link]] = defaultdict(list)
        for a, b, start, end, via in cables(list(map(self._resolved, tables.statements()))):
            self._join(a, b, start, end, via)
            self._join(b, a, start, end, via)

    def part(self, kind: str, name: str) -> Part:
        kind, name = self._known((kind, name))
        return Part(kind, name, self._entities.get((kind, name)))

    def parts(self, kind: str) -> list[Part]:
        """Every NIC or port that has series or links."""
        names = {*self._rows, *self._links, *self._inward}
        return [Part(*name, self._entities.get(name)) for name in names if name[0] == kind]

    def queues(self, part: Part) -> Mapping[str, int]:
        """The entity of each traffic class."""
        return self._queues.get(part[:2], {})

    def rows(self, part: Part) -> Sequence[int]:
        """In the whole label index: its own, and its queues'."""
        return self._rows.get(part[:2], ())

    def links(self, part: Part, start: int, end: int) -> list[Link]:
        """A NIC's switch ports, or the NIC or port at the other end of a port's cable."""
        return _cut(self._links.get(part[:2], ()), start, end)

    def uplinks(self, switch: str, start: int, end: int) -> list[Link]:
        """A switch's links to other switches, with its own port first."""
        return _cut(self._trunks.get(switch, ()), start, end)

    def paths(self, gpu: LabelSpan, start: int, end: int, used: Sequence[str] = ()) -> list[Path]:
        """Through the NICs that were `used`, if any; else through those that are beside the GPU."""
        nics = [(("nic", name), start, end, "nccl") for name in used] or [
            (nic, max(since, start), min(until, end), via)
            for key in gpu_keys(gpu)
            for nic, since, until, via in self._inward.get(("gpu", key), ())
            if since < end and until > start
        ]
        paths: list[Path] = []
        for name, since, until, via in sorted(nics, key=lambda one: _PRECEDENCE[one[3]]):
            nic = self.part(*name)
            # A GPU may be linked both by its UUID and by its index.
            taken = [one[2:4] for one in paths if one.nic == nic or one.nic_via != via]
            for a, b in subtract(since, until, taken):
                links = self.links(nic, a, b)
                paths += (Path(nic, one.peer, one.start, one.end, via, one.via) for one in links)
                loose = subtract(a, b, (one[2:4] for one in links))
                paths += (Path(nic, None, *gap, via, None) for gap in loose)
        return paths

    def routes(self, index: LabelIndex, pieces: Sequence[Piece]) -> list[Route]:
        """One for each piece. `index` is the one that they were placed in."""
        spans = index.spans
        members: list[Membership] = []
        if pieces and self._tables.has_members():
            asked = {(k, p.job.start, p.job.seen) for p in pieces for k in gpu_keys(spans[p.row])}
            members = self._tables.members(list(asked), list({p.job.job for p in pieces}))
        of_gpu = grouped((one.gpu, one) for one in members)
        routes = []
        for piece in pieces:
            deadline.check()
            gpu = spans[piece.row]
            joined = _joined(piece, [one for key in gpu_keys(gpu) for one in of_gpu.get(key, ())])
            used = sorted({nic for one in joined for nic in one.nics})
            paths = self.paths(gpu, piece.start, piece.end, used)
            routes.append(Route(piece, gpu, joined[0].rank if joined else None, paths))
        return routes

    def crossed(self, pieces: Sequence[Piece]) -> Iterator[tuple[int, int, int]]:
        """Row, start and end of the NICs, ports and queues on these pieces' paths."""
        routes = self.routes(self._index, pieces) if self._rows else ()
        for nic, port, start, end in {path[:4] for route in routes for path in route.paths}:
            for row in [*self.rows(nic), *(self.rows(port) if port else ())]:
                span = self._index.spans[row]
                if max(start, span.start) < min(end, span.end):
                    yield row, max(start, span.start), min(end, span.end)

    def gpus(self, part: Part, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Row in the whole label index, start and end of the GPUs behind a NIC or a port.

        That is how they are wired. For what a job really used, take its `routes`.
        """
        nics = [(part, start, end)]
        if part.kind == "port":
            nics = [one[1:4] for one in self.links(part, start, end) if one.peer.kind == "nic"]
        for nic, begin, finish in nics:
            keys = {gpu[1] for gpu, *_ in self._inward.get(nic[:2], ())}
            for row in sorted({row for key in keys for row in self._gpu_rows.get(key, ())}):
                span = self._index.spans[row]
                paths = self.paths(span, max(begin, span.start), min(finish, span.expected_end))
                for a, b in united(one[2:4] for one in paths if one.nic[:2] == nic[:2]):
                    yield row, a, b

    def _add_series(self, row: int, span: LabelSpan) -> None:
        name = name_of(span.kind, span.labels)
        if name not in self._rows:
            self._spellings[_loosely(name)].add(name)
        self._rows[name].append(row)
        if span.kind == "queue":
            self._queues[name][span.labels.get("class", "")] = span.entity
            return
        self._entities[name] = span.entity
        if guid := span.labels.get("guid"):
            self._spellings[name[0], guid].add(name)
        if alias := span.labels.get("alias"):
            self._spellings[_loosely((name[0], f"{span.labels['host']}/{alias}"))].add(name)
        if netdev := span.labels.get("netdev"):
            self._spellings[_loosely((name[0], f"{span.labels['host']}/{netdev}/1"))].add(name)

    def _known(self, name: Name) -> Name:
        """Sources differ in case, in domains, and in which of its names they call a thing by."""
        if name in self._rows or name[0] == "gpu":
            return name
        found = self._spellings.get(_loosely(name), ())
        if len(found) != 1 or _in_other_domains(name[1], min(found)[1]):
            return name
        return min(found)

    def _resolved(self, statement: Statement) -> Statement:
        """A NIC that is given both by GUID and by name is one NIC, and its GUID says which."""
        peers = statement.peers
        if guids := [peer for peer in peers if peer[0] == "nic" and _GUID.fullmatch(peer[1])]:
            found = [peer for peer in guids if self._known(peer) != peer]
            peers = found or [peer for peer in peers if peer not in guids] or guids
        subject = self._known(statement.subject)
        return Statement(subject, statement.via, statement.time, list(map(self._known, peers)))

    def _join(self, near: Name, far: Name, start: int, end: int, via: str) -> None:
        if "gpu" in (near[0], far[0]):
            self._inward[near].append((far, start, end, via))
            return
        part, peer = (Part(*name, self._entities.get(name)) for name in (near, far))
        self._links[near].append(link := Link(part, peer, start, end, via))
        if part.kind == peer.kind == "port":
            self._trunks[part.host].append(link)


def fabric_map(catalog: Catalog, index: LabelIndex) -> FabricMap:
    whole = index.whole if isinstance(index, ScopedIndex) else index
    return _built(catalog[LinkTables], whole, catalog[LinkTables].revision())


@lru_cache(maxsize=1)
def _built(tables: LinkTables, index: LabelIndex, revision: int) -> FabricMap:
    return FabricMap(tables, index)


def job_routes(catalog: Catalog, index: LabelIndex, where: Where, period: Range) -> list[Route]:
    """Of the jobs that match, and that the index's scope may see."""
    running = catalog[Jobs].running(index.scope, *period, where)
    pieces = place(catalog[Jobs], index, running, *period).pieces
    return fabric_map(catalog, index).routes(index, pieces)


def gpu_keys(span: LabelSpan) -> list[str]:
    """Each way in which a record may have named this GPU, or the one that a MIG instance is on."""
    labels = span.labels
    keys = [labels["uuid"].partition("/")[0]] if "uuid" in labels else []
    if (index := labels.get("gpu", "")).isdecimal():
        hosts = dict.fromkeys((labels["host"], short_name(labels["host"])))
        keys += (key_of(int(index), host) for host in hosts)
    return keys


def _joined(piece: Piece, found: Sequence[Membership]) -> list[Membership]:
    """A log that names its job counts even if its times are wrong, as they are when it has none."""
    job = piece.job
    during = [m for m in found if job.start <= m.time < job.seen and m.job in ("", job.job)]
    joined = during or [one for one in found if one.job == job.job]
    return sorted(joined, key=lambda one: (-one.ranks, one.time, one.communicator))


def _loosely(name: Name) -> Name:
    host, slash, rest = name[1].casefold().partition("/")
    return name[0], short_name(host) + slash + rest


def _in_other_domains(one: str, other: str) -> bool:
    hosts = {name.casefold().partition("/")[0] for name in (one, other)}
    return len(hosts) > 1 and all("." in host for host in hosts)


def _cut(links: Sequence[Link], start: int, end: int) -> list[Link]:
    return [
        Link(one.part, one.peer, max(one.start, start), min(one.end, end), one.via)
        for one in links
        if one.start < end and one.end > start
    ]
