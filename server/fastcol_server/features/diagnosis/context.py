"""The hardware that a job ran on, and the means to read it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.readings import Readings, metric_ids
from fastcol_server.core.storage.interface import SPAN, Range
from fastcol_server.core.util import deadline
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.fabric.fabric_map import Part, Path, fabric_map
from fastcol_server.features.fabric.gaps import agents_on
from fastcol_server.features.jobs.placement import place_with_rivals, weight
from fastcol_server.features.jobs.tables.jobs import Jobs, Listed

UNSEEN = -1  # in place of an entity that has no series
EVENTS_READ = 2000
SKEW_HOLDS_S = 86_400  # only a host's latest skew is kept, and it says little of an older job


class Component(NamedTuple):
    kind: str  # gpu, mig, host, nic or port
    name: str
    host: str  # or switch

    @classmethod
    def of(cls, part: Part) -> "Component":
        return cls(part.kind, part.name, part.host)


class Gpu(NamedTuple):
    entity: int
    component: Component
    labels: Mapping[str, str]
    rank: int | None
    held: Range
    paths: Sequence[Path]


class JobContext:
    def __init__(self, planner: Planner, scope: Scope, job: Listed, start: int, end: int) -> None:
        self.scope, self.job, self._catalog = scope, job, planner.catalog
        self.index, self.store = planner.view(scope, start, end)
        jobs = planner.catalog[Jobs]
        running = jobs.running_by_number([job.number])
        self._pieces = place_with_rivals(jobs, self.index, running, start, end).pieces
        self.is_shared = any(piece.share < 1 for piece in self._pieces)
        self.fabric = fabric_map(planner.catalog, self.index)
        found: dict[int, Gpu] = {}
        for piece, span, rank, paths in self.fabric.routes(self.index, self._pieces):
            host, slot = span.place
            name = f"{host} GPU {slot}" if slot and span.kind == "gpu" else span.labels["uuid"]
            component = Component(span.kind, name, host)
            gpu = Gpu(span.entity, component, span.labels, rank, piece[2:4], paths)
            if known := found.get(span.entity):
                held = min(known.held[0], piece.start), max(known.held[1], piece.end)
                gpu = known._replace(held=held, paths=[*known.paths, *paths])
            found[span.entity] = gpu
        self.gpus = sorted(found.values(), key=lambda gpu: gpu.component.name)
        self._held = {gpu.entity: gpu.held for gpu in self.gpus}
        self.entities = [gpu.entity for gpu in self.gpus]
        self.gpus_of_host = grouped((gpu.component.host, n) for n, gpu in enumerate(self.gpus))

    @property
    def has_several_hosts(self) -> bool:
        return max(len(self.gpus_of_host), self.job.attempt.nodes or 0) > 1

    def spans_on_hosts(self, kind: str) -> list[Any]:
        rows = self.index.select(self.scope, kind, {"host": list(self.gpus_of_host)})
        return [self.index.spans[row] for row in rows.tolist()]

    def compare(
        self, entities: Sequence[int], metrics: Sequence[str], ranges: Sequence[Range]
    ) -> Readings:
        """By entity and range."""
        spans = np.zeros((len(entities), len(ranges)), SPAN)
        spans["entity"] = np.array(entities, np.int64)[:, None]
        spans["start"], spans["end"] = np.array(ranges).T
        spans["group"] = np.arange(spans.size).reshape(spans.shape)
        edges = np.array([np.min(ranges), np.max(ranges)])
        read = self._read(spans.ravel(), spans.size, metrics, edges)
        return Readings(metrics, read.reshape(*spans.shape, len(metrics)).swapaxes(1, 2))

    def follow(
        self, groups: Sequence[Sequence[int]], metrics: Sequence[str], edges: Any
    ) -> Readings:
        """By group of entities and bucket."""
        spans = [(e, edges[0], edges[-1], n) for n, group in enumerate(groups) for e in group]
        return Readings(metrics, self._read(np.array(spans, SPAN), len(groups), metrics, edges))

    def _read(self, spans: Any, groups: int, metrics: Sequence[str], edges: Any) -> Any:
        deadline.check()
        # Before and after the job held it, a GPU did another's work.
        held = [self._held.get(entity, (0, 2**62)) for entity in spans["entity"].tolist()]
        first, last = np.array(held, np.int64).reshape(-1, 2).T
        spans["start"], spans["end"] = spans["start"].clip(first), spans["end"].clip(None, last)
        spans = spans[(spans["start"] < spans["end"]) & (spans["entity"] != UNSEEN)]
        return self.store.read(spans, groups, metric_ids(metrics), edges)

    def coverage(self, metrics: Sequence[str], start: int, end: int) -> float:
        """The share of the job's GPU time that has the best covered of these metrics."""
        seconds = self.compare(self.entities, metrics, [(start, end)]).covered(metrics)[:, 0]
        weights, held = {}, 0.0
        for piece in self._pieces:
            own = weights[self.index.spans[piece.row].entity] = weight(self.index, piece)
            held += own * max(0, min(piece.end, end) - max(piece.start, start))
        seen = float(seconds @ [weights[entity] for entity in self.entities])
        attempt = self.job.attempt
        # Hosts that send nothing at all are known only from the scheduler's count.
        given = (self.job.allocated_s or 0) * (end - start) / (attempt.seen - (attempt.start or 0))
        return min(1, seen / max(held, given, 1e-9))

    def events(
        self, names: Sequence[str], start: int, end: int, hosts: Sequence[str] = ()
    ) -> list[Any]:
        """On the job's hosts unless others are given; oldest first."""
        held = [(gpu.entity, *gpu.held) for gpu in self.gpus]
        equal = {"host": hosts or list(self.gpus_of_host), "name": names}
        find = self._catalog.events.find
        return find(self.scope, start, end, equal, EVENTS_READ, held, of_each_kind=True)[::-1]

    def skews(self, end: int) -> dict[str, int]:
        """By how many seconds each host's clock was ahead of the server's."""
        agents = agents_on(self._catalog, self.scope, self.gpus_of_host)
        return {a["host"]: a["skew"] for a in agents if abs(a["last_seen"] - end) <= SKEW_HOLDS_S}
