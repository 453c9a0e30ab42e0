"""Queries that name labels from elsewhere on the map, such as a port's jobs or a GPU's ports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastcol.errors import BadInput
from fastcol.metrics import Metric
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS, name_of
from fastcol_server.core.inventory.label_index import Group, Integers, LabelIndex, Where
from fastcol_server.core.inventory.scoped_index import united
from fastcol_server.core.inventory.timeline import LabelSpan, Range, subtract
from fastcol_server.core.query.request import Query
from fastcol_server.core.query.selection import JOB_LABELS, Found, Selection, selection_of, stays
from fastcol_server.core.util import deadline
from fastcol_server.features.fabric.fabric_map import FabricMap, Part, Path, fabric_map
from fastcol_server.features.fabric.tables import LinkTables, Name
from fastcol_server.features.jobs.placement import Piece
from fastcol_server.features.jobs.tables.jobs import Jobs

_OF_GPU = ("gpu", "uuid")
_OF_PORT = ("switch", "port")
_OF_WORK = (*JOB_LABELS, "rank")
_BY_CLASS = ("pause_", "ecn_")  # a whole port's counters of these leave out PFC, or do not exist

Labels = dict[str, str | None]
Tag = tuple[Labels, int, int]  # what the map adds to something's labels for a time


class QueryTarget(NamedTuple):
    """Where a query reads. A queue is a NIC's or a port's, and a pause counts at both."""

    kind: str
    side: str | None = None  # nic or port; None for all of the kind

    @property
    def elsewhere(self) -> tuple[str, ...]:
        """The labels that only the map can give."""
        if self.kind in ("gpu", "mig"):
            return *_OF_WORK, "nic", *_OF_PORT
        if self.kind == "host":
            return *_OF_WORK, *_OF_GPU, "nic", *_OF_PORT
        far = {"nic": _OF_PORT, "port": ("nic",), None: ()}[self.side]
        return *_OF_WORK, *_OF_GPU, *far

    def split(self, where: Where) -> tuple[Where, Where]:
        """The conditions on the entities' own labels, and the others."""
        own = {name: values for name, values in where.items() if name not in self.elsewhere}
        if self.kind == "queue" and self.side:
            own["port" if self.side == "nic" else "nic"] = [""]
        return own, {name: values for name, values in where.items() if name in self.elsewhere}

    def needs_map(self, query: Query) -> bool:
        named = {*query.by, *query.where}.intersection(self.elsewhere)
        return bool(named.difference(JOB_LABELS) if self.kind in ("gpu", "mig") else named)


def vantages(query: Query, metrics: Sequence[Metric]) -> list[QueryTarget]:
    """Where the metrics may be, the likeliest first."""
    named = {*query.by, *query.where}
    if query.kind == "queue" and named.isdisjoint((*_OF_WORK, *_OF_GPU)):
        found = [QueryTarget("queue")]
    elif query.kind in FABRIC_KINDS or (not query.kind and any(map(_is_of_fabric, metrics))):
        sides = ("nic", "port") if named.isdisjoint(_OF_PORT) else ("port", "nic")
        queues_first = any(metric.name.startswith(_BY_CLASS) for metric in metrics)
        found = [
            QueryTarget(kind, side)
            for side in sides
            for kind in (("queue", side) if queues_first else (side, "queue"))
            if (kind == query.kind if query.kind else kind == "queue" or "class" not in named)
        ]
    else:
        of_host = any(metric.entities == ("host",) for metric in metrics)
        found = [QueryTarget(query.kind or ("host" if of_host else "gpu"))]
    for metric in metrics:
        if not (fitting := [one for one in found if one.kind in metric.entities]):
            raise BadInput(
                f"'{metric.name}' is not a metric of a {found[0].kind}, and one query covers one "
                "kind"
            )
        found = fitting
    return found


def _is_of_fabric(metric: Metric) -> bool:
    return {*metric.entities} <= {*FABRIC_KINDS}


def through_map(
    catalog: Catalog,
    directory: LabelIndex,
    vantage: QueryTarget,
    rows: Integers,
    query: Query,
    period: Range,
) -> Selection:
    """An entity counts once in each group that it is joined to, however many ways lead there."""
    by, where = query.by, vantage.split(query.where)[1]
    directory.group(rows[:0], [name for name in by if name not in vantage.elsewhere])
    walk = _Walk(catalog, directory, {*by, *where}, where, period)
    found: list[Found] = []

    def add(row: int, tags: Iterable[Tag], share: float) -> None:
        deadline.check()
        span, ranges = directory.spans[row], defaultdict[Group, list[Range]](list)
        for joined, start, end in tags:
            labels = {**joined, **span.labels}
            start, end = max(start, span.reach[0]), min(end, span.reach[1])
            if start < end and all((labels.get(name) or "") in where[name] for name in where):
                ranges[tuple(map(labels.get, by))].append((start, end))
        for group, parts in ranges.items():
            found.extend((group, row, *part, share) for part in united(parts))

    if vantage.kind in ("gpu", "mig"):
        for stay in walk.stays(rows):
            tags = [({**stay.labels, **_of_path(path)}, *path[2:4]) for path in stay.paths]
            add(stay.row, _filled(tags, stay.start, stay.end, stay.labels), stay.share)
        return selection_of(directory, found)

    of_gpus = vantage.kind == "host" or not walk.named.isdisjoint((*_OF_WORK, *_OF_GPU))
    tagged = walk.tags_from_gpus(vantage) if of_gpus else {}
    names = directory.remember("joined names", lambda: list(map(_name, directory.spans)))
    if any("" not in where[name] for name in where if name in (*_OF_WORK, *_OF_GPU)):
        rows = np.array([row for row in rows.tolist() if names[row] in tagged], np.int64)
    for row in rows.tolist():
        name = names[row]
        tags = tagged.get(name, [])
        gaps = subtract(*period, (tag[1:] for tag in tags))
        add(row, [*tags, *(tag for gap in gaps for tag in walk.tags_from_cables(name, gap))], 1)
    return selection_of(directory, found)


class _Stay(NamedTuple):
    """A GPU's time in one job, or in none."""

    row: int
    start: int
    end: int
    share: float
    labels: Labels
    paths: Sequence[Path]


class _Walk:
    def __init__(
        self, catalog: Catalog, directory: LabelIndex, named: set[str], where: Where, period: Range
    ) -> None:
        self._catalog, self._directory, self._period = catalog, directory, period
        self._fabric: FabricMap = fabric_map(catalog, directory)
        self._of_jobs = {name: where[name] for name in where if name in JOB_LABELS}
        if all("" in values for values in self._of_jobs.values()):
            self._of_jobs = {}  # to find the time in no job takes all jobs
        self.named = named

    def stays(self, rows: Integers) -> Iterator[_Stay]:
        directory, (first, last) = self._directory, self._period
        held: list[Piece] = []
        free = []
        if self.named.isdisjoint(_OF_WORK) and not self._catalog[LinkTables].has_members():
            for row, (start, end) in zip(
                rows.tolist(), directory.reach[rows].tolist(), strict=True
            ):
                free.append((row, max(start, first), min(end, last), 1.0))
        else:
            for job, row, start, end, share in stays(
                self._catalog[Jobs], directory, rows, self._of_jobs, self._period
            ):
                if job:
                    held.append(Piece(job, row, start, end, share, False))
                else:
                    free.append((row, start, end, share))
        for piece, _, rank, _, paths in self._fabric.routes(directory, held):
            labels: Labels = {name: getattr(piece.job, name) for name in JOB_LABELS}
            labels["rank"] = None if rank is None else str(rank)
            yield _Stay(*piece[1:5], labels, paths)
        for row, start, end, share in free:
            paths = self._fabric.paths(directory.spans[row], start, end)
            yield _Stay(row, start, end, share, {}, paths)

    def tags_from_gpus(self, vantage: QueryTarget) -> dict[Name, list[Tag]]:
        """For each host, NIC or port, the GPUs and the work behind it."""
        directory, tagged = self._directory, defaultdict[Name, list[Tag]](list)
        kinds = (directory.select(directory.scope, kind, {}) for kind in ("gpu", "mig"))
        rows = directory.overlapping(np.concatenate([*kinds]), *self._period)
        # A NIC that a job uses is not also in no job, just because a GPU beside it is idle.
        idle_counts = self.named.isdisjoint(_OF_WORK) or not self.named.isdisjoint(_OF_GPU)
        for stay in self.stays(rows):
            if not stay.labels and not idle_counts:
                continue
            gpu = directory.spans[stay.row].labels
            labels = {**stay.labels, **{name: gpu.get(name) for name in _OF_GPU}}
            tags = [({**labels, **_of_path(path)}, *path[2:4]) for path in stay.paths]
            if vantage.kind == "host":
                tagged["host", gpu["host"]] += _filled(tags, stay.start, stay.end, labels)
                continue
            for path, tag in zip(stay.paths, tags, strict=True):
                if part := path.nic if vantage.side == "nic" else path.port:
                    tagged[part[:2]].append(tag)
        return dict(tagged)

    def tags_from_cables(self, name: Name, period: Range) -> list[Tag]:
        links = self._fabric.links(Part(*name, None), *period)
        tags = [(_of_part(one.peer), *one[2:4]) for one in links if one.peer.kind != name[0]]
        return _filled(tags, *period, {})


def _name(span: LabelSpan) -> Name:
    return ("host", span.labels["host"]) if span.kind == "host" else name_of(span.kind, span.labels)


def _of_part(part: Part) -> Labels:
    if part.kind == "nic":
        return {"nic": part.name.partition("/")[2] or part.name}
    return {"switch": part.host, "port": part.name}


def _of_path(path: Path) -> Labels:
    return {**_of_part(path.nic), **(_of_part(path.port) if path.port else {})}


def _filled(tags: list[Tag], start: int, end: int, otherwise: Labels) -> list[Tag]:
    return [*tags, *((otherwise, *gap) for gap in subtract(start, end, (t[1:] for t in tags)))]
