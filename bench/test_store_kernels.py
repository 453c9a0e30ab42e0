"""The store's kernels on one simulated GPU's ten minutes: 600 rows of 20 metrics."""

from contextlib import closing

import numpy as np
import pytest

from bench import workload as w
from fastcol.wire.records import Samples
from fastcol_server.core.ingest.validation import CheckedBatch
from fastcol_server.core.storage.codec._day import ChunkSource, Day
from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._samples import SampleTable
from fastcol_server.core.storage.embedded.chunks import ChunkReader
from fastcol_server.core.storage.embedded.head import Head
from fastcol_server.core.storage.embedded.partitions import Environments

START = 20_096 * w.DAY_S
SAMPLES = w.BLOCK_S * len(w.METRICS)


@pytest.fixture
def body():
    parts = enumerate(np.hsplit(w.readings(0, w.BLOCK_S), 60))
    shape = 1, 10, w.ids(w.METRICS)
    return w.batch(0, [Samples("gpu", "a", START + 10 * i, *shape, w.packed(p)) for i, p in parts])


def check(body):
    batch = CheckedBatch(body.decode(), START + w.BLOCK_S)
    batch.parse({})
    return [table.series(1, 0, table.columns.ids) for table in batch.tables.passed]


def fill_head(series):
    head = Head()
    head.add(series, 1, START)
    return head


@pytest.fixture
def merge(body, tmp_path):
    head = fill_head(check(body))

    def merge():
        [(length, start, entity, data)], _ = head.due(None, 1)
        day = Day(ChunkSource(chunks), entity, START)
        day.merge([(length, start, data)])
        return day

    with (
        closing(Environments(tmp_path, False)) as environments,
        ChunkReader(environments) as chunks,
    ):
        yield merge


def test_decode_and_check_records(benchmark, body):
    assert len(benchmark(check, body)) == 60


def test_add_to_the_head(benchmark, body):
    assert benchmark(fill_head, check(body)).size_bytes < 1.5 * SAMPLES


def test_merge_and_roll_up(benchmark, merge):
    assert benchmark(merge).samples(START).summary()[1] == SAMPLES


def test_encode_seconds(benchmark, merge):
    assert len(benchmark(merge().samples(START).encode)) < SAMPLES


def test_decode_seconds(benchmark, merge):
    table = merge().samples(START)
    assert benchmark(SampleTable, START, table.encode()).rows() == table.rows()


def test_encode_windows(benchmark, merge):
    assert benchmark(merge().windows(START).encode)


def test_decode_windows(benchmark, merge):
    assert benchmark(Grid, START, 30, merge().windows(START).encode()).summary()[1] == SAMPLES // 30
