# One column of the bit-packed form, which docs/protocol.md describes.

from libc.stdint cimport int64_t, uint8_t, uint64_t, INT64_MAX, INT64_MIN
from libc.string cimport memcpy

from fastcol.wire._varint cimport Cursor, get_varint, put_varint, unzigzag, zigzag

cdef extern from "<endian.h>":
    uint64_t le64toh(uint64_t) noexcept nogil
    uint64_t htole64(uint64_t) noexcept nogil

cdef extern from *:
    int __builtin_clzll(unsigned long long) noexcept nogil

cdef enum:
    MARK_BYTES = 2  # 80 00 starts the form: no varint is written so
    COLUMN_HEAD_BYTES_MAX = 32  # with room to write the last codes as a whole word
    VARIED = 1
    STEPPED = 2
    HOLES = 4

ctypedef struct BitColumn:
    int64_t base
    uint64_t step
    int width
    bint holes  # the code 0 is a missing value, and the others are one higher
    const uint8_t* codes
    const uint8_t* end  # of the buffer, which may lie past the column's


cdef inline int bit_length(uint64_t value) noexcept nogil:
    return 64 - __builtin_clzll(value) if value else 0


cdef inline uint64_t common_divisor(uint64_t a, uint64_t b) noexcept nogil:
    while a:
        a, b = b % a, a
    return b


cdef inline uint8_t* put_codes(
    uint8_t* at, const int64_t* values, Py_ssize_t rows, const BitColumn* column
) noexcept nogil:
    """Writes up to eight bytes past the end that it returns."""
    cdef uint64_t held = 0, code, word, step = column.step
    cdef int64_t base = column.base
    cdef int used = 0, width = column.width, holes = column.holes
    cdef Py_ssize_t i
    for i in range(rows):
        code = values[i] - base
        if step > 1:
            code //= step
        if holes:
            code = 0 if values[i] == INT64_MIN else code + 1
        held |= code << used
        used += width
        if used >= 64:
            word = htole64(held)
            memcpy(at, &word, 8)
            at += 8
            used -= 64
            held = code >> (width - used) if used else 0
    word = htole64(held)
    memcpy(at, &word, 8)
    return at + (used + 7) // 8


cdef inline uint8_t* put_bit_column(
    uint8_t* at, const int64_t* values, Py_ssize_t rows
) noexcept nogil:
    """Needs room for COLUMN_HEAD_BYTES_MAX and eight bytes a row."""
    cdef BitColumn column = BitColumn(INT64_MAX, 0, 0, False, NULL, NULL)
    cdef int64_t high = INT64_MIN
    cdef Py_ssize_t i
    for i in range(rows):
        if values[i] == INT64_MIN:
            column.holes = True
        else:
            column.base, high = min(column.base, values[i]), max(high, values[i])
    if high == INT64_MIN:
        return put_varint(at, 0)
    if column.base == high and not column.holes and zigzag(high) >> 62 == 0:
        return put_varint(at, 2 * zigzag(high) + 2)
    for i in range(rows):
        if values[i] != INT64_MIN:
            column.step = common_divisor(column.step, values[i] - column.base)
            if column.step == 1:
                break
    if bit_length(column.step >> 1) * rows <= 8:  # it would not pay for its byte
        column.step = 1
    column.width = bit_length(<uint64_t>(high - column.base) // column.step + column.holes)
    at = put_varint(
        at, column.width << 3 | HOLES * column.holes | STEPPED * (column.step > 1) | VARIED
    )
    at = put_varint(at, zigzag(column.base))
    if column.step > 1:
        at = put_varint(at, column.step)
    return put_codes(at, values, rows, &column)


cdef inline void open_bit_column(Cursor* cursor, Py_ssize_t rows, BitColumn* column) noexcept nogil:
    """Moves the cursor past the column. One that is malformed fails it, and reads as missing."""
    cdef uint64_t head = get_varint(cursor), size
    column[0] = BitColumn(INT64_MIN, 1, 0, False, cursor.at, cursor.end)
    if not head & VARIED:
        if head:
            column.base = unzigzag(head // 2 - 1)
        return
    cdef int64_t base = unzigzag(get_varint(cursor))
    cdef uint64_t step = get_varint(cursor) if head & STEPPED else 1
    size = ((head >> 3) * rows + 7) // 8
    if head >> 3 > 64 or size > <uint64_t>(cursor.end - cursor.at):
        cursor.failed = True
        return
    column[0] = BitColumn(base, step, head >> 3, head & HOLES != 0, cursor.at, cursor.end)
    cursor.at += size


cdef inline const uint8_t* past_bit_column(const uint8_t* at, Py_ssize_t rows) noexcept nogil:
    """For a column that is known to be sound."""
    cdef int head = at[0], varints = 1
    if head & VARIED:
        varints += 2 if head & STEPPED else 1
        head = head & 0x7F | at[1] << 7 if head & 0x80 else head
    while varints:
        varints -= at[0] < 0x80
        at += 1
    return at + ((head >> 3) * rows + 7) // 8 if head & VARIED else at


cdef inline uint64_t code_at(const BitColumn* column, Py_ssize_t row) noexcept nogil:
    cdef uint64_t bit = row * column.width, word = 0
    cdef const uint8_t* at = column.codes + (bit >> 3)
    cdef int shift = bit & 7, i
    if column.end - at >= 8:
        memcpy(&word, at, 8)
        word = le64toh(word) >> shift
        if shift + column.width > 64:
            word |= <uint64_t>at[8] << (64 - shift)
    else:
        for i in range(column.end - at):
            word |= <uint64_t>at[i] << 8 * i
        word >>= shift
    return word if column.width == 64 else word & ((1ULL << column.width) - 1)


cdef inline void read_bit_column(BitColumn column, Py_ssize_t rows, int64_t* values) noexcept nogil:
    cdef uint64_t code
    cdef Py_ssize_t i
    if column.holes:
        for i in range(rows):
            code = code_at(&column, i)
            values[i] = <int64_t>(column.base + (code - 1) * column.step) if code else INT64_MIN
    elif column.width:
        for i in range(rows):
            values[i] = column.base + code_at(&column, i) * column.step
    else:
        for i in range(rows):
            values[i] = column.base


cdef inline void get_bit_column(Cursor* cursor, Py_ssize_t rows, int64_t* values) noexcept nogil:
    cdef BitColumn column
    open_bit_column(cursor, rows, &column)
    read_bit_column(column, rows, values)
