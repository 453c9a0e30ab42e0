"""Turns impossible values into missing ones, in place, and counts them."""

from libc.math cimport isfinite
from libc.stdint cimport int64_t, INT64_MIN

from fastcol._rollup cimport COUNTER, FLOAT, MASK, float_key, key_float


def float_to_column(double value):
    return float_key(value) if isfinite(value) else INT64_MIN + 1  # a NaN's key: to be rejected


cdef inline bint _within(int64_t value, int kind, int64_t low, int64_t high) noexcept:
    return isfinite(key_float(value)) if kind == FLOAT else low <= value <= high


cdef bint _possible(const int64_t* lanes, int kind, int64_t low, int64_t high, int64_t width) noexcept:
    cdef int64_t seconds = lanes[0], least = lanes[1], most = lanes[2], total = lanes[3]
    if not (
        0 < seconds <= width and least <= most
        and _within(least, kind, low, high) and _within(most, kind, low, high)
    ):
        return False
    if kind == MASK:
        return 0 <= total <= seconds and least & most == least
    if kind == FLOAT:
        return isfinite(key_float(total))
    return least * seconds <= total <= most * seconds


cdef class Ranges:
    cdef int kind[256]
    cdef int64_t low[256]
    cdef int64_t high[256]
    cdef Py_ssize_t count

    def __init__(self, metrics):
        if not 0 < len(metrics) <= 256:
            raise ValueError("a record has 1 to 256 metrics")
        self.count = len(metrics)
        for i, metric in enumerate(metrics):
            self.kind[i], self.low[i], self.high[i] = metric.kind, metric.low, metric.high

    def clean_samples(self, int64_t[::1] values):
        cdef Py_ssize_t rows = values.shape[0] // self.count, column, i, rejected = 0
        for column in range(self.count):
            for i in range(column * rows, (column + 1) * rows):
                if values[i] != INT64_MIN and not _within(
                    values[i], self.kind[column], self.low[column], self.high[column]
                ):
                    values[i] = INT64_MIN
                    rejected += 1
        return rejected

    def clean_rollups(self, int64_t[::1] values, int64_t width):
        cdef Py_ssize_t rows = values.shape[0] // (5 * self.count), column, row, lane, rejected = 0
        cdef int64_t lanes[5]
        cdef int64_t low, high
        cdef int kind
        cdef bint covered, bad
        for column in range(self.count):
            kind, low, high = self.kind[column], self.low[column], self.high[column]
            for row in range(rows):
                for lane in range(5):
                    lanes[lane] = values[(5 * column + lane) * rows + row]
                covered = lanes[0] != INT64_MIN and lanes[0] != 0
                if kind != COUNTER:
                    lanes[4] = INT64_MIN
                bad = (covered and not _possible(lanes, kind, low, high, width)) or (
                    lanes[4] != INT64_MIN and not low <= lanes[4] <= high
                )
                rejected += bad
                for lane in range(4):
                    values[(5 * column + lane) * rows + row] = (
                        lanes[lane] if covered and not bad else 0
                    )
                values[(5 * column + 4) * rows + row] = INT64_MIN if bad else lanes[4]
        return rejected
