"""Lets queries group and filter GPUs by the jobs that held them."""

from collections.abc import Iterator, Sequence
from typing import Any

from fastcol_server.core.inventory.label_index import Integers, LabelIndex, Where
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import Range
from fastcol_server.core.query.joins import (
    JoinedSpan,
    JoinRequest,
    LabelJoin,
    QueryTarget,
    VisibleSpan,
)
from fastcol_server.core.query.views import ALL_TIME
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.jobs.placement import (
    place,
    place_with_rivals,
    vacancies,
    within_capacity,
)
from fastcol_server.features.jobs.tables.jobs import Jobs, Running

JOB_LABELS = ("job", "user", "account", "partition", "workflow")


class JobJoin(LabelJoin):
    def labels(self, target: QueryTarget) -> Sequence[str]:
        return JOB_LABELS if target.kind in ("gpu", "mig") else ()

    def join(self, request: JoinRequest) -> Iterator[JoinedSpan]:
        """Time in no job has no value for a job's labels."""
        index, _, rows, by, where, period = request
        for job, row, start, end, share in job_time(self.catalog[Jobs], index, rows, where, period):
            labels = index.spans[row].labels
            group = tuple(getattr(job, n, None) if n in JOB_LABELS else labels.get(n) for n in by)
            yield group, row, start, end, share

    def visible(
        self, whole: LabelIndex, scope: Scope, period: Range, earlier: Sequence[VisibleSpan]
    ) -> list[VisibleSpan]:
        """The GPUs of the scope's jobs in the period, for all the time that they held them."""
        jobs = self.catalog[Jobs]
        pieces = place(jobs, whole, jobs.running(scope, *period, {}), *ALL_TIME).pieces
        return [VisibleSpan(*piece[1:4], piece) for piece in pieces]

    def status(self, scope: Scope) -> dict[str, Any]:
        extent = self.catalog[Jobs].extent(scope)
        return {"jobs": extent and {"from": extent[0], "to": extent[1]}}


def job_time(
    jobs: Jobs, index: LabelIndex, rows: Integers, where: Where, period: Range
) -> Iterator[tuple[Running | None, int, int, int, float]]:
    """Job, row, start, end and share of each stretch of the rows' time that matches."""
    vacant = all("" in values for values in where.values())
    running = jobs.running(index.scope, *period, {} if vacant else where)
    if vacant and not index.scope.is_private:  # these are all the jobs there are
        pieces = within_capacity(place(jobs, index, running, *period).pieces)
    else:
        pieces = place_with_rivals(jobs, index, running, *period).pieces
    held = grouped((piece.row, piece) for piece in pieces)
    for row in rows.tolist() if vacant else held.keys() & rows.tolist():
        for piece in held[row]:
            if not vacant or all((getattr(piece.job, n) or "") in where[n] for n in where):
                yield piece[:5]
        if vacant:
            reach = index.spans[row].reach
            free = vacancies(held[row], max(reach[0], period[0]), min(reach[1], period[1]))
            yield from ((None, row, *part) for part in free)
