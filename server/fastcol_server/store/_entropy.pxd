from libc.stdint cimport int64_t, uint8_t

cdef enum:
    # A value takes at most 13 modelled bits of 11 bits each, and 62 plain ones.
    ENTROPY_BYTES_MAX = 32

cdef uint8_t* entropy_encode(const int64_t* values, Py_ssize_t count, uint8_t* out) noexcept nogil
cdef void entropy_decode(
    const uint8_t* at, const uint8_t* end, Py_ssize_t count, int64_t* values
) noexcept nogil
