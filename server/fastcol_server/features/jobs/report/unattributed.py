"""What can be said of a job whose record does not tell which of its hosts' GPUs it had."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.readings import COVERAGE_MIN
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.features.jobs.placement import Piece, host_of, is_ambiguous, present, slots
from fastcol_server.features.jobs.tables.jobs import Jobs, Running
from fastcol_server.features.jobs.work import read_work


class Unattributed(NamedTuple):
    reason: str
    bounds: tuple[float, float] | None  # of its mean activity, whichever GPUs it had


def unattributed(
    planner: Planner, index: LabelIndex, job: Running, hosts: Sequence[str], own: list[Piece]
) -> Unattributed | None:
    """None where no host's data is left aside."""
    held_s = sum((piece.share + piece.ceded) * (piece.end - piece.start) for piece in own)
    if job.gpus == 0 or (own and held_s >= COVERAGE_MIN * (job.gpus or 0) * (job.seen - job.start)):
        return None
    placed = {host_of(index.spans[piece.row]) for piece in own}
    told = {host: present(index, job, host) for host in hosts}
    if not any(told.values()):
        return None
    observed = {short_name(hold[1]) for hold in planner.catalog[Jobs].holds([job.number])}
    for _, host, indexes in planner.catalog[Jobs].hosts([job.number]):
        if not (spans := told.get(host)) or host in observed:
            continue
        count, each = slots(spans), (job.gpus or 0) / len(hosts)
        if host in placed and (indexes or each >= count or len(hosts) > 1):
            continue
        if is_ambiguous(index, host, spans):
            reason = f"Two machines are named {host}, and its cluster does not say which it ran on."
        elif indexes:
            reason = f"Its record names GPUs that {host} is not known to have."
        elif not job.gpus:
            reason = f"Its record does not say how many of the GPUs of {host} it had."
        elif each > count:
            reason = f"Its record gives it more GPUs than the {count} that {host} is known to have."
        else:
            total = sum(map(slots, told.values()))
            place = host if len(hosts) == 1 else "its hosts"
            reason = f"Its record gives it {job.gpus:g} of the GPUs of {place}, but not which."
            if not all(told.values()):
                return Unattributed(reason, None)
            reason = reason.replace("of the GPUs", f"of the {total} GPUs")
            rows = [row for spans in told.values() for row in spans]
            return Unattributed(reason, _bounds(planner, index, job, rows))
        return Unattributed(reason, None)
    return None


def _bounds(
    planner: Planner, index: LabelIndex, job: Running, rows: Sequence[int]
) -> tuple[float, float] | None:
    spans = [index.spans[row] for row in rows]
    pieces = [
        Piece(job, row, max(job.start, span.start), min(job.seen, span.expected_end), 1, True)
        for row, span in zip(rows, spans, strict=True)
    ]
    places, groups = np.unique([str(span.place) for span in spans], return_inverse=True)
    edges = np.array([job.start, job.seen])
    work = read_work(planner.catalog, planner.store, index, pieces, groups, len(places), edges)
    is_covered = (work.observed >= COVERAGE_MIN * max(1, job.seen - job.start)).all()
    if not is_covered or work.prorated.max() >= HOUR_S:
        return None
    means, count = np.sort(100 * (work.active / work.observed)[:, 0]), math.ceil(job.gpus or 1)
    return float(means[:count].mean()), float(means[-count:].mean())
