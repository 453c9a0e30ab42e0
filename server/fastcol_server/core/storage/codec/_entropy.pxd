from libc.stdint cimport int64_t, uint8_t

cdef enum:
    ENTROPY_BYTES_MAX = 16  # a value takes at most two symbols of 12 bits, and 72 plain bits
    RECENT = 8
    PULL_BITS = 6

# How a column's next value is foreseen. docs/storage.md has the formula.
ctypedef struct Forecast:
    int shift  # the residuals' low bits that are noise
    bint recalls
    int64_t pull  # toward the column's own average
    const int64_t* guide  # another column with the same times, or NULL
    int scale
    int64_t with_step
    int64_t with_level


cdef inline int64_t follow(int64_t average, int64_t value) noexcept nogil:
    """Averages are in 256ths."""
    return average + ((256 * value - average) >> 3)


cdef uint8_t* entropy_encode(
    const int64_t* values, Py_ssize_t count, const Forecast* forecast, uint8_t* out
) noexcept nogil
cdef void entropy_decode(
    const uint8_t* at, const uint8_t* end, const Forecast* forecast, Py_ssize_t count, int64_t* values
) noexcept nogil
