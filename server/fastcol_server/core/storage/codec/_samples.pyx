"""One entity's samples in one block, and their chunk in the 1 s tier.

Every source keeps its own columns, so adding samples is a union and order cannot matter.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, qsort
from libc.string cimport memcpy, memset

from fastcol._rollup cimport FLOAT, Sample
from fastcol.wire._varint cimport Cursor, get_varint, unzigzag, zigzag
from fastcol_server.core.storage.codec._buffer cimport Buffer, append_bytes, append_varint, grow
from fastcol_server.core.storage.codec._codec cimport (
    COLUMN_ROWS_MAX, FLOATS, SMALL, get_column, put_column, skip_column
)
from fastcol_server.core.storage.codec._forecast cimport Moves, likeness, note_moves
from fastcol_server.core.storage.codec._layout cimport BLOCK, Wanted, kind_of

cdef enum:
    GUIDES_SEARCHED = 32
    GUIDE_DEPTH_MAX = 2  # reading one metric decodes its guide, and that one's
    LIKENESS_MIN = 9  # three standard deviations from chance

# A column in a chunk that is being read.
ctypedef struct Entry:
    int metric
    int rank
    Py_ssize_t count
    Cursor times
    Cursor values
    Py_ssize_t guide  # an entry, or -1
    bint needed
    Py_ssize_t place  # in the table

# Shared by all tables: they are filled and used without letting go of the GIL.
cdef int64_t scratch[COLUMN_ROWS_MAX]
cdef int64_t guide_values[COLUMN_ROWS_MAX]
cdef Moves moves[GUIDES_SEARCHED]
cdef int depths[GUIDES_SEARCHED]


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


cdef inline int64_t* _values_of(const Column* column, int64_t* values) noexcept:
    cdef Py_ssize_t i
    for i in range(column.count):
        values[i] = column.samples[i].value
    return values


cdef int _put_values(Buffer* out, const Column* column, Py_ssize_t peers) except -1:
    """The `peers` columns before this one have its times, and were put in order."""
    cdef Py_ssize_t slot = peers % GUIDES_SEARCHED, distance, other, i = 1
    cdef int chosen = 0
    cdef double best = LIKENESS_MIN, found
    _values_of(column, scratch)
    moves[slot].count = depths[slot] = 0
    if kind_of(column.metric) == FLOAT:
        return put_column(out, scratch, column.count, FLOATS)
    while i < column.count and scratch[i] == scratch[0]:
        i += 1
    if i == column.count:
        return put_column(out, scratch, 1, SMALL)
    note_moves(&moves[slot], scratch, column.count)
    for distance in range(1, min(peers + 1, GUIDES_SEARCHED)):
        other = (peers - distance) % GUIDES_SEARCHED
        if depths[other] < GUIDE_DEPTH_MAX:
            found = likeness(&moves[slot], &moves[other])
            if found > best:
                best, chosen = found, distance
    if not chosen:
        return put_column(out, scratch, column.count, SMALL)
    _values_of(column - chosen, guide_values)
    if put_column(out, scratch, column.count, SMALL, guide_values, chosen):
        depths[slot] = depths[(peers - chosen) % GUIDES_SEARCHED] + 1
    return 0


cdef Py_ssize_t _list_entries(Buffer* listed, Cursor cursor) except -1:
    cdef Entry entry
    memset(&entry, 0, sizeof(Entry))
    cdef Py_ssize_t count = 0, peers = 0, distance
    cdef uint64_t head
    while cursor.at < cursor.end:
        head = get_varint(&cursor)
        entry.metric = <int>(head >> 1)
        if head & 1:
            entry.rank, entry.count, peers = <int>get_varint(&cursor), get_varint(&cursor), 0
            entry.times = cursor
            get_varint(&cursor)
            skip_column(&cursor)
            skip_column(&cursor)
        entry.values = cursor
        distance = skip_column(&cursor)
        if not 0 < entry.count <= COLUMN_ROWS_MAX or distance > peers:
            raise ValueError("a column has no times, too many, or a guide with other times")
        entry.guide = count - distance if distance else -1
        append_bytes(listed, <uint8_t*>&entry, sizeof(Entry))
        count += 1
        peers += 1
    return count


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


cdef int _decode(SampleTable table, Entry* entries, Py_ssize_t count, Wanted wanted) except -1:
    cdef Entry* entry
    cdef Column* column
    cdef const int64_t* guide
    cdef const uint8_t* last_times = NULL
    cdef Py_ssize_t i, row
    for i in range(count - 1, -1, -1):
        entry = &entries[i]
        entry.needed |= wanted is None or wanted.place(entry.metric) >= 0
        if entry.needed and entry.guide >= 0:
            entries[entry.guide].needed = True
    for i in range(count):
        entry = &entries[i]
        if not entry.needed:
            continue
        if table.find(entry.metric, entry.rank) != NULL:
            raise ValueError("a column is there twice")
        entry.place = table.count
        column = table.extend(entry.metric, entry.rank, entry.count)
        if entry.times.at == last_times:
            memcpy(column.samples, (column - 1).samples, entry.count * sizeof(Sample))
        else:
            _get_times(entry.times, column.samples, entry.count, table.start)
        last_times, guide = entry.times.at, NULL
        if entry.guide >= 0:
            guide = _values_of(&table.columns[entries[entry.guide].place], guide_values)
        get_column(&entry.values, entry.count, scratch, guide)
        for row in range(entry.count):
            column.samples[row].value = scratch[row]
        column.count = entry.count
    return 0


cdef class SampleTable:
    def __init__(self, int64_t start, bytes chunk=None, Wanted wanted=None):
        self.start = start
        if chunk is None:
            return
        cdef const uint8_t* begin = chunk
        cdef Buffer listed = Buffer(NULL, 0, 0)
        cdef Py_ssize_t count
        try:
            count = _list_entries(&listed, Cursor(begin, begin + len(chunk), False))
            _decode(self, <Entry*>listed.data, count, wanted)
        finally:
            free(listed.data)

    def __dealloc__(self):
        for i in range(self.count):
            free(self.columns[i].samples)
        free(self.columns)

    cdef Column* find(self, int metric, int rank) noexcept:
        cdef Py_ssize_t i, place = self.hint
        for i in range(self.count):
            place = place + 1 if place + 1 < self.count else 0
            if self.columns[place].metric == metric and self.columns[place].rank == rank:
                self.hint = place
                return &self.columns[place]
        return NULL

    cdef Column* extend(self, int metric, int rank, Py_ssize_t room) except NULL:
        """The column, with room for that many more samples. Valid until the next call."""
        cdef Column* column = self.find(metric, rank)
        cdef Py_ssize_t capacity
        if column == NULL:
            if self.count % 32 == 0:
                self.columns = <Column*>grow(self.columns, (self.count + 32) * sizeof(Column))
            column = &self.columns[self.count]
            column[0] = Column(metric, rank, 0, 0, NULL)
            self.hint = self.count
            self.count += 1
        if column.count + room > column.capacity:
            if column.count > BLOCK:  # repeats must not pile up
                _sort_samples(column)
            capacity = 2 * column.count + room
            # Reading the last minute needs little room, and sealing a whole block.
            capacity = max(capacity, 40 if capacity <= 40 else 160 if capacity <= 160 else BLOCK + 4)
            column.samples = <Sample*>grow(column.samples, capacity * sizeof(Sample))
            column.capacity = capacity
        return column

    cdef void put_in_order(self) noexcept:
        cdef Py_ssize_t i, kept = 0
        for i in range(self.count):
            if self.columns[i].count:
                _sort_samples(&self.columns[i])
                self.columns[kept] = self.columns[i]
                kept += 1
            else:
                free(self.columns[i].samples)
        self.count = kept
        if kept:
            qsort(self.columns, kept, sizeof(Column), _by_rank)

    def encode(self):
        cdef Buffer out = Buffer(NULL, 0, 0)
        cdef const Column* column
        cdef Py_ssize_t i, peers = 0
        cdef bint new_times
        try:
            for i in range(self.count):
                column = &self.columns[i]
                assert 0 < column.count <= COLUMN_ROWS_MAX
                new_times = i == 0 or not _same_times(column, column - 1)
                append_varint(&out, column.metric << 1 | new_times)
                if new_times:
                    _put_times(&out, column, self.start)
                    peers = 0
                _put_values(&out, column, peers)
                peers += 1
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

    def summary(self):
        cdef Sample sample
        cdef int64_t first = self.start + BLOCK, end = self.start, samples = 0
        for i in range(self.count):
            for sample in self.columns[i].samples[:self.columns[i].count]:
                if self.start <= sample.time < self.start + BLOCK:
                    samples += 1
                    first, end = min(first, sample.time), max(end, sample.time + sample.span)
        return [self.columns[i].metric for i in range(self.count)], samples, first, end
