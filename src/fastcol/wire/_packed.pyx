"""The packed form of a record's values: varints of the differences down each column."""

from array import array

from libc.stdint cimport int64_t, uint8_t, uint64_t, INT64_MIN
from libc.stdlib cimport free, malloc

from fastcol.wire._varint cimport Cursor, get_varint, put_varint, unzigzag, zigzag


def pack(const int64_t[::1] values, Py_ssize_t rows):
    cdef Py_ssize_t count = values.shape[0], column, i
    cdef int64_t previous, step
    if rows < 1 or count % rows:
        raise ValueError(f"{count} values do not make whole columns of {rows} rows")
    cdef uint8_t* begin = <uint8_t*>malloc(count * 10 + 1)
    cdef uint8_t* at = begin
    if begin == NULL:
        raise MemoryError
    try:
        for column in range(count // rows):
            previous = 0
            for i in range(column * rows, (column + 1) * rows):
                if values[i] == INT64_MIN:
                    at = put_varint(at, 0)
                    continue
                step = values[i] - previous
                if step == INT64_MIN:
                    raise ValueError(f"{values[i]} is too far from {previous} to pack")
                at = put_varint(at, zigzag(step) + 1)
                previous = values[i]
        return begin[:at - begin]
    finally:
        free(begin)


def unpack(bytes packed not None, Py_ssize_t columns, Py_ssize_t rows):
    cdef Py_ssize_t column, i
    cdef int64_t previous
    cdef uint64_t token
    cdef const uint8_t* begin = packed
    cdef Cursor cursor = Cursor(begin, begin + len(packed), False)
    if columns < 1 or rows < 1 or rows > len(packed) // columns:
        raise ValueError(f"{len(packed)} bytes cannot hold {columns} columns of {rows} rows")
    result = array("q", [INT64_MIN]) * (columns * rows)
    cdef int64_t[::1] out = result
    for column in range(columns):
        previous = 0
        for i in range(column * rows, (column + 1) * rows):
            token = get_varint(&cursor)
            if token:
                previous += unzigzag(token - 1)
                out[i] = previous
    if cursor.failed or cursor.at != cursor.end:
        raise ValueError(f"the packed values are not {columns} columns of {rows} rows")
    return result
