from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef inline uint64_t zigzag(int64_t value) noexcept nogil:
    return (<uint64_t>value << 1) ^ <uint64_t>(value >> 63)


cdef inline int64_t unzigzag(uint64_t value) noexcept nogil:
    return <int64_t>(value >> 1) ^ -<int64_t>(value & 1)


cdef inline uint8_t* put_varint(uint8_t* at, uint64_t value) noexcept nogil:
    """Needs room for ten bytes."""
    while value >= 0x80:
        at[0] = <uint8_t>value | 0x80
        value >>= 7
        at += 1
    at[0] = <uint8_t>value
    return at + 1


ctypedef struct Cursor:
    const uint8_t* at
    const uint8_t* end
    bint failed  # stays set, so that a caller may check once after many reads


cdef inline uint64_t get_varint(Cursor* cursor) noexcept nogil:
    cdef uint64_t value = 0
    cdef int shift = 0
    cdef uint8_t byte
    while cursor.at < cursor.end and shift < 64:
        byte = cursor.at[0]
        cursor.at += 1
        value |= <uint64_t>(byte & 0x7F) << shift
        if byte < 0x80:
            return value
        shift += 7
    cursor.failed = True
    return 0
