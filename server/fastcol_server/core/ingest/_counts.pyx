"""Counts the items in JSON and protobuf without building any. What is malformed is left to the
library that reads it, and is never counted short."""

from libc.stdint cimport int16_t, int64_t, uint8_t, uint64_t

from fastcol.wire._varint cimport Cursor, get_varint

cdef enum:
    DEPTH = 128  # protobuf's library refuses more than 100
    FIELDS = 64
    SINGLE = -1
    REPEATED = -2
    PACKED = -3

FIELDS_IN_LAYOUT = FIELDS
SINGLE_VALUE, REPEATED_VALUES, PACKED_VARINTS = SINGLE, REPEATED, PACKED


def count_json(bytes data not None):
    cdef const uint8_t* raw = data
    cdef Py_ssize_t at = 0, size = len(data)
    cdef int64_t items = 1, entries = 0
    cdef uint8_t letter, before = 0
    with nogil:
        while at < size:
            letter = raw[at]
            at += 1
            if letter <= c' ':
                continue
            items += letter == c',' or (before == c'[' or before == c'{') and not (
                letter == c']' or letter == c'}'
            )
            if letter == c'"':
                while at < size and raw[at] != c'"':
                    at += 1 + (raw[at] == c'\\')
                at += 1
            elif letter == c'[' or letter == c'{':
                entries += before == c'[' or before == c','
            before = letter
    return items, entries


cdef void _walk(
    Cursor cursor, int message, int depth, const int16_t* layout, int64_t* counts, int64_t* values
) noexcept nogil:
    cdef uint64_t tag, size
    cdef int holds
    cdef const uint8_t* at
    counts[message] += 1
    while cursor.at < cursor.end and depth < DEPTH:
        tag, size = get_varint(&cursor), 0
        if tag & 7 == 0:
            get_varint(&cursor)
        elif tag & 7 == 2:
            size = get_varint(&cursor)
        elif tag & 7 == 1 or tag & 7 == 5:
            size = 8 if tag & 7 == 1 else 4
        if cursor.failed or size > <uint64_t>(cursor.end - cursor.at):
            return
        holds = layout[message * FIELDS + (tag >> 3)] if tag >> 3 < FIELDS else SINGLE
        at = cursor.at
        cursor.at += size
        if holds >= 0 and tag & 7 == 2:
            _walk(Cursor(at, cursor.at, False), holds, depth + 1, layout, counts, values)
        elif holds == PACKED and tag & 7 == 2:
            while at < cursor.at:
                values[0] += at[0] < 0x80
                at += 1
        elif holds < SINGLE:
            values[0] += 1


def count_protobuf(bytes data not None, const int16_t[::1] layout, int64_t[::1] counts):
    cdef const uint8_t* begin = data
    cdef Cursor cursor = Cursor(begin, begin + len(data), False)
    cdef int64_t values = 0
    with nogil:
        _walk(cursor, 0, 0, &layout[0], &counts[0], &values)
    return values
