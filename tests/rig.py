"""The server's layers in one process, with a clock that tests move."""

import numpy as np
import pytest

from fastcol.wire.records import Batch, Labels, Samples, Source
from fastcol_server.app.features import FEATURES
from fastcol_server.core.ingest.pipeline import STORED, Pipeline
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.all_endpoints import all_endpoints
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.preaggregates import Preaggregates
from fastcol_server.core.query.request import Query
from fastcol_server.core.storage.clickhouse.store import ClickHouseStore
from fastcol_server.core.storage.embedded.store import EmbeddedStore

DAY = 86_400
T0 = 20_096 * DAY  # a midnight in January 2025 at which every tier starts a partition

# For tests that use the fixture `rig`, and that every store must pass.
on_every_store = pytest.mark.parametrize("house", ["embedded", "chdb", "cluster"], indirect=True)

ENDPOINTS = all_endpoints(FEATURES)
SCOPED = {name for name, endpoint in ENDPOINTS.items() if endpoint.is_scoped}


def store_all(bodies, hosts):
    """Stands in for the ingest process."""
    return [STORED] * len(bodies)


class Rig:
    def __init__(self, folder, url=None):
        """With a URL, the store is on ClickHouse."""
        self.folder, self.url = folder, url
        self.now = T0 + 2 * DAY
        self.open()

    def open(self):
        def clock():
            return self.now

        self.catalog = Catalog(self.folder / "catalog.db", FEATURES)
        self.store = (
            ClickHouseStore(self.url, clock) if self.url else EmbeddedStore(self.folder, clock)
        )
        self.cache = Preaggregates(self.folder / "cache.db", self.store)
        self.pipeline = Pipeline(self.catalog, self.store, clock)
        self.planner = Planner(self.catalog, self.store, self.cache, clock)

    def close(self):
        self.cache.close()
        self.store.close()
        self.catalog.close()

    def restart(self):
        self.close()
        self.open()

    def send(self, *records, host="n1", source=Source.AGENT):
        self.pipeline.send(Batch(host, source, records))

    def query(self, metric, start=None, end=None, step="total", scope=EVERYTHING, **options):
        return self.planner.run(Query([metric], start, end, step, **options), scope)

    def figures(self, *args, **options):
        """Each figure's buckets, for a query with one group; None is missing."""
        columns = self.query(*args, **options).columns(0)
        return {name: [None if np.isnan(v) else v for v in c[0]] for name, c in columns.items()}

    def by(self, label, metric="temp", figure="mean", **options):
        result = self.query(metric, by=[label], **options)
        values = result.columns(0)[figure][:, 0]
        return {g[0]: v for g, v in zip(result.groups, values, strict=True) if not np.isnan(v)}


def samples(values, start=T0, metric="temp", entity="GPU-a", interval=1):
    return Samples("gpu", entity, start, interval, len(values), [metric], [list(values)])


def labels(entity="GPU-a", time=T0, **pairs):
    return Labels("gpu", entity, time, pairs)
