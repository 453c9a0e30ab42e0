"""Accounts for every installed GPU-second of a range, from the catalog and the store."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.inventory.scoped_index import united
from fastcol_server.core.query.buckets import Integers, seconds_within
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.readings import Floats
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.jobs.cells import CellReader, Cells, cut, summed
from fastcol_server.features.jobs.placement import Piece, place, vacancies, weight, within_capacity
from fastcol_server.features.jobs.tables.jobs import Jobs
from fastcol_server.features.jobs.usage.fleet import Fleet, Place
from fastcol_server.features.jobs.usage.lines import Owner, Usage, UsageBuilder, numbered
from fastcol_server.features.jobs.usage.unplaced import FreeTime, add_unplaced
from fastcol_server.features.jobs.work import parent_rows, read_cells


class Accounting:
    """Figures of the fleet are by GPU, which is a row's number in `Fleet`, and by bucket.

    No bucket may reach across the start of an hour.
    """

    def __init__(self, planner: Planner, fleet: Fleet, reader: CellReader, edges: Integers) -> None:
        self._jobs, self._fleet, self._reader = planner.catalog[Jobs], fleet, reader
        self._edges = edges.clip(max=max(int(edges[0]), int(planner.clock())))
        self._period = start, end = int(self._edges[0]), int(self._edges[-1])
        self._index, self._builder = fleet.index, UsageBuilder(len(edges) - 1)
        self._present = np.flatnonzero((fleet.start < end) & (fleet.soft > start))
        self._gpus = {row: gpu for gpu, row in enumerate(fleet.rows[self._present].tolist())}
        self._places = [fleet.places[number] for number in fleet.of_rows[self._present].tolist()]
        outages = self._jobs.outages(EVERYTHING, *self._period)
        self._outages = grouped((outage[0], outage[1:3]) for outage in outages)

    def usage(self) -> Usage:
        running = self._jobs.running(EVERYTHING, *self._period, {})
        placement = place(self._jobs, self._index, running, *self._period)
        on_gpus = list(self._on_gpus(within_capacity(placement.pieces)))
        outside = self._outside_jobs(self._add_jobs(on_gpus), on_gpus)
        spare = self._free_time(outside)
        add_unplaced(self._builder, spare, self._index, running, placement, self._edges)
        pools = [Owner(*one[1:]) for one in spare.places]
        self._builder.add(pools, **spare.lines)
        self._builder.add([Owner(*one[1:]) for one in self._places], **outside)
        return self._builder.usage()

    def _on_gpus(self, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, int]]:
        """Each piece with its GPU, or -1. A MIG instance's is cut where its GPU's row ends."""
        parents, start = parent_rows(self._index), self._index.start
        for piece in pieces:
            rows = parents.get(piece.row) or [piece.row]
            if len(rows) == 1:
                yield piece, self._gpus.get(rows[0], -1)
                continue
            times = pairwise([piece.start, *start[rows[1:]].clip(*piece[2:4]).tolist(), piece.end])
            for row, (since, until) in zip(rows, times, strict=True):
                if since < until:
                    yield piece._replace(start=since, end=until), self._gpus.get(row, -1)

    def _add_jobs(self, on_gpus: Sequence[tuple[Piece, int]]) -> dict[str, Floats]:
        """Gives what the jobs took of each GPU."""
        pieces, spans = [piece for piece, _ in on_gpus], self._index.spans
        cells, weights, readings, work = read_cells(self._reader, self._index, pieces, self._edges)
        gpus = np.array([gpu for _, gpu in on_gpus], np.int64)[cells.of]
        seconds = (cells.end - cells.start) * weights
        owners, numbers = numbered(
            Owner.of(one.job, *map(spans[one.row].labels.get, ("cluster", "model")))
            for one in pieces
        )
        lines = work._asdict() | {"allocated": seconds, "uncounted": seconds * (gpus < 0)}
        places = numbers[cells.of], len(owners), cells.bucket, len(self._edges) - 1
        self._builder.add(owners, **{name: summed(line, *places) for name, line in lines.items()})
        taken = {
            "seconds": seconds,
            "watched": readings.covered() * weights,
            "busy": readings.total("gpu_util") / 100 * weights,
            **{name: lines[name] for name in ("energy", "energy_observed", "prorated")},
        }
        return {name: self._by_gpu(values, gpus, cells) for name, values in taken.items()}

    def _outside_jobs(
        self, taken: dict[str, Floats], on_gpus: Sequence[tuple[Piece, int]]
    ) -> dict[str, Floats]:
        """What is in no job is each GPU's figure less its jobs'."""
        fleet, index, rows = self._fleet, self._index, self._fleet.rows[self._present]
        start, firm, soft = (one[self._present] for one in (fleet.start, fleet.firm, fleet.soft))
        gpus, entities = np.arange(len(rows)), index.entity[rows]
        since, until = index.reach[rows].T
        until = np.where(soft < index.data_end[rows], np.minimum(until, soft), until)
        cells = cut(since, until, self._edges)
        whole = self._reader.read(entities[cells.of], cells.start, cells.end)

        def of_all(values: Floats) -> Floats:
            return self._by_gpu(values, cells.of, cells)

        table = np.array(list(self._down(on_gpus)), float).reshape(-1, 4)
        down_gpus, down_start, down_end = table[:, :3].astype(np.int64).T
        down = cut(down_start, down_end, self._edges)
        while_down = self._reader.read(entities[down_gpus[down.of]], down.start, down.end)

        def of_down(values: Floats) -> Floats:
            return self._by_gpu(values * table[down.of, 3], down_gpus[down.of], down)

        unavailable = of_down((down.end - down.start).astype(float))
        used = taken["seconds"] + unavailable
        least, most = (
            _left(seconds_within(start, end, gpus, len(gpus), self._edges), used)
            for end in (firm, soft)
        )
        watched = _left(of_all(whole.covered()), taken["watched"] + of_down(while_down.covered()))
        joules, covered = whole.energy()
        return {
            "unavailable": unavailable,
            "unallocated": np.minimum(most, watched),
            "unwatched": _left(least, watched),
            "held": taken["seconds"],
            "busy_unallocated": _left(of_all(whole.total("gpu_util") / 100), taken["busy"]),
            "energy": _left(of_all(joules), taken["energy"]),
            "energy_observed": _left(of_all(covered), taken["energy_observed"]),
            "prorated": (most > 0)
            * (of_all(whole.prorated()) + of_down(while_down.prorated()) + taken["prorated"]),
        }

    def _down(self, on_gpus: Sequence[tuple[Piece, int]]) -> Iterator[tuple[int, int, int, float]]:
        """GPU, start, end and share. A draining host's time in jobs is theirs."""
        held = grouped((gpu, piece) for piece, gpu in on_gpus if self._outages)
        fleet, share = self._fleet, partial(weight, self._index)
        for gpu, number in enumerate(self._present.tolist()):
            if outages := united(self._outages.get(self._places[gpu].host, ())):
                installed = fleet.start[number], fleet.soft[number]
                for since, until, left in vacancies(held[gpu], *installed, share):
                    for start, end in outages:
                        if max(since, start) < min(until, end):
                            yield gpu, max(since, start), min(until, end), left

    def _free_time(self, outside: dict[str, Floats]) -> FreeTime:
        """Takes the time in no job out of `outside`, and adds what only the inventory has."""
        start, end = self._period
        stock = [one for one in self._fleet.stock if one.start < end and one.end > start]
        listed = [Place(*one[:3]) for one in stock]
        spare = FreeTime([*self._places, *listed], len(self._edges) - 1)
        known = spare.summed(self._places, outside.pop("held"))
        for name, line in spare.lines.items():
            line += spare.summed(self._places, outside.pop(name))
            known += line

        def seconds(parts: Sequence[tuple[int, int, int]]) -> Floats:
            of, since, until = np.array(parts, np.int64).reshape(-1, 3).T
            gpus = np.array([one.gpus for one in stock], float)[of]
            return spare.summed(
                listed, seconds_within(since, until, of, len(stock), self._edges, gpus)
            )

        told = seconds([(n, *one[4:]) for n, one in enumerate(stock)])
        down = seconds(
            [
                (n, max(since, one.start), min(until, one.end))
                for n, one in enumerate(stock)
                for since, until in united(self._outages.get(one.host, ()))
            ]
        )
        silent = spare.short_of(told, known)
        down = np.minimum(silent, _left(down, spare.lines["unavailable"]))
        spare.lines["unavailable"] += down
        spare.lines["unwatched"] += silent - down
        return spare

    def _by_gpu(self, values: Floats, gpus: Integers, cells: Cells) -> Floats:
        count, width = len(self._gpus), len(self._edges) - 1
        return summed(values, gpus + 1, count + 1, cells.bucket, width)[1:]


def _left(total: Floats, taken: Floats) -> Floats:
    """Weights leave a residue where nothing is left."""
    return np.where(total - taken > 1e-4, total - taken, 0)
