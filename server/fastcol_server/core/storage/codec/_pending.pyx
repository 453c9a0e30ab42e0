"""What has arrived for one entity's chunk and is not sealed yet: a log of its records.

The values stay bit-packed as they came, so taking in a record is one copy. In the log a piece is
its size, layout (which metrics) and length in seconds, then its times and columns. In an export
it is its times, then each metric's id plus one and its columns, then 0. Its times are a key
(rank, then the flags below), its start within the period, its rows and, if uneven, their spans.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, INT32_MAX, INT32_MIN, INT64_MIN
from libc.stdlib cimport free
from libc.string cimport memcpy

from fastcol._rollup cimport Sample, is_empty
from fastcol.wire._bits cimport get_bit_column, past_bit_column
from fastcol.wire._varint cimport Cursor, get_varint, put_varint, unzigzag, zigzag
from fastcol_server.core.storage.codec._buffer cimport Buffer, grow, reserve
from fastcol_server.core.storage.codec._codec cimport COLUMN_ROWS_MAX
from fastcol_server.core.storage.codec._grid cimport CELLS_MAX, SENT, Cell, Grid
from fastcol_server.core.storage.codec._layout cimport Wanted
from fastcol_server.core.storage.codec._merge cimport offer
from fastcol_server.core.storage.codec._samples cimport Column, SampleTable

cdef enum:
    FIRST_PAGE_BYTES = 256
    PAGE_BYTES = 2048  # pages never move, so a fleet's logs can grow side by side without waste
    LAYOUTS_SEARCHED = 8

# Filled and used without letting go of the GIL.
cdef int64_t spans[COLUMN_ROWS_MAX]
cdef int64_t values[COLUMN_ROWS_MAX]


@cython.no_gc
cdef class Pending:
    def __cinit__(self):
        self.layouts = []

    def __dealloc__(self):
        cdef Page* page
        while self.first != NULL:
            page, self.first = self.first, self.first.next
            free(page)

    cdef Py_ssize_t layout_of(self, tuple metrics) except -1:
        cdef Py_ssize_t count = len(self.layouts), place
        for place in range(max(0, count - LAYOUTS_SEARCHED), count):
            if self.layouts[place] is metrics:
                return place
        for place in range(max(0, count - LAYOUTS_SEARCHED), count):
            if self.layouts[place] == metrics:
                return place
        self.layouts.append(metrics)
        return count

    cdef Page* page_for(self, Py_ssize_t size) except NULL:
        cdef Page* page = self.last
        if page != NULL and page.size + size <= page.capacity:
            return page
        size = max(size, min(FIRST_PAGE_BYTES + self.size, PAGE_BYTES))
        page = <Page*>grow(NULL, sizeof(Page) + size)
        page[0] = Page(NULL, 0, size, INT32_MAX, INT32_MIN)
        if self.last == NULL:
            self.first = page
        else:
            self.last.next = page
        self.last = page
        self.size += sizeof(Page) + size
        return page

    cdef int append(self, tuple metrics, const Piece* piece) except -1:
        cdef uint8_t head[64]
        cdef uint8_t* at = put_varint(put_varint(head, self.layout_of(metrics)), piece.length)
        at = put_varint(put_varint(at, piece.key), zigzag(piece.start))
        cdef Py_ssize_t head_size = put_varint(at, piece.rows) - head
        cdef Page* page = self.page_for(5 + head_size + piece.size)
        cdef uint8_t* data = <uint8_t*>(page + 1)
        at = put_varint(data + page.size, head_size + piece.size)
        memcpy(at, head, head_size)
        memcpy(at + head_size, piece.columns, piece.size)
        page.size = at + head_size + piece.size - data
        page.start = min(page.start, piece.start - reach_of(piece.key))
        page.end = max(page.end, piece.start + piece.length + reach_of(piece.key))
        return 0

    cdef bytes export(self, Buffer* out, Wanted wanted, int64_t start, int64_t end):
        cdef Page* page = self.first
        cdef Cursor pieces, piece
        cdef Py_ssize_t size
        cdef list picks = [None] * len(self.layouts)
        out.size = 0
        while page != NULL:
            if page.start < end and page.end > start:
                pieces = Cursor(<uint8_t*>(page + 1), <uint8_t*>(page + 1) + page.size, False)
                while pieces.at < pieces.end:
                    size = get_varint(&pieces)
                    piece = Cursor(pieces.at, pieces.at + size, False)
                    pieces.at += size
                    self.export_piece(out, piece, wanted, picks, start, end)
            page = page.next
        return out.data[:out.size] if out.size else b""

    cdef int export_piece(
        self, Buffer* out, Cursor piece, Wanted wanted, list picks, int64_t start, int64_t end
    ) except -1:
        cdef Py_ssize_t layout = get_varint(&piece), i
        cdef int64_t length = get_varint(&piece)
        cdef const uint8_t* mark = piece.at
        cdef int key = <int>get_varint(&piece), lane
        cdef int64_t time = unzigzag(get_varint(&piece))
        if time - reach_of(key) >= end or time + length + reach_of(key) <= start:
            return 0
        cdef tuple metrics = self.layouts[layout]
        if picks[layout] is None:
            picks[layout] = b"\1" * len(metrics) if wanted is None else wanted.pick(metrics)
        cdef bytes picked = picks[layout]
        if not picked:
            return 0
        cdef Py_ssize_t rows = get_varint(&piece)
        cdef const uint8_t* column = past_bit_column(piece.at, rows) if key & UNEVEN else piece.at
        cdef uint8_t* at = reserve(out, piece.end - mark + 5 * len(picked) + 1)
        memcpy(at, mark, column - mark)
        at += column - mark
        for i in range(len(picked)):
            mark = column
            for lane in range(5 if key & ROLLUPS else 1):
                column = past_bit_column(column, rows)
            if (<const char*>picked)[i]:
                at = put_varint(at, <int>metrics[i] + 1)
                memcpy(at, mark, column - mark)
                at += column - mark
        out.size = put_varint(at, 0) - out.data
        return 0


cdef int _take_samples(Cursor* cursor, Column* column, int64_t time, Py_ssize_t rows) except -1:
    cdef Sample* sample = column.samples + column.count
    cdef Py_ssize_t i
    get_bit_column(cursor, rows, values)
    for i in range(rows):
        sample.time, sample.span, sample.value = time, spans[i], values[i]
        sample += values[i] != INT64_MIN
        time += spans[i]
    column.count = sample - column.samples
    return 0


cdef int _take_rollups(Cursor* cursor, Cell* cells, int rank, Py_ssize_t rows) except -1:
    cdef int64_t lanes[5][CELLS_MAX]
    cdef Cell cell
    cdef Py_ssize_t i
    for i in range(5):
        get_bit_column(cursor, rows, lanes[i])
    cell.rank, cell.origin = rank, SENT
    for i in range(rows):
        cell.rollup.seconds, cell.rollup.low, cell.rollup.high = lanes[0][i], lanes[1][i], lanes[2][i]
        cell.rollup.total, cell.rollup.last = lanes[3][i], lanes[4][i]
        if not is_empty(&cell.rollup):
            offer(&cells[i], &cell)
    return 0


cdef int unpack_pending(bytes pending, SampleTable table, Grid sent) except -1:
    """Add an export's samples to `table`, and its rollups to `sent`."""
    cdef const uint8_t* begin = pending
    cdef Cursor cursor = Cursor(begin, begin + len(pending), False)
    cdef int64_t start, rows, i
    cdef int key, metric
    while cursor.at < cursor.end:
        key, start = <int>get_varint(&cursor), unzigzag(get_varint(&cursor))
        rows = get_varint(&cursor)
        if cursor.failed or not 0 < rows <= COLUMN_ROWS_MAX or (
            not 0 <= start <= (sent.cells - rows) * sent.width if key & ROLLUPS else table is None
        ):
            raise ValueError("unsealed data is malformed")
        if key & UNEVEN:
            get_bit_column(&cursor, rows, spans)
        else:
            for i in range(rows):
                spans[i] = key >> 4
        while metric := <int>get_varint(&cursor):
            if key & ROLLUPS:
                _take_rollups(&cursor, sent.ensure(metric - 1) + start // sent.width, key >> 2, rows)
            else:
                _take_samples(
                    &cursor, table.extend(metric - 1, key >> 2, rows), table.start + start, rows
                )
    if table is not None:
        table.put_in_order()
    return 0
