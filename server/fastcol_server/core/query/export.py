"""A query of any size, read piece by piece as rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcol.errors import BadInput
from fastcol.metrics import WINDOW_S, Kind
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.buckets import Integers, aligned_edges
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters, Query, parse_query
from fastcol_server.core.query.result import Floats, Result
from fastcol_server.core.query.selection import targets

PIECE_POINTS = 600_000  # each piece decodes the blocks that it touches whole
ROWS_AT_ONCE = 50_000
ENTITIES_FOR_A_POINT = 64  # reading so many into one group costs about as much as a row
GROWTH = 4
_EACH_ENTITY = {
    "gpu": ("host", "gpu", "uuid"),
    "mig": ("host", "gpu", "uuid"),
    "host": ("host",),
    "nic": ("host", "nic"),
    "port": ("host", "port"),
    "queue": ("host", "nic", "port", "class"),
}


class Rows(NamedTuple):
    """In order of time. The first three index into `result`'s edges, groups and metrics."""

    result: Result
    bucket: Integers
    group: Integers
    metric: Integers
    figures: Floats  # by row and figure
    approximate: NDArray[np.bool_]


class Export:
    """Making one checks the request, so that reading it fails only if the server does."""

    def __init__(self, planner: Planner, scope: Scope, parameters: Parameters) -> None:
        self._planner, self._scope = planner, scope
        query = parse_query(parameters)
        if query.step == "auto":
            query = replace(query, step=WINDOW_S)
        overall = replace(query, step="total", by=())
        whole = planner.run(overall, scope)
        # The planner reads a pause at NICs or at ports by where there is data, which can change.
        places = targets(query, whole.metrics, planner.joins)
        found = [(planner.run(overall, scope, at) if places[1:] else whole, at) for at in places]
        whole, self._target = max(found, key=lambda one: one[0].metrics_found())
        self._range = int(whole.edges[0]), int(whole.edges[-1])
        if not parameters.all("by"):
            known = planner.view(scope, *self._range).label_index.label_names
            query = replace(query, by=[name for name in _EACH_ENTITY[whole.kind] if name in known])
        self._query = query
        self._total(self._range[0], self._range[0] + 1)  # checks the labels
        self.by, self.zone, self.simulated = query.by, query.zone, planner.catalog.simulated
        self.figures = ["mean", "min", "max", "seconds"]
        if any(metric.kind == Kind.COUNTER for metric in whole.metrics):
            self.figures.append("increase")
        self.columns = ["time", *self.by, "metric", *self.figures, "approximate"]
        if twice := [name for name in self.by if self.columns.count(name) > 1]:
            raise BadInput(f"the label '{twice[0]}' has the name of another column")

    def __iter__(self) -> Iterator[Rows | None]:
        """None is a stretch with no data, which gives the caller a chance to stop."""
        query, (start, end) = self._query, self._range
        if isinstance(step := query.step, str):
            yield from self._rows(query)
            return
        start = self._bucket(start, step)[0] if query.start is None else start
        end = self._bucket(end - 1, step)[1] if query.end is None else end
        buckets = 1
        while start < end:
            until = min(end, self._bucket(min(end, start + (buckets - 1) * step), step)[1])
            # A total is cheap, and tells how many groups there are: jobs come and go.
            total = self._total(start, until)
            weight = max(1, len(total.groups), int(total.entities.sum()) // ENTITIES_FOR_A_POINT)
            fitting = max(1, PIECE_POINTS // (weight * len(total.metrics)))
            if not total.aggregates["seconds"].any():
                yield None
                start, buckets = until, buckets * GROWTH
            elif buckets > fitting:
                buckets = max(fitting, buckets // GROWTH)
            else:
                yield from self._rows(replace(query, start=start, end=until))
                start, buckets = until, min(fitting, buckets * GROWTH)

    def _bucket(self, time: int, step: int) -> Sequence[int]:
        edges: list[int] = aligned_edges(time, time + 1, step, self.zone).tolist()
        return edges

    def _total(self, start: int, end: int) -> Result:
        """Of whole windows, which need no samples."""
        start, end = start - start % WINDOW_S, end + -end % WINDOW_S
        query = replace(self._query, start=start, end=end, step="total")
        return self._planner.run(query, self._scope, self._target)

    def _rows(self, query: Query) -> Iterator[Rows]:
        result = self._planner.run(query, self._scope, self._target)
        cells = result.aggregates
        bucket, group, metric = np.nonzero(cells["seconds"].transpose(2, 0, 1))
        table = np.full((*cells.shape, len(self.figures)), np.nan)
        for place in range(len(result.metrics)):
            for name, column in result.columns(place, self.figures).items():
                table[:, place, :, self.figures.index(name)] = column
        is_rough = result.is_approximate()
        for at in range(0, len(bucket), ROWS_AT_ONCE):
            some = slice(at, at + ROWS_AT_ONCE)
            chosen = group[some], metric[some], bucket[some]
            yield Rows(
                result, bucket[some], group[some], metric[some], table[chosen], is_rough[chosen]
            )
