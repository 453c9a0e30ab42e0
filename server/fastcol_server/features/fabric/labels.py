"""Lets queries name labels from elsewhere on the map, such as a port's jobs or a GPU's ports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.fabric_names import name_of
from fastcol_server.core.inventory.label_index import Group, Integers, LabelIndex
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.scoped_index import united
from fastcol_server.core.inventory.timeline import LabelSpan, Range, subtract
from fastcol_server.core.query.joins import (
    JoinedSpan,
    JoinRequest,
    LabelJoin,
    QueryTarget,
    VisibleSpan,
)
from fastcol_server.core.util import deadline
from fastcol_server.features.fabric.fabric_map import Part, Path, fabric_map
from fastcol_server.features.fabric.tables import LinkTables, Name
from fastcol_server.features.jobs.labels import JOB_LABELS, job_time
from fastcol_server.features.jobs.placement import Piece
from fastcol_server.features.jobs.tables.jobs import Jobs

_OF_GPU = ("gpu", "uuid")
_OF_PORT = ("switch", "port")
_OF_WORK = (*JOB_LABELS, "rank")

Labels = dict[str, str | None]
Tag = tuple[Labels, int, int]  # what the map adds to something's labels, from a start to an end


class FabricJoin(LabelJoin):
    def labels(self, target: QueryTarget) -> Sequence[str]:
        if target.kind in ("gpu", "mig"):
            return *_OF_WORK, "nic", *_OF_PORT
        if target.kind == "host":
            return *_OF_WORK, *_OF_GPU, "nic", *_OF_PORT
        far_end = {"nic": _OF_PORT, "port": ("nic",), None: ()}[target.side]
        return *_OF_WORK, *_OF_GPU, *far_end

    def join(self, request: JoinRequest) -> Iterator[JoinedSpan]:
        """An entity counts once in each of its groups, however many ways lead there."""
        where = request.where
        for row, tags, share in _Tagger(self.catalog, request).tagged_rows():
            deadline.check()
            span, ranges = request.label_index.spans[row], defaultdict[Group, list[Range]](list)
            for joined, start, end in tags:
                labels = {**joined, **span.labels}
                start, end = max(start, span.reach[0]), min(end, span.reach[1])
                if start < end and all((labels.get(name) or "") in where[name] for name in where):
                    ranges[tuple(map(labels.get, request.by))].append((start, end))
            for group, parts in ranges.items():
                yield from ((group, row, *part, share) for part in united(parts))

    def visible(
        self, whole: LabelIndex, scope: Scope, period: Range, earlier: Sequence[VisibleSpan]
    ) -> Iterable[VisibleSpan]:
        """The NICs, ports and queues on the paths of the scope's jobs."""
        pieces = [one.reason for one in earlier if isinstance(one.reason, Piece)]
        return [VisibleSpan(*one) for one in fabric_map(self.catalog, whole).crossed(pieces)]


class _GpuTime(NamedTuple):
    """A GPU's time in one job, or in none."""

    row: int
    start: int
    end: int
    share: float
    labels: Labels
    paths: Sequence[Path]

    def tags(self) -> list[Tag]:
        """One for each path."""
        return [(self.labels | path.labels, path.start, path.end) for path in self.paths]

    def all_tags(self) -> list[Tag]:
        return _filled(self.tags(), self.start, self.end, self.labels)


class _Tagger:
    def __init__(self, catalog: Catalog, request: JoinRequest) -> None:
        self._index, self._target, self._rows, by, self._where, self._period = request
        self._catalog, self._fabric = catalog, fabric_map(catalog, self._index)
        self._names_work = not {*by, *self._where}.isdisjoint(_OF_WORK)
        self._names_gpu = not {*by, *self._where}.isdisjoint(_OF_GPU)

    def tagged_rows(self) -> Iterator[tuple[int, list[Tag], float]]:
        """Row, tags and share."""
        if self._target.kind in ("gpu", "mig"):
            yield from ((one.row, one.all_tags(), one.share) for one in self._gpu_time(self._rows))
            return
        index, where = self._index, self._where
        of_gpus = self._target.kind == "host" or self._names_work or self._names_gpu
        tagged = self._tags_from_gpus() if of_gpus else {}
        needs_gpu = any("" not in where[name] for name in where if name in (*_OF_WORK, *_OF_GPU))
        names = index.remember("joined names", lambda: list(map(_name, index.spans)))
        for row in self._rows.tolist():
            if (name := names[row]) in tagged or not needs_gpu:
                tags = tagged.get(name, [])
                gaps = subtract(*self._period, (tag[1:] for tag in tags))
                yield row, [*tags, *(t for gap in gaps for t in self._cable_tags(name, gap))], 1

    def _gpu_time(self, rows: Integers) -> Iterator[_GpuTime]:
        index, (first, last) = self._index, self._period
        if self._names_work or self._catalog[LinkTables].has_members():
            of_jobs = {name: values for name, values in self._where.items() if name in JOB_LABELS}
            if all("" in values for values in of_jobs.values()):
                of_jobs = {}  # to find the time in no job takes all jobs
            found = list(job_time(self._catalog[Jobs], index, rows, of_jobs, self._period))
        else:
            reaches = zip(rows.tolist(), index.reach[rows].tolist(), strict=True)
            found = [(None, row, max(a, first), min(b, last), 1.0) for row, (a, b) in reaches]
        held = [Piece(one[0], *one[1:], False) for one in found if one[0]]
        for piece, _, rank, paths in self._fabric.routes(index, held):
            labels: Labels = {name: getattr(piece.job, name) for name in JOB_LABELS}
            labels["rank"] = None if rank is None else str(rank)
            yield _GpuTime(*piece[1:5], labels, paths)
        for row, start, end, share in (one[1:] for one in found if not one[0]):
            paths = self._fabric.paths(index.spans[row], start, end)
            yield _GpuTime(row, start, end, share, {}, paths)

    def _tags_from_gpus(self) -> dict[Name, list[Tag]]:
        """For each host, NIC or port, the GPUs and the work behind it."""
        index, tagged = self._index, defaultdict[Name, list[Tag]](list)
        rows = np.concatenate([index.select(index.scope, kind, {}) for kind in ("gpu", "mig")])
        for one in self._gpu_time(index.overlapping(rows, *self._period)):
            # A NIC that a job uses is not also in no job, just because a GPU beside it is idle.
            if not one.labels and self._names_work and not self._names_gpu:
                continue
            gpu = index.spans[one.row].labels
            one.labels.update({name: gpu.get(name) for name in _OF_GPU})
            if self._target.kind == "host":
                tagged["host", gpu["host"]] += one.all_tags()
                continue
            for path, tag in zip(one.paths, one.tags(), strict=True):
                if part := path.nic if self._target.side == "nic" else path.port:
                    tagged[part[:2]].append(tag)
        return tagged

    def _cable_tags(self, name: Name, period: Range) -> list[Tag]:
        links = self._fabric.links(Part(*name, None), *period)
        tags = [(one.peer.labels, *one[2:4]) for one in links if one.peer.kind != name[0]]
        return _filled(tags, *period, {})


def _name(span: LabelSpan) -> Name:
    return ("host", span.labels["host"]) if span.kind == "host" else name_of(span.kind, span.labels)


def _filled(tags: list[Tag], start: int, end: int, otherwise: Labels) -> list[Tag]:
    return [*tags, *((otherwise, *gap) for gap in subtract(start, end, (t[1:] for t in tags)))]
