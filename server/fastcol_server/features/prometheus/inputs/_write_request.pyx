"""Walks a WriteRequest. The protobuf library makes an object of each field, which costs more than
all the rest of ingest; it still reads the labels of each series that is new."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from fastcol.wire._varint cimport Cursor, get_varint
from fastcol_server.features.prometheus.inputs._tracks cimport SampleBuffer, Track

from xxhash import xxh3_128_digest

from fastcol.errors import BadInput

# A field's number times eight, plus its wire type.
cdef enum:
    SERIES = 10
    LABEL = 10
    SAMPLE = 18
    HISTOGRAM = 34
    VALUE = 9
    TIME = 16


cdef inline int64_t _next(Cursor* cursor, Cursor* content) except -1:
    """The next field's tag, or 0 at the end."""
    if cursor.at == cursor.end:
        return 0
    cdef uint64_t tag = get_varint(cursor), size = 8 if tag & 7 == 1 else 4
    cdef const uint8_t* begin = cursor.at
    if tag & 7 == 0:
        get_varint(cursor)
        size, cursor.at = cursor.at - begin, begin
    elif tag & 7 == 2:
        size = get_varint(cursor)
    elif tag & 7 != 1 and tag & 7 != 5:
        cursor.failed = True
    if cursor.failed or not 8 <= tag < 2**32 or size > <uint64_t>(cursor.end - cursor.at):
        raise BadInput("the body is not a WriteRequest in protobuf")
    content[0] = Cursor(cursor.at, cursor.at + size, False)
    cursor.at += size
    return tag


cdef inline int _sample(Cursor sample, int64_t* ms, double* value) except -1:
    cdef Cursor field
    cdef int64_t tag
    ms[0], value[0] = 0, 0
    while tag := _next(&sample, &field):
        if tag == VALUE:
            memcpy(value, field.at, 8)
        elif tag == TIME:
            ms[0] = <int64_t>get_varint(&field)
    return 0


cdef bytes _labels(Cursor series):
    """The labels' fields, which nearly always lie together."""
    cdef Cursor field
    cdef const uint8_t* begin = series.at
    cdef const uint8_t* end = begin
    cdef bytes found = b""
    cdef int64_t tag = 1
    while tag:
        tag = _next(&series, &field)
        if tag != LABEL:
            if end > begin:
                found += PyBytes_FromStringAndSize(<const char*>begin, end - begin)
            begin = series.at
        end = series.at
    return found


def count(bytes request not None):
    cdef const uint8_t* begin = request
    cdef Cursor cursor = Cursor(begin, begin + len(request), False), series, field
    cdef int64_t tag, ms, items = 0, entries = 0, labels, most_labels = 0
    cdef double value
    while tag := _next(&cursor, &series):
        if tag == SERIES:
            entries, labels = entries + 1, 0
            while tag := _next(&series, &field):
                items += 1
                labels += tag == LABEL
                if tag == SAMPLE:
                    _sample(field, &ms, &value)
            most_labels = max(most_labels, labels)
    return items + entries, entries, most_labels


def gather(bytes request not None, dict tracks not None, new_track, SampleBuffer buffer not None):
    cdef const uint8_t* begin = request
    cdef Cursor cursor = Cursor(begin, begin + len(request), False), series, field
    cdef int64_t tag, ms
    cdef double value
    cdef Track track
    while tag := _next(&cursor, &series):
        if tag != SERIES:
            continue
        labels, track = _labels(series), None
        key = xxh3_128_digest(labels)
        while tag := _next(&series, &field):
            if tag == SAMPLE:
                if track is None:
                    track = <Track?>(tracks.get(key) or new_track(key, labels, False))
                _sample(field, &ms, &value)
                buffer.take(track, ms, value)
            elif tag == HISTOGRAM:
                buffer.take(<Track?>(tracks.get((key,)) or new_track((key,), labels, True)), 0, 0)
