"""Packs custom metrics' floats, and turns impossible values into missing ones, counting them."""

from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint8_t, uint64_t, INT64_MIN
from libc.stdlib cimport free, malloc

from fastcol._rollup cimport COUNTER, FLOAT, MASK, float_key, key_float
from fastcol.wire._bits cimport MARK_BYTES, BitColumn, code_at, open_bit_column
from fastcol.wire._packed cimport pack_columns
from fastcol.wire._varint cimport Cursor

from fastcol.metrics import highest_increase


def float_to_column(double value):
    return float_key(value) if isfinite(value) else INT64_MIN + 1  # a NaN's key: to be rejected


def packed_floats(list columns not None, Py_ssize_t rows):
    cdef Py_ssize_t place = 0
    cdef double number
    for column in columns:
        if type(column) is not list or len(<list>column) != rows:
            return None
    cdef int64_t* table = <int64_t*>malloc(len(columns) * rows * sizeof(int64_t))
    if table == NULL:
        raise MemoryError
    try:
        for column in columns:
            for value in <list>column:
                if value is None:
                    table[place] = INT64_MIN
                elif type(value) is float and isfinite(number := value):
                    table[place] = float_key(number)
                else:
                    return None
                place += 1
        return pack_columns(table, len(columns), rows)
    finally:
        free(table)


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
    def __init__(self, metrics):
        if not 0 < len(metrics) <= 256:
            raise ValueError("a record has 1 to 256 metrics")
        self.count = len(metrics)
        for i, metric in enumerate(metrics):
            self.kind[i], self.low[i], self.high[i] = metric.kind, metric.low, metric.high
            self.increase_max[i] = highest_increase(metric)

    cdef bint surely_hold(self, bytes packed, Py_ssize_t rows) noexcept:
        """Whether bit-packed samples are whole and possible, mostly told by the columns' heads."""
        cdef const uint8_t* begin = packed
        cdef Cursor cursor = Cursor(begin + MARK_BYTES, begin + len(packed), False)
        cdef BitColumn column
        cdef Py_ssize_t place, row
        cdef uint64_t room
        for place in range(self.count):
            open_bit_column(&cursor, rows, &column)
            if self.kind[place] == FLOAT or column.width >= 32 or column.step >> 32:
                return False
            if not self.low[place] <= column.base <= self.high[place]:
                return False
            room = self.high[place] - column.base + column.holes * column.step
            if ((1ULL << column.width) - 1) * column.step > room:
                for row in range(rows):
                    if code_at(&column, row) * column.step > room:
                        return False
        return not cursor.failed and cursor.at == cursor.end

    cdef Py_ssize_t clean_samples(self, int64_t* values, Py_ssize_t rows) noexcept:
        cdef Py_ssize_t column, i, rejected = 0
        for column in range(self.count):
            for i in range(column * rows, (column + 1) * rows):
                if values[i] != INT64_MIN and not _within(
                    values[i], self.kind[column], self.low[column], self.high[column]
                ):
                    values[i] = INT64_MIN
                    rejected += 1
        return rejected

    cdef Py_ssize_t clean_rollups(self, int64_t* values, Py_ssize_t rows, int64_t width) noexcept:
        cdef Py_ssize_t column, row, lane, rejected = 0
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
                bad |= covered and kind == COUNTER and lanes[2] > self.increase_max[column]
                rejected += bad
                for lane in range(4):
                    values[(5 * column + lane) * rows + row] = (
                        lanes[lane] if covered and not bad else 0
                    )
                values[(5 * column + 4) * rows + row] = INT64_MIN if bad else lanes[4]
        return rejected
