"""Jobs' hours inside a range, and their order by those."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.readings import COVERAGE_MIN
from fastcol_server.core.storage.interface import Range
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.jobs.placement import gpu_fraction, place_with_rivals
from fastcol_server.features.jobs.report.measuring import Gpu, waited_s
from fastcol_server.features.jobs.report.windows import IDLE_PERCENT
from fastcol_server.features.jobs.tables.filters import Where
from fastcol_server.features.jobs.tables.jobs import Jobs, Listed
from fastcol_server.features.jobs.work import read_work

# The sorts that go by the range, and the field of each.
SORTS_IN_RANGE = {"gpu_hours": "allocated_s", "idle": "idle_s", "reclaimable": "reclaimable_s"}
READ_AT_ONCE = 256


class Hours(NamedTuple):
    """As in `Figures`."""

    allocated_s: float | None
    observed_s: float | None
    active_s: float | None
    idle_s: float | None
    reclaimable_s: float | None

    @classmethod
    def of(cls, job: Listed) -> "Hours":
        return cls(job.allocated_s, *(getattr(job.figures, name) for name in cls._fields[1:]))

    @property
    def coverage(self) -> float | None:
        return min(1, (self.observed_s or 0) / self.allocated_s) if self.allocated_s else None


def hours_within(planner: Planner, jobs: Sequence[Listed], period: Range) -> dict[int, Hours]:
    """By job number. Only the jobs that reach past the range are read."""
    found, cut = {}, []
    for job in jobs:
        start, seen = job.attempt.start, job.attempt.seen
        if start is None or (period[0] <= start and seen <= period[1]):
            found[job.number] = Hours.of(job)
        elif start >= period[1] or seen <= period[0]:
            found[job.number] = Hours(*(None if one is None else 0.0 for one in Hours.of(job)))
        else:
            cut.append(job)
    return found | (read_hours(planner, cut, period) if cut else {})


def read_hours(planner: Planner, jobs: Sequence[Listed], period: Range) -> dict[int, Hours]:
    """For jobs that ran in the range."""
    catalog, index = planner.catalog, planner.catalog.entities.label_index()
    running = catalog[Jobs].running_by_number([job.number for job in jobs])
    pieces = place_with_rivals(catalog[Jobs], index, running, *period).pieces
    each = np.arange(len(pieces))
    work = read_work(catalog, planner.store, index, pieces, each, len(each), np.array(period))
    observed, active = work.observed[:, 0], work.active[:, 0]
    places = grouped((piece.job.number, place) for place, piece in enumerate(pieces))
    found = {job.number: Hours.of(job) for job in jobs}
    for job in running:
        own = [pieces[place] for place in places[job.number]]
        spans = [index.spans[piece.row] for piece in own]
        lengths = np.array([gpu_fraction(span) for span in spans]) * [p.end - p.start for p in own]
        allocated = float(lengths @ [piece.share for piece in own]) if own else None
        if job.gpus is not None:
            ran_s = min(job.seen, period[1]) - max(job.start, period[0])
            allocated = job.gpus * ran_s - float(lengths @ [piece.ceded for piece in own])
        seen = observed[places[job.number]]
        hours = Hours(allocated, float(seen.sum()), None, None, None)
        if seen.any():
            hours = hours._replace(active_s=float(active[places[job.number]].sum()))
        if found[job.number].idle_s is not None and (hours.coverage or 0) >= COVERAGE_MIN:
            details = catalog[Jobs].details(job.number) or {}
            gpus = (Gpu(*gpu) for gpu in details.get("gpus", ()))
            unused = {
                gpu.uuid or (gpu.host, gpu.gpu)
                for gpu in gpus
                if gpu.activity is not None and gpu.activity < IDLE_PERCENT
            }
            is_unused = np.array([(s.labels.get("uuid") or s.place) in unused for s in spans])
            idle = float(seen.sum()) - (hours.active_s or 0)
            waited = waited_s(index, own, is_unused, details.get("idle_stretches", ()))
            spare = min(float(seen.sum()), float(seen[is_unused].sum()) + waited)
            hours = hours._replace(idle_s=idle, reclaimable_s=spare)
        found[job.number] = hours
    return found


def rank(
    planner: Planner, scope: Scope, where: Where, period: Range, sort: str, most: int, offset: int
) -> tuple[list[Listed], dict[int, Hours]]:
    """A page of jobs in the order of `Jobs.find`, and their hours inside the range."""
    jobs, field = planner.catalog[Jobs], SORTS_IN_RANGE.get(sort.removeprefix("-"))
    if field is None:
        found = jobs.find(scope, where, period, sort, most, offset)
        return found, hours_within(planner, found, period)
    sign, wanted = -1 if sort.startswith("-") else 1, offset + most
    values = dict(jobs.order(scope, where, period, sort, wanted, inside=True))
    hours: dict[int, Hours] = {}

    def first() -> list[int]:
        def key(number: int) -> tuple[float, int]:
            value = values[number]
            return (np.inf, -number) if value is None else (sign * value, sign * number)

        return sorted(values, key=key)[:wanted]

    def highest(job: Listed) -> float:
        """A part has no more than the whole, though a summary that is due may lag."""
        whole = getattr(Hours.of(job), field)
        return np.inf if job.due is not None else -1 if whole is None else float(whole)

    waiting = sorted(jobs.reaching_past(scope, where, period), key=highest)
    while waiting:
        least = values[top[-1]] if len(top := first()) == wanted and sign < 0 else None
        if least is not None and highest(waiting[-1]) < least:
            break
        hours |= (read := hours_within(planner, waiting[-READ_AT_ONCE:], period))
        values |= {number: getattr(one, field) for number, one in read.items()}
        del waiting[-READ_AT_ONCE:]
    found = jobs.listed(first()[offset:])
    return found, hours | hours_within(planner, [j for j in found if j.number not in hours], period)
