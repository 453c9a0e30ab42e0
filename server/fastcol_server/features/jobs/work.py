"""What jobs did on their GPUs: the one source of both a job's figures and usage.

The basis of activity and the source of energy are chosen for each job, device and hour, so that
the figures add up over any range and any grouping.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.buckets import Integers
from fastcol_server.core.query.readings import Floats, Readings, has_activity, is_stuck
from fastcol_server.core.storage.interface import StoreReader
from fastcol_server.core.util import deadline
from fastcol_server.features.jobs.cells import CellReader, Cells, cut, summed
from fastcol_server.features.jobs.placement import Piece, weight
from fastcol_server.features.jobs.tables.hour_parts import HourParts

CELLS_AT_ONCE = 200_000


class Work(NamedTuple):
    """GPU-seconds, weighted by share and by a MIG instance's part of its GPU."""

    sm_observed: Floats
    sm_active: Floats
    util_observed: Floats
    util_active: Floats
    energy: Floats  # joules
    energy_observed: Floats
    prorated: Floats  # the widest rollup that had to be cut, in seconds, or 0

    @property
    def observed(self) -> Floats:
        return self.sm_observed + self.util_observed

    @property
    def active(self) -> Floats:
        return self.sm_active + self.util_active


def parent_rows(index: LabelIndex) -> dict[int, list[int]]:
    """For each row of a MIG instance, the rows of its GPU, oldest first."""

    def find() -> dict[int, list[int]]:
        spans, by_uuid = index.spans, dict[str | None, list[int]]()
        instances = [(row, span.labels) for row, span in enumerate(spans) if span.kind == "mig"]
        for row in np.argsort(index.start, kind="stable").tolist() if instances else ():
            if spans[row].kind == "gpu":
                by_uuid.setdefault(spans[row].labels.get("uuid"), []).append(row)
        return {
            row: by_uuid.get(labels.get("parent") or labels["uuid"].partition("/")[0], [])
            for row, labels in instances
        }

    return index.remember("parent rows", find)


def read_work(
    catalog: Catalog,
    store: StoreReader,
    index: LabelIndex,
    pieces: Sequence[Piece],
    groups: Integers,
    count: int,
    edges: Integers,
) -> Work:
    """By group and bucket. `groups` has one of `count` numbers for each piece."""
    width, reader = len(edges) - 1, CellReader(store, catalog[HourParts])
    sums = Work._make(np.zeros((count, width)) for _ in Work._fields)
    start = max(int(edges[0]), min((piece.start for piece in pieces), default=0))
    end = min(int(edges[-1]), max((piece.end for piece in pieces), default=0))
    step = HOUR_S * max(1, CELLS_AT_ONCE // max(1, len({piece.row for piece in pieces})))
    for first in range(start - start % HOUR_S, end, step) if start < end else ():
        deadline.check()
        since, until = max(start, first), min(end, first + step)
        fine = np.union1d(np.arange(first, until, HOUR_S), edges).clip(since, until)
        cells, _, _, work = read_cells(reader, index, pieces, np.union1d(fine, [since, until]))
        places = groups[cells.of], edges.searchsorted(cells.start, "right") - 1
        for total, values in zip(sums[:-1], work, strict=False):
            total += summed(values, places[0], count, places[1], width)
        np.maximum.at(sums.prorated, places, work.prorated)
    return sums


def read_cells(
    reader: CellReader, index: LabelIndex, pieces: Sequence[Piece], edges: Integers
) -> tuple[Cells, Floats, Readings, Work]:
    """The pieces as cells, with their weights, their whole GPUs' readings, and their work.

    No bucket may reach across the start of an hour.
    """
    table = np.array([(piece.job.number, *piece[1:4]) for piece in pieces], np.int64)
    jobs, rows, starts, ends = table.reshape(-1, 4).T
    parents = parent_rows(index)
    shares = np.array([weight(index, piece) for piece in pieces], float)
    cells = cut(starts, ends, edges)
    weights, entities = shares[cells.of], index.entity[rows][cells.of]
    own = of_gpus = reader.read(entities, cells.start, cells.end)
    if any(piece.row in parents for piece in pieces):
        # An instance has no meter, so it gets its part of its GPU's energy.
        whole = [(parents.get(piece.row) or [piece.row])[0] for piece in pieces]
        of_gpus = reader.read(index.entity[whole][cells.of], cells.start, cells.end)

    _, on_device = np.unique(jobs << 24 | index.entity[rows], return_inverse=True)
    _, device_hour = np.unique(on_device[cells.of] * len(edges) + cells.bucket, return_inverse=True)
    each, each_gpu = own.summed(device_hour, weights), of_gpus.summed(device_hour, weights)
    by_sm = has_activity(each.seconds("sm_active"), each.seconds("gpu_util"))
    by_sm = (by_sm & ~is_stuck(each.mean("sm_active"), each.mean("gpu_util")))[device_hour]
    joules, covered = of_gpus.energy(each_gpu.has_counter()[device_hour])
    work = Work(
        own.seconds("sm_active") * by_sm * weights,
        own.total("sm_active") / 100 * by_sm * weights,
        own.seconds("gpu_util") * ~by_sm * weights,
        own.total("gpu_util") / 100 * ~by_sm * weights,
        joules * weights,
        covered * weights,
        np.maximum(own.prorated(), of_gpus.prorated()),
    )
    return cells, weights, of_gpus, work
