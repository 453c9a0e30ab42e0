"""Sorts series into periods, and within those by entity."""

from libc.stdint cimport int64_t, uint8_t, INT64_MIN
from libc.stdlib cimport free

from fastcol._rollup cimport COUNTER
from fastcol.wire._bits cimport COLUMN_HEAD_BYTES_MAX, MARK_BYTES, put_bit_column
from fastcol.wire._packed cimport is_bit_packed, unpack_columns
from fastcol_server.core.storage.codec._buffer cimport Buffer, grow, reserve
from fastcol_server.core.storage.codec._grid cimport CELLS_MAX
from fastcol_server.core.storage.codec._layout cimport BLOCK, DAY, HOUR, WINDOW, Wanted, kind_of, rank_of
from fastcol_server.core.storage.codec._pending cimport ROLLUPS, UNEVEN, Pending, Piece, reach_of

from fastcol.wire.records import Source

cdef int AGENT = Source.AGENT


cdef class Period:
    cdef readonly int64_t start, length, segment
    cdef readonly double first_write, last_write
    cdef readonly Py_ssize_t size
    cdef dict chunks
    cdef list order  # the entities, last first, or None if that is not known
    cdef int64_t width
    cdef bint is_uneven
    cdef double written[CELLS_MAX]  # when each window or hour last changed, or 0 once it is settled

    def __init__(self, int64_t start, int64_t length, int64_t segment, double now):
        self.start, self.length, self.segment, self.first_write = start, length, segment, now
        self.chunks, self.width = {}, HOUR if length == DAY else WINDOW

    def __len__(self):
        return len(self.chunks)

    cdef int add(self, entity, tuple metrics, const Piece* piece, double now) except -1:
        cdef Pending pending = self.chunks.get(entity)
        if pending is None:
            pending = self.chunks[entity] = Pending.__new__(Pending)
            self.order = None
        self.size -= pending.size
        pending.append(metrics, piece)
        self.size += pending.size
        self.last_write = now
        cdef int64_t back = reach_of(piece.key), ahead = back, cell
        self.is_uneven |= piece.key & UNEVEN
        if piece.key >> 2 & 3 == AGENT and not self.is_uneven:
            back, ahead = back // 2, 0  # the sample before this one lasted one interval, not two
        cdef int64_t start = max(0, piece.start - back)
        cdef int64_t end = min(self.length, piece.start + piece.length + ahead)
        for cell in range(start // self.width, (end + self.width - 1) // self.width):
            self.written[cell] = max(now, 1)
        return 0

    def changing(self, double now=0, double quiet_s=0):
        return [
            (self.start + cell * self.width, self.start + (cell + 1) * self.width)
            for cell in range(CELLS_MAX)
            if self.written[cell] and abs(now - self.written[cell]) >= quiet_s
        ]

    def settle(self, double now=0, double quiet_s=0):
        for cell in range(CELLS_MAX):
            if abs(now - self.written[cell]) >= quiet_s:
                self.written[cell] = 0

    def first_entities(self, Py_ssize_t most):
        if self.order is None:
            self.order = sorted(self.chunks, reverse=True)
        return self.order[max(0, len(self.order) - most):][::-1]

    def export(self, entities, Wanted wanted, int64_t start, int64_t end):
        cdef Buffer out = Buffer(NULL, 0, 0)
        cdef Pending pending
        cdef list found = []
        try:
            for entity in entities:
                pending = self.chunks.get(entity)
                if pending is not None:
                    data = pending.export(&out, wanted, start - self.start, end - self.start)
                    if data:
                        found.append((self.length, self.start, entity, data))
        finally:
            free(out.data)
        return found

    def drop(self, entity):
        self.size -= (<Pending>self.chunks.pop(entity)).size
        if self.order and self.order[len(self.order) - 1] == entity:
            self.order.pop()
        else:
            self.order = None


cdef class Router:
    cdef dict periods
    cdef int64_t segment
    cdef double now
    cdef bint is_partial
    cdef Period latest
    cdef Buffer out
    # The series in hand:
    cdef object entity
    cdef tuple metrics
    cdef Py_ssize_t rows, lanes
    cdef int key
    cdef int64_t* values
    cdef int64_t* times

    def __init__(self, dict periods not None, int64_t segment, double now, bint is_partial=False):
        self.periods, self.segment, self.now, self.is_partial = periods, segment, now, is_partial

    def __dealloc__(self):
        free(self.out.data)
        free(self.values)
        free(self.times)

    def add(self, all_series):
        for series in all_series:
            self.route(<tuple>series if isinstance(series, tuple) else tuple(series))

    cdef int put(self, int64_t start, int64_t length, const Piece* piece) except -1:
        if self.latest is None or self.latest.start != start or self.latest.length != length:
            self.latest = self.periods.get((start, length))
            if self.latest is None:
                self.latest = Period(start, length, self.segment, self.now)
                self.latest.is_uneven = self.is_partial
                self.periods[start, length] = self.latest
        return self.latest.add(self.entity, self.metrics, piece, self.now)

    cdef int route(self, tuple series) except -1:
        cdef int64_t start, interval, width, reach = 0, length, offset
        cdef int source, metric
        cdef bytes packed
        cdef Py_ssize_t i
        self.entity, source, start, interval, width, self.rows, spans, metrics, packed = series
        self.metrics, self.lanes = tuple(metrics), 5 if width else 1
        if self.rows < 1 or not is_bit_packed(packed):
            raise ValueError("a series needs rows of bit-packed values")
        self.key = rank_of(interval, source) << 2 | (ROLLUPS if width else 0)
        length = DAY if width == HOUR else BLOCK
        offset = start % length
        cdef Piece whole = Piece(
            self.key, offset, self.rows * (width or interval), self.rows,
            <const uint8_t*>packed + MARK_BYTES, len(packed) - MARK_BYTES,
        )
        cdef bint fits = spans is None and offset + whole.length <= length
        if not width and (not fits or offset < 2 * interval):
            for metric in self.metrics:
                if kind_of(metric) == COUNTER:
                    reach = 2 * interval
        if fits and offset >= reach:
            return self.put(start - offset, length, &whole)

        cdef Py_ssize_t columns = self.lanes * len(self.metrics)
        self.values = <int64_t*>grow(self.values, (columns + 1) * self.rows * sizeof(int64_t))
        self.times = <int64_t*>grow(self.times, (self.rows + 1) * sizeof(int64_t))
        unpack_columns(packed, columns, self.rows, self.values)
        self.times[0] = start
        for i in range(self.rows):
            self.times[i + 1] = self.times[i] + (
                (width or interval) if spans is None else <int64_t>spans[i]
            )
        if spans is not None:
            self.key |= UNEVEN
        return self.cut(length, reach)

    cdef int cut(self, int64_t length, int64_t reach) except -1:
        # A sample goes to every block that it covers, and a counter's reading also to a block whose
        # last sample it may follow. Each block can then be rolled up alone.
        cdef const int64_t* times = self.times
        cdef Py_ssize_t first = 0, end = 0, past = 0
        cdef int64_t start = max(0, times[0] - reach) // length * length
        while start < times[self.rows]:
            while times[first + 1] <= start:
                first += 1
            while end < self.rows and times[end] < start + length:
                end += 1
            while past < self.rows and times[past] < start + length + reach:
                past += 1
            if first < past:
                self.put_rows(start, length, first, end, past)
            start += length
        return 0

    cdef int put_rows(
        self, int64_t start, int64_t length, Py_ssize_t first, Py_ssize_t end, Py_ssize_t past
    ) except -1:
        """Only counters keep their rows from `end` on."""
        cdef Py_ssize_t rows = past - first, columns = self.lanes * len(self.metrics), column, i
        cdef int64_t* spare = self.values + columns * self.rows
        cdef const int64_t* values
        cdef uint8_t* at = reserve(&self.out, (columns + 1) * (COLUMN_HEAD_BYTES_MAX + 8 * rows))
        if self.key & UNEVEN:
            for i in range(rows):
                spare[i] = self.times[first + i + 1] - self.times[first + i]
            at = put_bit_column(at, spare, rows)
        for column in range(columns):
            values = self.values + column * self.rows + first
            if end < past and kind_of(self.metrics[column]) != COUNTER:
                for i in range(rows):
                    spare[i] = values[i] if first + i < end else INT64_MIN
                values = spare
            at = put_bit_column(at, values, rows)
        cdef Piece piece = Piece(
            self.key, self.times[first] - start, self.times[past] - self.times[first], rows,
            self.out.data, at - self.out.data,
        )
        return self.put(start, length, &piece)
