"""Samples to rollups. Agent and server run this same code, so their rollups are equal."""

from array import array

from libc.stdint cimport int64_t, INT64_MIN
from libc.stdlib cimport free, malloc

from fastcol.metrics import highest_increase


cdef inline void _counter_piece(
    Rollup* piece, int64_t increase, int64_t span, int64_t begin, int64_t end
) noexcept nogil:
    # The increase is spread over the span in whole units, so that the pieces sum to it exactly.
    cdef int64_t each = increase // span, rest = increase % span
    cdef int64_t extra = rest * end // span - rest * begin // span
    piece.total = each * piece.seconds + extra
    piece.low = each + (extra == piece.seconds)
    piece.high = each + (extra > 0)


cdef void roll(
    const Sample* samples, Py_ssize_t count, int kind, int64_t alarm_bits, int64_t increase_max,
    int64_t start, int64_t width, Py_ssize_t windows, Rollup* out,
) noexcept nogil:
    """Fill `windows` rollups from `start` on. Sample times must rise strictly."""
    cdef Py_ssize_t i, window = 0
    cdef int64_t time, end, at, until, value, increase
    cdef int64_t edge = start + width, stop = start + width * windows
    cdef Rollup piece
    for i in range(windows):
        clear(&out[i])
    clear(&piece)
    for i in range(count):
        time, value = samples[i].time, samples[i].value
        end = time + samples[i].span
        increase = -1
        if i + 1 < count and samples[i + 1].time <= end:
            end = samples[i + 1].time
            increase = samples[i + 1].value - value
        at = max(time, start)
        while at < end and at < stop:
            while at >= edge:
                edge += width
                window += 1
            until = min(end, edge)
            piece.seconds = until - at
            piece.low = piece.high = value
            if kind == GAUGE:
                piece.total = value * piece.seconds
            elif kind == MASK:
                piece.total = piece.seconds if value & alarm_bits else 0
            elif kind == FLOAT:
                piece.total = float_key(key_float(value) * piece.seconds)
            else:
                piece.last = value
                if not 0 <= increase <= increase_max * (end - time):
                    piece.seconds = 0
                else:
                    _counter_piece(&piece, increase, end - time, at - time, until - time)
            merge(&out[window], &piece, kind)
            at = until


def rollup_columns(
    const int64_t[::1] values, metrics, int64_t start, int64_t interval,
    int64_t window_start, int64_t width, Py_ssize_t windows,
):
    cdef Py_ssize_t columns = len(metrics), rows, column, row, count, window, at
    cdef int kind
    cdef Sample* samples
    cdef Rollup* rolled
    if columns == 0 or values.shape[0] % columns or min(interval, width, windows) < 1:
        raise ValueError("rollups need whole columns and a positive interval, width and count")
    rows = values.shape[0] // columns
    result = array("q", [INT64_MIN]) * (columns * 5 * windows)
    cdef int64_t[::1] out = result
    samples = <Sample*>malloc(rows * sizeof(Sample) + windows * sizeof(Rollup))
    if samples == NULL:
        raise MemoryError
    rolled = <Rollup*>(samples + rows)
    try:
        for column, metric in enumerate(metrics):
            count = 0
            for row in range(rows):
                if values[column * rows + row] != INT64_MIN:
                    samples[count] = Sample(
                        start + row * interval, interval, values[column * rows + row]
                    )
                    count += 1
            kind = metric.kind
            roll(
                samples, count, kind, metric.alarm_bits,
                highest_increase(metric) if kind == COUNTER else 0,
                window_start, width, windows, rolled,
            )
            for window in range(windows):
                at = column * 5 * windows + window
                out[at + 4 * windows] = rolled[window].last
                if rolled[window].seconds:
                    out[at] = rolled[window].seconds
                    out[at + windows] = rolled[window].low
                    out[at + 2 * windows] = rolled[window].high
                    out[at + 3 * windows] = rolled[window].total
    finally:
        free(samples)
    return result
