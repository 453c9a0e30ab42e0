"""Every query goes through here, and one way.

parse     request.py     parameters become a `Query`
select    selection.py   its labels become spans of entities' time, in groups and buckets
read      reading.py     those become aggregates, from the store and the caches
combine   combining.py   with what was expected and what is lost, they make a `Result`
answer    result.py      which gives figures in the users' units
"""

import time
from collections.abc import Callable
from dataclasses import replace

from fastcol.metrics import Metric
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.scope import EVERYTHING, Scope
from fastcol_server.core.query.combining import combine, finest_left
from fastcol_server.core.query.damage import DamageLog
from fastcol_server.core.query.joins import LabelJoin, QueryTarget
from fastcol_server.core.query.preaggregates import Preaggregates
from fastcol_server.core.query.reading import read
from fastcol_server.core.query.request import Query, metrics_named
from fastcol_server.core.query.result import Result
from fastcol_server.core.query.selection import select, targets
from fastcol_server.core.query.views import Views
from fastcol_server.core.storage.interface import StoreReader

CACHE_FROM_SPANS = 32  # fewer entities are read faster than a cache entry is built


class Planner:
    def __init__(
        self,
        catalog: Catalog,
        store: StoreReader,
        cache: Preaggregates | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.catalog, self.store, self.cache, self.clock = catalog, store, cache, clock
        self.damage = DamageLog(catalog, store, clock)
        self.joins: list[LabelJoin] = [kind(catalog) for kind in catalog.features.load("labels")]
        self.view = Views(catalog, store, self.joins).of

    def run(self, query: Query, scope: Scope, at: QueryTarget | None = None) -> Result:
        """`at` says where to read, for a caller whose queries must agree on that."""
        metrics = metrics_named(query.metrics, self.catalog, scope)
        first, *others = [at] if at else targets(query, metrics, self.joins)
        result = self._run(query, scope, metrics, first)
        for target in others:
            if result.metrics_found() < len(metrics):
                other = self._run(query, scope, metrics, target)
                result = max(result, other, key=Result.metrics_found)
        return result

    def _run(self, query: Query, scope: Scope, metrics: list[Metric], at: QueryTarget) -> Result:
        (index, store), now = self.view(scope, query.start, query.end), int(self.clock())
        plan = select(query, scope, at, index, self.joins, now)
        is_cached = len(plan.selection.rows) >= CACHE_FROM_SPANS and scope == EVERYTHING
        aggregates = read(store, self.cache if is_cached else None, plan, [m.id for m in metrics])
        if query.step == "auto" and (width := finest_left(aggregates)):
            # Finer points than the data has would only repeat each rollup.
            start, end = plan.range
            query = replace(query, start=start - start % width, end=end + -end % width, step=width)
            return self._run(query, scope, metrics, at)
        return combine(query, plan, metrics, aggregates, self.damage.losses(), now)
