"""The packed forms of a record's values. Both are read; the bit-packed one is written."""

from array import array

from libc.stdint cimport int64_t, uint8_t, uint64_t, INT64_MIN
from libc.stdlib cimport free, malloc

from fastcol.wire._bits cimport COLUMN_HEAD_BYTES_MAX, MARK_BYTES, get_bit_column, put_bit_column
from fastcol.wire._varint cimport Cursor, get_varint, unzigzag

from fastcol.limits import VALUES_IN_BATCH


cdef bint is_bit_packed(bytes packed) noexcept:
    cdef const uint8_t* begin = packed
    return len(packed) >= MARK_BYTES and begin[0] == 0x80 and begin[1] == 0


cdef bytes pack_columns(const int64_t* values, Py_ssize_t columns, Py_ssize_t rows):
    cdef uint8_t* begin = <uint8_t*>malloc(MARK_BYTES + columns * (COLUMN_HEAD_BYTES_MAX + 8 * rows))
    if begin == NULL:
        raise MemoryError
    cdef uint8_t* at = begin + MARK_BYTES
    cdef Py_ssize_t column
    begin[0], begin[1] = 0x80, 0
    for column in range(columns):
        at = put_bit_column(at, values + column * rows, rows)
    try:
        return begin[:at - begin]
    finally:
        free(begin)


cdef inline void _get_varint_column(Cursor* cursor, Py_ssize_t rows, int64_t* out) noexcept:
    cdef int64_t previous = 0
    cdef uint64_t token
    cdef Py_ssize_t i
    for i in range(rows):
        token = get_varint(cursor)
        if token:
            previous += unzigzag(token - 1)
        out[i] = previous if token else INT64_MIN


cdef int unpack_columns(bytes packed, Py_ssize_t columns, Py_ssize_t rows, int64_t* out) except -1:
    cdef const uint8_t* begin = packed
    cdef bint bits = is_bit_packed(packed)
    cdef Cursor cursor = Cursor(begin + MARK_BYTES * bits, begin + len(packed), False)
    cdef Py_ssize_t column
    for column in range(columns):
        if bits:
            get_bit_column(&cursor, rows, out + column * rows)
        else:
            _get_varint_column(&cursor, rows, out + column * rows)
    if cursor.failed or cursor.at != cursor.end:
        raise ValueError(f"the packed values are not {columns} columns of {rows} rows")
    return 0


def pack(const int64_t[::1] values, Py_ssize_t rows):
    if rows < 1 or values.shape[0] % rows:
        raise ValueError(f"{values.shape[0]} values do not make whole columns of {rows} rows")
    return pack_columns(&values[0], values.shape[0] // rows, rows)


def unpack(bytes packed not None, Py_ssize_t columns, Py_ssize_t rows):
    if columns < 1 or rows < 1 or rows > VALUES_IN_BATCH // columns:
        raise ValueError(f"a record cannot hold {columns} columns of {rows} rows")
    result = array("q", [0]) * (columns * rows)
    cdef int64_t[::1] out = result
    unpack_columns(packed, columns, rows, &out[0])
    return result
