"""One entity's rollups, and their chunk: a block of 30 s windows, or a day of hours."""

from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memmove

from fastcol._rollup cimport COUNTER, FLOAT, GAUGE, clear
from fastcol.wire._varint cimport Cursor, get_varint
from fastcol_server.core.storage.codec._buffer cimport Buffer, append_varint, grow
from fastcol_server.core.storage.codec._codec cimport FAST, FLOATS, get_column, put_column, skip_column
from fastcol_server.core.storage.codec._layout cimport HOUR, HOURS_IN_DAY, WINDOW, WINDOWS_IN_BLOCK, Wanted, kind_of

cdef enum:
    LANES_MAX = 6
    BITMAP = 1  # the cells in use follow as a bit each; without it, all are in use


cdef inline int _lanes(int kind) noexcept:
    return 6 if kind == COUNTER else 5


cdef inline int64_t _floor(const Cell* cell, int kind) noexcept:
    # A sum is stored above this, which makes it 0 for a metric that stands still.
    return cell.rollup.low * cell.rollup.seconds if kind == GAUGE or kind == COUNTER else 0


cdef int _put_row(Buffer* out, const Row* row, Py_ssize_t cells) except -1:
    cdef int64_t lanes[LANES_MAX][CELLS_MAX]
    cdef int64_t used = 0
    cdef int kind = kind_of(row.metric), lane
    cdef const Cell* cell
    cdef Py_ssize_t i, count = 0
    for i in range(cells):
        cell = &row.cells[i]
        if cell.origin == ABSENT:
            continue
        used |= 1 << i
        lanes[0][count] = cell.rank << 2 | cell.origin
        lanes[1][count] = cell.rollup.seconds
        lanes[2][count] = cell.rollup.low
        lanes[3][count] = cell.rollup.high
        lanes[4][count] = cell.rollup.total - _floor(cell, kind)
        lanes[5][count] = cell.rollup.last
        count += 1
    if count == 0:
        return 0
    append_varint(out, row.metric << 1 | (BITMAP if count < cells else 0))
    if count < cells:
        append_varint(out, used)
    for lane in range(_lanes(kind)):
        put_column(out, lanes[lane], count, FLOATS if kind == FLOAT and lane >= 2 else FAST)
    return 0


cdef int _get_row(Cursor* cursor, Cell* cell, int kind, int64_t used) except -1:
    cdef int64_t lanes[LANES_MAX][CELLS_MAX]
    cdef Py_ssize_t i, count = 0
    for i in range(CELLS_MAX):
        count += used >> i & 1
    for i in range(_lanes(kind)):
        get_column(cursor, count, lanes[i])
    for i in range(count):
        while not used & 1:
            used >>= 1
            cell += 1
        cell.rank, cell.origin = lanes[0][i] >> 2, lanes[0][i] & 3
        cell.rollup.seconds, cell.rollup.low, cell.rollup.high = lanes[1][i], lanes[2][i], lanes[3][i]
        cell.rollup.total = lanes[4][i] + _floor(cell, kind)
        if kind == COUNTER:
            cell.rollup.last = lanes[5][i]
        used >>= 1
        cell += 1
    return 0


cdef class Grid:
    def __init__(self, int64_t start, int64_t width, bytes chunk=None, Wanted wanted=None):
        assert width == WINDOW or width == HOUR
        self.start, self.width = start, width
        self.cells = WINDOWS_IN_BLOCK if width == WINDOW else HOURS_IN_DAY
        if chunk is None:
            return
        cdef const uint8_t* begin = chunk
        cdef Cursor cursor = Cursor(begin, begin + len(chunk), False)
        cdef int64_t head, used, everything = (1 << self.cells) - 1
        cdef int metric, lane
        while cursor.at < cursor.end:
            head = get_varint(&cursor)
            metric = <int>(head >> 1)
            used = get_varint(&cursor) if head & BITMAP else everything
            if not 0 < used <= everything:
                raise ValueError("a row's cells lie outside its chunk")
            if wanted is None or wanted.place(metric) >= 0:
                _get_row(&cursor, self.ensure(metric), kind_of(metric), used)
            else:
                for lane in range(_lanes(kind_of(metric))):
                    skip_column(&cursor)

    def __dealloc__(self):
        free(self.rows)

    cdef Cell* find(self, int metric) noexcept:
        cdef Py_ssize_t i
        for i in range(self.count):
            if self.rows[i].metric == metric:
                return self.rows[i].cells
        return NULL

    cdef Cell* ensure(self, int metric) except NULL:
        """The metric's cells, valid until the next call. Rows stay in order of metric."""
        cdef Py_ssize_t i, place = self.count
        while place and self.rows[place - 1].metric >= metric:
            place -= 1
        if place == self.count or self.rows[place].metric != metric:
            if self.count & (self.count - 1) == 0:
                self.rows = <Row*>grow(self.rows, max(1, 2 * self.count) * sizeof(Row))
            memmove(self.rows + place + 1, self.rows + place, (self.count - place) * sizeof(Row))
            self.count += 1
            self.rows[place].metric = metric
            for i in range(CELLS_MAX):
                clear(&self.rows[place].cells[i].rollup)
                self.rows[place].cells[i].rank = 0
                self.rows[place].cells[i].origin = ABSENT
        return self.rows[place].cells

    def encode(self):
        cdef Buffer out = Buffer(NULL, 0, 0)
        try:
            for i in range(self.count):
                _put_row(&out, &self.rows[i], self.cells)
            return out.data[:out.size] if out.size else b""
        finally:
            free(out.data)

    def underived(self):
        cdef Cell cell
        found = []
        for i in range(self.count):
            for place in range(self.cells):
                cell = self.rows[i].cells[place]
                if cell.origin == SENT or cell.origin == FROZEN:
                    found.append((
                        self.rows[i].metric,
                        cell.rank >> 2,
                        cell.rank & 3,
                        self.start + place * self.width,
                        (cell.rollup.seconds, cell.rollup.low, cell.rollup.high, cell.rollup.total,
                         cell.rollup.last),
                    ))
        return found

    def summary(self):
        cdef Py_ssize_t i, place, first = self.cells, end = 0, rollups = 0
        for i in range(self.count):
            for place in range(self.cells):
                if self.rows[i].cells[place].origin != ABSENT:
                    rollups += 1
                    first, end = min(first, place), max(end, place + 1)
        metrics = [self.rows[i].metric for i in range(self.count)]
        return metrics, rollups, self.start + first * self.width, self.start + end * self.width
