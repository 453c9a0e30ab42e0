"""The rollup kernel against a reference that works second by second."""

import functools
import operator
import random
from array import array

import pytest

from fastcol._rollup import rollup_columns
from fastcol.metrics import BY_NAME, MISSING, Kind

METRICS = [BY_NAME[name] for name in ("temp", "energy", "throttle")]


def reference(values, metric, start, interval, window_start, width):
    """One window's seconds, min, max, sum and last."""
    seconds, last = [], MISSING
    for row, value in enumerate(values):
        following = values[row + 1] if row + 1 < len(values) else MISSING
        for second in range(interval):
            if value == MISSING or not 0 <= start + row * interval + second - window_start < width:
                continue
            if metric.kind != Kind.COUNTER:
                seconds.append(value)
                continue
            last = value
            if following >= value:
                rise = following - value
                seconds.append(rise * (second + 1) // interval - rise * second // interval)
    if not seconds:
        return [MISSING] * 4 + [last]
    if metric.kind == Kind.MASK:
        low, high = (functools.reduce(join, seconds) for join in (operator.and_, operator.or_))
        return [len(seconds), low, high, sum(bool(v & metric.alarm_bits) for v in seconds), last]
    return [len(seconds), min(seconds), max(seconds), sum(seconds), last]


def column(metric, rows, dice):
    values, reading = [], 0
    gaps = dice.choice([0, 0.1, 0.7, 1])
    for _ in range(rows):
        if metric.kind == Kind.COUNTER:
            reading = dice.randrange(9) if dice.random() < 0.1 else reading + dice.randrange(500)
        else:
            reading = dice.randint(metric.low, min(metric.high, 255))
        values.append(MISSING if dice.random() < gaps else reading)
    return values


@pytest.mark.parametrize("seed", range(4))
def test_kernel_equals_reference(seed):
    dice = random.Random(seed)
    for _ in range(60):
        interval, width = dice.choice([1, 2, 7, 30, 45]), dice.choice([30, 30, 3600])
        start, windows = 7200 + dice.randrange(-70, 70), dice.randint(1, 5)
        rows = dice.randint(1, 70)
        columns = [column(metric, rows, dice) for metric in METRICS]
        flat = array("q", (value for values in columns for value in values))
        rolled = rollup_columns(flat, METRICS, start, interval, 7200, width, windows)
        for at, (metric, values) in enumerate(zip(METRICS, columns, strict=True)):
            for window in range(windows):
                got = rolled[at * 5 * windows + window : (at + 1) * 5 * windows : windows]
                want = reference(values, metric, start, interval, 7200 + window * width, width)
                assert list(got) == want, (metric.name, start, interval, window, values)


def test_a_gauge_is_weighted_by_time():
    rolled = rollup_columns(array("q", [10, 40]), METRICS[:1], 0, 20, 0, 30, 1)
    assert list(rolled) == [30, 10, 40, 10 * 20 + 40 * 10, MISSING]


@pytest.mark.parametrize(("values", "interval"), [([1, 2], 1), ([1, 2, 3], 0)])
def test_shapes_are_checked(values, interval):
    with pytest.raises(ValueError, match="whole columns"):
        rollup_columns(array("q", values), METRICS, 0, interval, 0, 30, 1)
