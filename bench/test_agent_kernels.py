"""The agent's kernels on one simulated GPU's window: 30 rows of the metrics read each second."""

from array import array

import pytest

from fastcol._ringbuf import Ring, to_columns
from fastcol._rollup import rollup_columns
from fastcol.metrics import BY_NAME, WINDOW_S
from fastcol.sources._nvml import FAST_METRICS
from fastcol.wire._packed import pack, unpack
from tests.standin.frames import simulated

METRICS = [BY_NAME[name] for name in FAST_METRICS]
WIDTH = 1 + len(METRICS)


@pytest.fixture
def rows():
    rows = array("q")
    for time, (frame,) in enumerate(simulated(1, 81559, 700, WINDOW_S)):
        rows.extend([time, *(round(frame[metric.name] * metric.scale) for metric in METRICS)])
    return rows


@pytest.fixture
def columns(rows):
    return to_columns(rows, WIDTH, 0, 1, WINDOW_S)[1]


def test_ring_push_and_drain(benchmark, rows):
    ring = Ring(WIDTH, 120)
    assert benchmark(lambda: ring.push(rows) and ring.drain()) == rows


def test_rows_to_columns(benchmark, rows):
    _, columns = benchmark(to_columns, rows, WIDTH, 0, 1, WINDOW_S)
    assert columns[:WINDOW_S] == rows[1::WIDTH]


def test_rollup(benchmark, columns):
    rolled = benchmark(rollup_columns, columns, METRICS, 0, 1, 0, WINDOW_S, 1)
    assert rolled[3] == sum(columns[:WINDOW_S])


def test_pack(benchmark, columns):
    assert unpack(benchmark(pack, columns, WINDOW_S), len(METRICS), WINDOW_S) == columns
