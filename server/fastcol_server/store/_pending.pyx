"""What has arrived for one entity's chunk and is not sealed yet, as a varint stream a column."""

from libc.stdint cimport int64_t, uint8_t, uint64_t, INT64_MIN
from libc.stdlib cimport free

from fastcol._rollup cimport COUNTER, Rollup, Sample, is_empty
from fastcol.wire._varint cimport Cursor, get_varint, put_varint, unzigzag, zigzag
from fastcol_server.store._buffer cimport Buffer, append_bytes, append_varint, grow, reserve
from fastcol_server.store._grid cimport SENT, Cell, Grid
from fastcol_server.store._layout cimport BLOCK, DAY, HOUR, Wanted, kind_of, rank_of
from fastcol_server.store._merge cimport offer
from fastcol_server.store._samples cimport Column, SampleTable

ctypedef struct Stream:
    int metric
    int key  # the rank, then a bit that is set for rollups
    Buffer data
    Py_ssize_t count
    Sample expected  # the next sample, if time runs on and the value stays


cdef class Pending:
    cdef Stream* streams
    cdef Py_ssize_t count
    cdef Py_ssize_t hint  # batches name their columns in the same order each time
    cdef readonly Py_ssize_t size

    def __dealloc__(self):
        for i in range(self.count):
            free(self.streams[i].data.data)
        free(self.streams)

    cdef Stream* stream(self, int metric, int key) except NULL:
        cdef Py_ssize_t i, place = self.hint
        for i in range(self.count):
            place = place + 1 if place + 1 < self.count else 0
            if self.streams[place].metric == metric and self.streams[place].key == key:
                self.hint = place
                return &self.streams[place]
        if self.count % 8 == 0:
            self.streams = <Stream*>grow(self.streams, (self.count + 8) * sizeof(Stream))
        self.hint = self.count
        self.count += 1
        self.size += sizeof(Stream)
        self.streams[self.hint] = Stream(metric, key, Buffer(NULL, 0, 0), 0, Sample(0, 0, 0))
        return &self.streams[self.hint]

    cdef int add_samples(
        self, int metric, int rank, const int64_t* times, const int64_t* values, Py_ssize_t count
    ) except -1:
        cdef Stream* stream = self.stream(metric, rank << 1)
        cdef Py_ssize_t i, before = stream.data.capacity
        cdef Sample expected = stream.expected
        cdef uint64_t token
        cdef uint8_t* at
        for i in range(count):
            if values[i] == INT64_MIN:
                continue
            at = reserve(&stream.data, 31)
            token = zigzag(values[i] - expected.value) + 1
            if token and times[i] == expected.time and times[i + 1] - times[i] == expected.span:
                at = put_varint(at, token)
            else:
                expected.span = times[i + 1] - times[i]
                at = put_varint(put_varint(put_varint(at, 0), times[i]), expected.span)
                at = put_varint(at, zigzag(values[i]))
            stream.data.size = at - stream.data.data
            stream.count += 1
            expected.time, expected.value = times[i + 1], values[i]
        stream.expected = expected
        self.size += stream.data.capacity - before
        return 0

    cdef int add_rollups(
        self, int metric, int rank, Py_ssize_t place, const int64_t* values, Py_ssize_t rows,
        Py_ssize_t count,
    ) except -1:
        cdef Stream* stream = self.stream(metric, rank << 1 | 1)
        cdef Py_ssize_t i, lane, before = stream.data.capacity
        cdef uint8_t* at
        for i in range(count):
            at = put_varint(reserve(&stream.data, 51), place + i)
            for lane in range(4):
                at = put_varint(at, zigzag(values[lane * rows + i]))
            at = put_varint(at, zigzag(values[4 * rows + i]) + 1)  # 0 for no reading
            stream.data.size = at - stream.data.data
        stream.count += count
        self.size += stream.data.capacity - before
        return 0

    def export(self, Wanted wanted=None):
        cdef Buffer out = Buffer(NULL, 0, 0)
        cdef const Stream* stream
        try:
            for i in range(self.count):
                stream = &self.streams[i]
                if stream.count and (wanted is None or wanted.place(stream.metric) >= 0):
                    append_varint(&out, stream.metric)
                    append_varint(&out, stream.key)
                    append_varint(&out, stream.count)
                    append_bytes(&out, stream.data.data, stream.data.size)
            return out.data[:out.size] if out.size else b""
        finally:
            free(out.data)


cdef int unpack_pending(bytes pending, SampleTable table, Grid sent) except -1:
    """Add an export's samples to `table`, and its rollups to `sent`."""
    cdef const uint8_t* begin = pending
    cdef Cursor cursor = Cursor(begin, begin + len(pending), False)
    cdef uint64_t count, token, place, i
    cdef int metric, key
    cdef Column* column
    cdef Cell* cells
    cdef Cell cell
    cdef Sample sample
    while cursor.at < cursor.end:
        metric, key = <int>get_varint(&cursor), <int>get_varint(&cursor)
        count = get_varint(&cursor)
        if not 0 < count <= <uint64_t>(cursor.end - cursor.at) or (table is None and not key & 1):
            raise ValueError("unsealed data is malformed")
        if key & 1:
            cells = sent.ensure(metric)
            cell.rank, cell.origin = key >> 1, SENT
            for i in range(count):
                place = get_varint(&cursor)
                cell.rollup.seconds = unzigzag(get_varint(&cursor))
                cell.rollup.low = unzigzag(get_varint(&cursor))
                cell.rollup.high = unzigzag(get_varint(&cursor))
                cell.rollup.total = unzigzag(get_varint(&cursor))
                cell.rollup.last = unzigzag(get_varint(&cursor) - 1)
                if place < <uint64_t>sent.cells and not is_empty(&cell.rollup):
                    offer(&cells[place], &cell)
            continue
        column = table.extend(metric, key >> 1, count)
        sample = Sample(0, 0, 0)
        for i in range(count):
            token = get_varint(&cursor)
            if token:
                sample.time += sample.span
                sample.value += unzigzag(token - 1)
            else:
                sample.time = get_varint(&cursor)
                sample.span = get_varint(&cursor)
                sample.value = unzigzag(get_varint(&cursor))
            column.samples[column.count] = sample
            column.count += 1
    if table is not None:
        table.put_in_order()
    return 0


cdef int _route_samples(series, const int64_t* values, const int64_t* times, open_chunk) except -1:
    # A sample goes to every block that it covers, and a counter's reading also to a block whose
    # last sample it may follow. Each block can then be rolled up alone.
    cdef Py_ssize_t rows = series.rows, column, first = 0, end = 0, past = 0, count
    cdef int interval = series.interval, rank = rank_of(interval, series.source), metric
    cdef int64_t reach = 0, block
    cdef Pending pending
    metrics = series.metrics
    entity = series.entity
    for metric in metrics:
        if kind_of(metric) == COUNTER:
            reach = 2 * interval
    block = max(0, times[0] - reach) // BLOCK * BLOCK
    while block < times[rows]:
        while times[first + 1] <= block:
            first += 1
        while end < rows and times[end] < block + BLOCK:
            end += 1
        while past < rows and times[past] < block + BLOCK + reach:
            past += 1
        pending = open_chunk(BLOCK, block, entity)
        column = 0
        for metric in metrics:
            count = (past if kind_of(metric) == COUNTER else end) - first
            if count > 0:
                pending.add_samples(metric, rank, times + first, values + column * rows + first, count)
            column += 1
        block += BLOCK
    return 0


cdef int _route_rollups(series, const int64_t* values, open_chunk) except -1:
    cdef Py_ssize_t rows = series.rows, row = 0, count, column
    cdef int64_t width = series.width, start = series.start, time
    cdef int64_t length = DAY if width == HOUR else BLOCK
    cdef int rank = rank_of(series.interval, series.source)
    cdef Pending pending
    while row < rows:
        time = start + row * width
        count = min(rows - row, (length - time % length + width - 1) // width)
        pending = open_chunk(length, time - time % length, series.entity)
        for column, metric in enumerate(series.metrics):
            pending.add_rollups(
                metric, rank, time % length // width, values + 5 * column * rows + row, rows, count
            )
        row += count
    return 0


def route(series, open_chunk):
    cdef const int64_t[::1] values = series.values
    cdef Py_ssize_t rows = series.rows, i
    cdef int64_t interval = series.interval
    cdef int64_t* times
    spans = series.spans
    if rows < 1 or values.shape[0] != rows * len(series.metrics) * (5 if series.width else 1):
        raise ValueError("a series' values do not fill its rows and columns")
    if series.width:
        _route_rollups(series, &values[0], open_chunk)
        return
    times = <int64_t*>grow(NULL, (rows + 1) * 8)
    try:
        times[0] = series.start
        for i in range(rows):
            times[i + 1] = times[i] + (interval if spans is None else <int64_t>spans[i])
        _route_samples(series, &values[0], times, open_chunk)
    finally:
        free(times)
