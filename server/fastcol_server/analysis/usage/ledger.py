"""Accounts for every installed GPU-second of a range, from the catalog and the store."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fastcol_server.analysis.readings import Floats, Readings, has_activity, is_stuck, metric_ids
from fastcol_server.catalog.directory import Directory
from fastcol_server.catalog.jobs import Running
from fastcol_server.catalog.scope import Scope
from fastcol_server.catalog.timeline import Range, subtract
from fastcol_server.query.buckets import Integers, seconds_within
from fastcol_server.query.placement import (
    Piece,
    Placement,
    gpu_fraction,
    index_of,
    place,
    within_capacity,
)
from fastcol_server.query.planner import Planner
from fastcol_server.query.selection import read_shared
from fastcol_server.store.interface import SPAN

# GPU-seconds, but for energy in joules. The first four add up to what is installed.
LINES = (
    *("unavailable", "unallocated", "unwatched", "allocated"),
    *("sm_observed", "sm_active", "util_observed", "util_active"),
    *("busy_unallocated", "energy", "energy_observed"),
)
_METRICS = ("gpu_util", "sm_active", "power", "energy")


class Owner(NamedTuple):
    """Whose GPU time it is. Time outside jobs has only a cluster and a model."""

    cluster: str | None
    model: str | None
    in_job: bool = False
    account: str | None = None
    user: str | None = None
    workflow: str | None = None
    partition: str | None = None
    job_cluster: str | None = None  # the scheduler's name, where the GPU has no cluster label

    @classmethod
    def of(cls, job: Running, cluster: str | None, model: str | None) -> "Owner":
        owner = job.account, job.user, job.workflow, job.partition
        return cls(cluster, model, True, *owner, None if cluster else job.cluster)


class Ledger(NamedTuple):
    owners: list[Owner]
    lines: Floats  # by owner, bucket and line


class _Stretch(NamedTuple):
    owner: int
    row: int
    start: int
    end: int
    weight: float


def account(planner: Planner, scope: Scope, edges: Integers) -> Ledger:
    return _Accountant(planner, scope, edges).ledger()


class _Accountant:
    def __init__(self, planner: Planner, scope: Scope, edges: Integers) -> None:
        self._planner, self._scope, self._edges = planner, scope, edges
        self._directory: Directory = planner.catalog.entities.directory()
        self._start, self._end = int(edges[0]), min(int(edges[-1]), int(planner.clock()))
        self._store = planner.view(scope, self._start, int(edges[-1])).store
        self._owners: dict[Owner, int] = {}

    def ledger(self) -> Ledger:
        directory, jobs = self._directory, self._planner.catalog.jobs
        running = jobs.running(self._scope, self._start, self._end, {})
        placement = place(jobs, directory, running, self._start, self._end)
        pieces = within_capacity(placement.pieces)
        # A private scope has its jobs, and no fleet around them.
        private = self._scope.is_private
        rows = np.empty(0, np.int64) if private else directory.select(self._scope, "gpu", {})
        fleet = [
            _Stretch(self._owner(row), row, span.start, min(span.expected_end, self._end), 1)
            for row in directory.overlapping(rows, self._start, self._end).tolist()
            for span in [directory.spans[row]]
        ]
        held = [self._held(piece) for piece in pieces]
        down = self._down({stretch.row for stretch in fleet}, pieces)
        promised, on_fleet = self._promised(running, placement)
        pools = np.array(
            [self._number(Owner(*owner[:2])) for owner in list(self._owners)], np.int64
        )
        pools = np.append(pools, np.arange(len(pools), len(self._owners)))

        lines = {name: np.zeros((len(pools), len(self._edges) - 1)) for name in LINES}
        in_jobs = self._read(held)
        lines.update(_activity(in_jobs))
        lines["energy"], lines["energy_observed"] = in_jobs.energy()
        lines["allocated"], lines["unavailable"] = self._seconds(held), self._seconds(down)
        self._fill_pools(lines, pools, fleet, down, in_jobs)
        for has_hosts, stretches in promised.items():
            unplaced = self._seconds(stretches).clip(0)
            lines["allocated"] += unplaced
            if has_hosts:
                _make_room(lines, _pooled(self._seconds(on_fleet).clip(0, unplaced), pools))
            else:
                _make_room(lines, unplaced.sum(0))
        return Ledger(list(self._owners), np.stack([lines[name] for name in LINES], axis=-1))

    def _fill_pools(
        self,
        lines: dict[str, Floats],
        pools: Integers,
        fleet: Sequence[_Stretch],
        down: Sequence[_Stretch],
        in_jobs: Readings,
    ) -> None:
        """What is in no job is the whole fleet's figure less the jobs'."""
        whole, while_down = self._read(fleet), self._read(down)

        def outside(total: Floats, of_jobs: Floats) -> Floats:
            return (total - _pooled(of_jobs, pools)).clip(0)

        spare = outside(self._seconds(fleet) - lines["unavailable"], lines["allocated"])
        watched = outside(_watched(whole) - _watched(while_down), _watched(in_jobs))
        lines["unallocated"] = np.minimum(spare, watched)
        lines["unwatched"] = spare - lines["unallocated"]
        lines["busy_unallocated"] = (
            outside(whole.total("gpu_util"), in_jobs.total("gpu_util")) / 100
        )
        for name, total in zip(("energy", "energy_observed"), whole.energy(), strict=True):
            lines[name] = lines[name] + outside(total, lines[name])

    def _number(self, owner: Owner) -> int:
        return self._owners.setdefault(owner, len(self._owners))

    def _owner(self, row: int, job: Running | None = None) -> int:
        labels = self._directory.spans[row].labels
        pool = labels.get("cluster"), labels.get("model")
        return self._number(Owner.of(job, *pool) if job else Owner(*pool))

    def _held(self, piece: Piece) -> _Stretch:
        weight = piece.share * gpu_fraction(self._directory.spans[piece.row])
        return _Stretch(self._owner(piece.row, piece.job), *piece[1:4], weight)

    def _down(self, rows: set[int], pieces: Sequence[Piece]) -> list[_Stretch]:
        """A draining host still runs its jobs, and that time is theirs."""
        spans, index = self._directory.spans, index_of(self._directory)
        outages = self._planner.catalog.jobs.outages(self._scope, self._start, self._end)
        taken: defaultdict[object, list[tuple[int, int]]] = defaultdict(list)
        for piece in pieces if outages else ():
            taken[spans[piece.row].place].append(piece[2:4])
        down = []
        for host, start, end, _, _ in outages:
            for row in rows.intersection(index.gpus_of_host.get(host, ())):
                span = spans[row]
                until = min(end, span.expected_end, self._end)
                parts = list(subtract(max(start, span.start), until, taken[span.place]))
                taken[span.place] += parts  # outages may overlap
                down += [_Stretch(self._owner(row), row, *part, 1) for part in parts]
        return down

    def _promised(
        self, running: Sequence[Running], placement: Placement
    ) -> tuple[dict[bool, list[_Stretch]], list[_Stretch]]:
        """What the scheduler gave each job, less what it is known to have held.

        Apart for jobs whose hosts are named, and so their pool, and for those that ran anywhere.
        Then the part of the former that was on hosts whose GPUs count as installed already.
        """
        index = index_of(self._directory)
        own: defaultdict[int, list[Piece]] = defaultdict(list)
        for piece in placement.pieces:
            own[piece.job.number].append(piece)
        promised: dict[bool, list[_Stretch]] = {True: [], False: []}
        on_fleet: list[_Stretch] = []

        @cache
        def installed(cluster: str | None, host: str) -> list[Range]:
            spans = (self._directory.spans[row] for row in index.gpus_in(cluster, host))
            absent = subtract(self._start, self._end, [(s.start, s.expected_end) for s in spans])
            return list(subtract(self._start, self._end, absent))

        for job in running:
            if not job.gpus:
                continue
            hosts, pieces = placement.hosts.get(job.number, ()), own.get(job.number, ())
            known = (row for host in hosts for row in index.gpus_in(job.cluster, host))
            row = pieces[0].row if pieces else next(known, None)
            owner = (
                self._number(Owner.of(job, job.cluster, job.model))
                if row is None
                else self._owner(row, job)
            )
            held = [s._replace(owner=owner, weight=-s.weight) for s in map(self._held, pieces)]
            whole = _Stretch(owner, -1, job.start, min(job.seen, self._end), job.gpus)
            promised[bool(hosts)] += [whole, *held]
            on_fleet += held if hosts else ()
            on_fleet += (
                _Stretch(
                    owner, -1, max(start, job.start), min(end, job.seen), job.gpus / len(hosts)
                )
                for host in hosts
                for start, end in installed(job.cluster, host)
                if start < job.seen and job.start < end
            )
        return promised, on_fleet

    def _seconds(self, stretches: Sequence[_Stretch]) -> Floats:
        table = np.array(stretches, float).reshape(-1, len(_Stretch._fields))
        owner, _, start, end = table[:, :4].astype(np.int64).T
        return seconds_within(start, end, owner, len(self._owners), self._edges, table[:, 4])

    def _read(self, stretches: Sequence[_Stretch]) -> Readings:
        labelled = self._directory.spans
        spans = np.array(
            [(labelled[s.row].entity, s.start, s.end, s.owner) for s in stretches], SPAN
        )
        weights = np.array([stretch.weight for stretch in stretches], float)
        store, groups = self._store, len(self._owners)
        read = read_shared(store, spans, weights, groups, metric_ids(_METRICS), self._edges)
        return Readings(_METRICS, read)


def _activity(readings: Readings) -> dict[str, Floats]:
    by_sm = has_activity(readings.seconds("sm_active"), readings.seconds("gpu_util"))
    by_sm &= ~is_stuck(readings.mean("sm_active"), readings.mean("gpu_util"))
    return {
        "sm_observed": readings.seconds("sm_active") * by_sm,
        "sm_active": readings.total("sm_active") / 100 * by_sm,
        "util_observed": readings.seconds("gpu_util") * ~by_sm,
        "util_active": readings.total("gpu_util") / 100 * ~by_sm,
    }


def _watched(readings: Readings) -> Floats:
    watched: Floats = np.max([readings.seconds(name) for name in _METRICS[:3]], axis=0)
    return watched


def _pooled(figures: Floats, pools: Integers) -> Floats:
    pooled = np.zeros_like(figures)
    np.add.at(pooled, pools, figures)
    return pooled


def _make_room(lines: dict[str, Floats], needed: Floats) -> None:
    """Allocated time that is on no known GPU was still on some GPU that counted as not allocated.

    `needed` is by pool and bucket, or by bucket alone to take it evenly from all pools.
    """
    for name in ("unwatched", "unallocated"):
        room = lines[name] if needed.ndim == 2 else lines[name].sum(0)
        taken = np.minimum(room, needed)
        lines[name] = lines[name] * (1 - taken / np.where(room > 0, room, 1))
        needed = needed - taken
