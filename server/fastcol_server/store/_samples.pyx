"""One entity's samples in one block, and their chunk in the 1 s tier.

Every source keeps its own columns, so adding samples is a union and order cannot matter.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, qsort

from fastcol._rollup cimport FLOAT, Sample
from fastcol.wire._varint cimport Cursor, get_varint, unzigzag, zigzag
from fastcol_server.store._buffer cimport Buffer, append_varint, grow
from fastcol_server.store._codec cimport (
    COLUMN_ROWS_MAX, FLOATS, SMALL, get_column, put_column, skip_column
)
from fastcol_server.store._layout cimport BLOCK, Wanted, kind_of

# Shared by all tables: it is filled and used without letting go of the GIL.
cdef int64_t scratch[COLUMN_ROWS_MAX]


cdef inline int _sign(int64_t a, int64_t b) noexcept nogil:
    return (a > b) - (a < b)


cdef int _by_time(const void* left, const void* right) noexcept nogil:
    # Of two samples in one second the larger comes first and is kept, whichever came first.
    cdef const Sample* a = <const Sample*>left
    cdef const Sample* b = <const Sample*>right
    return _sign(a.time, b.time) or _sign(b.value, a.value) or _sign(b.span, a.span)


cdef int _by_rank(const void* left, const void* right) noexcept nogil:
    cdef const Column* a = <const Column*>left
    cdef const Column* b = <const Column*>right
    return _sign(a.rank, b.rank) or _sign(a.metric, b.metric)


cdef void _sort_samples(Column* column) noexcept:
    cdef Sample* samples = column.samples
    cdef Py_ssize_t i = 1, kept = 1
    while i < column.count and samples[i - 1].time < samples[i].time:
        i += 1
    if i >= column.count:
        return
    qsort(samples, column.count, sizeof(Sample), _by_time)
    for i in range(1, column.count):
        if samples[i].time != samples[kept - 1].time:
            samples[kept] = samples[i]
            kept += 1
    column.count = kept


cdef bint _same_times(const Column* a, const Column* b) noexcept:
    cdef Py_ssize_t i
    if a.rank != b.rank or a.count != b.count:
        return False
    for i in range(a.count):
        if a.samples[i].time != b.samples[i].time or a.samples[i].span != b.samples[i].span:
            return False
    return True


cdef int _put_times(Buffer* out, const Column* column, int64_t start) except -1:
    cdef Py_ssize_t i
    append_varint(out, column.rank)
    append_varint(out, column.count)
    append_varint(out, zigzag(column.samples[0].time - start))
    for i in range(column.count):
        scratch[i] = column.samples[i].span
    put_column(out, scratch, column.count, SMALL)
    scratch[0] = 0
    for i in range(1, column.count):
        scratch[i] = column.samples[i].time - column.samples[i - 1].time - column.samples[i - 1].span
    return put_column(out, scratch, column.count, SMALL)


cdef int _get_times(Cursor cursor, Sample* samples, Py_ssize_t count, int64_t start) except -1:
    cdef int64_t time = start + unzigzag(get_varint(&cursor))
    cdef Py_ssize_t i
    get_column(&cursor, count, scratch)
    for i in range(count):
        samples[i].span = scratch[i]
    get_column(&cursor, count, scratch)
    for i in range(count):
        time += scratch[i]
        if (
            not 0 < samples[i].span <= COLUMN_ROWS_MAX
            or not start - COLUMN_ROWS_MAX <= time <= start + COLUMN_ROWS_MAX
            or (i and time <= samples[i - 1].time)
        ):
            raise ValueError("sample times are out of order or outside their block")
        samples[i].time = time
        time += samples[i].span
    return 0


cdef class SampleTable:
    def __init__(self, int64_t start, bytes chunk=None, Wanted wanted=None):
        self.start = start
        if chunk is None:
            return
        cdef const uint8_t* begin = chunk
        cdef Cursor cursor = Cursor(begin, begin + len(chunk), False), times = cursor
        cdef uint64_t head, count = 0
        cdef int metric, rank = 0
        cdef Column* column
        cdef Py_ssize_t i
        while cursor.at < cursor.end:
            head = get_varint(&cursor)
            metric = <int>(head >> 1)
            if head & 1:
                rank, count = <int>get_varint(&cursor), get_varint(&cursor)
                times = cursor
                get_varint(&cursor)
                skip_column(&cursor)
                skip_column(&cursor)
            if not 0 < count <= COLUMN_ROWS_MAX or self.find(metric, rank) != NULL:
                raise ValueError("a column has no times, too many, or is there twice")
            if wanted is not None and wanted.place(metric) < 0:
                skip_column(&cursor)
                continue
            column = self.extend(metric, rank, count)
            _get_times(times, column.samples, count, start)
            get_column(&cursor, count, scratch)
            for i in range(<Py_ssize_t>count):
                column.samples[i].value = scratch[i]
            column.count = count

    def __dealloc__(self):
        for i in range(self.count):
            free(self.columns[i].samples)
        free(self.columns)

    cdef Column* find(self, int metric, int rank) noexcept:
        cdef Py_ssize_t i
        for i in range(self.count):
            if self.columns[i].metric == metric and self.columns[i].rank == rank:
                return &self.columns[i]
        return NULL

    cdef Column* extend(self, int metric, int rank, Py_ssize_t room) except NULL:
        """The column, with room for that many more samples. Valid until the next call."""
        cdef Column* column = self.find(metric, rank)
        if column == NULL:
            if self.count % 32 == 0:
                self.columns = <Column*>grow(self.columns, (self.count + 32) * sizeof(Column))
            column = &self.columns[self.count]
            column[0] = Column(metric, rank, 0, NULL)
            self.count += 1
        column.samples = <Sample*>grow(column.samples, (column.count + room) * sizeof(Sample))
        return column

    cdef void put_in_order(self) noexcept:
        cdef Py_ssize_t i
        for i in range(self.count):
            _sort_samples(&self.columns[i])
        if self.count:
            qsort(self.columns, self.count, sizeof(Column), _by_rank)

    def encode(self):
        cdef Buffer out = Buffer(NULL, 0, 0)
        cdef const Column* column
        cdef Py_ssize_t i, row
        cdef bint new_times
        try:
            for i in range(self.count):
                column = &self.columns[i]
                assert 0 < column.count <= COLUMN_ROWS_MAX
                new_times = i == 0 or not _same_times(column, column - 1)
                append_varint(&out, column.metric << 1 | new_times)
                if new_times:
                    _put_times(&out, column, self.start)
                for row in range(column.count):
                    scratch[row] = column.samples[row].value
                put_column(
                    &out, scratch, column.count, FLOATS if kind_of(column.metric) == FLOAT else SMALL
                )
            return out.data[:out.size] if out.size else b""
        finally:
            free(out.data)

    def rows(self):
        cdef const Column* column
        cdef Sample sample
        found = []
        for i in range(self.count):
            column = &self.columns[i]
            found.append((
                column.metric,
                column.rank >> 2,
                column.rank & 3,
                [(sample.time, sample.span, sample.value) for sample in column.samples[:column.count]],
            ))
        return found

    def census(self):
        cdef Sample sample
        cdef int64_t first = self.start + BLOCK, end = self.start, samples = 0
        for i in range(self.count):
            for sample in self.columns[i].samples[:self.columns[i].count]:
                if self.start <= sample.time < self.start + BLOCK:
                    samples += 1
                    first, end = min(first, sample.time), max(end, sample.time + sample.span)
        return [self.columns[i].metric for i in range(self.count)], samples, first, end
