"""Which entities' time a query covers, and the group that each stretch of it counts toward."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol_server.core.inventory.label_index import (
    Group,
    Integers,
    LabelIndex,
    Where,
    natural_key,
)
from fastcol_server.core.storage.codec._scan import combine
from fastcol_server.core.storage.interface import AGGREGATE, SPAN, Aggregates, Spans, StoreReader
from fastcol_server.features.jobs.placement import (
    Piece,
    place,
    place_with_rivals,
    stretches,
    within_capacity,
)
from fastcol_server.features.jobs.tables.jobs import Jobs, Running

JOB_LABELS = ("job", "user", "account", "partition", "workflow")

Found = tuple[Group, int, int, int, float]  # with the row, start, end and share


class Selection(NamedTuple):
    groups: list[Group]
    rows: Integers  # each span's row in the directory
    spans: Spans
    shares: NDArray[np.float64] | None = None  # None where each span counts whole


def label_spans(directory: LabelIndex, rows: Integers, groups: Integers) -> Spans:
    spans = np.empty(len(rows), SPAN)
    spans["entity"], spans["group"] = directory.entity[rows], groups
    spans["start"], spans["end"] = directory.reach[rows].T
    return spans


def by_labels(directory: LabelIndex, rows: Integers, by: Sequence[str]) -> Selection:
    groups, of_rows = directory.group(rows, by)
    return Selection(groups, rows, label_spans(directory, rows, of_rows))


def by_jobs(
    jobs: Jobs,
    directory: LabelIndex,
    rows: Integers,
    by: Sequence[str],
    where: Where,
    period: tuple[int, int],
) -> Selection:
    """`where` has the conditions on jobs. Time in no job has no value for a job's labels."""
    directory.group(rows[:0], [name for name in by if name not in JOB_LABELS])  # checks the names

    def group_of(row: int, job: Running | None) -> Group:
        labels = directory.spans[row].labels
        return tuple(getattr(job, n, None) if n in JOB_LABELS else labels.get(n) for n in by)

    found = stays(jobs, directory, rows, where, period)
    return selection_of(directory, [(group_of(one[1], one[0]), *one[1:]) for one in found])


def stays(
    jobs: Jobs, directory: LabelIndex, rows: Integers, where: Where, period: tuple[int, int]
) -> Iterator[tuple[Running | None, int, int, int, float]]:
    """Job, row, start, end and share of each stretch of the rows' time that matches."""
    vacant = all("" in values for values in where.values())
    running = jobs.running(directory.scope, *period, {} if vacant else where)
    if vacant and not directory.scope.is_private:  # these are all the jobs there are
        pieces = within_capacity(place(jobs, directory, running, *period).pieces)
    else:
        pieces = place_with_rivals(jobs, directory, running, *period).pieces
    held = defaultdict[int, list[Piece]](list)
    for piece in pieces:
        held[piece.row].append(piece)
    for row in rows.tolist() if vacant else held.keys() & rows.tolist():
        for piece in held[row]:
            if not vacant or all((getattr(piece.job, n) or "") in where[n] for n in where):
                yield piece[:5]
        if vacant:
            reach = directory.spans[row].reach
            free = _vacancies(held[row], max(reach[0], period[0]), min(reach[1], period[1]))
            yield from ((None, row, *part) for part in free)


def selection_of(directory: LabelIndex, found: Sequence[Found]) -> Selection:
    groups = sorted({one[0] for one in found}, key=lambda group: [*map(natural_key, group)])
    numbers = {group: number for number, group in enumerate(groups)}
    spans = [(directory.spans[row].entity, a, b, numbers[group]) for group, row, a, b, _ in found]
    chosen = np.array([one[1] for one in found], np.int64)
    return Selection(groups, chosen, np.array(spans, SPAN), np.array([one[4] for one in found]))


def _vacancies(pieces: Sequence[Piece], start: int, end: int) -> Iterator[tuple[int, int, float]]:
    for begin, until, held in stretches(pieces):
        if start < begin:
            yield start, begin, 1
        if (left := 1 - sum(piece.share for piece in held)) > 1e-6:
            yield begin, until, left
        start = until
    if start < end:
        yield start, end, 1


def read_shared(
    store: StoreReader,
    spans: Spans,
    shares: NDArray[np.float64] | None,
    groups: int,
    metrics: Sequence[int],
    edges: Integers,
) -> Aggregates:
    """Seconds and sums count by share, so that a shared GPU's parts add up to the one device."""
    if shares is None or (shares == 1).all():
        return store.read(spans, groups, metrics, edges)
    result = np.zeros((groups, len(metrics), len(edges) - 1), AGGREGATE)
    for share in np.unique(shares):
        some = spans[shares == share]
        used, some["group"] = np.unique(some["group"], return_inverse=True)
        read = store.read(some, len(used), metrics, edges)
        read["seconds"] *= share
        read["total"] *= share
        for column, metric in enumerate(metrics):
            first = (used[:, None] * len(metrics) + column) * result.shape[2]
            places = (first + np.arange(result.shape[2])).ravel()
            combine(result.reshape(-1), places, read[:, column].ravel(), metric)
    return result
