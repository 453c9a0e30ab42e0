from libc.stdint cimport int64_t, INT64_MAX, INT64_MIN
from libc.string cimport memcpy

cdef enum:
    GAUGE = 0
    COUNTER = 1
    MASK = 2
    FLOAT = 3

ctypedef struct Sample:
    int64_t time
    int64_t span
    int64_t value

ctypedef struct Rollup:
    int64_t seconds
    int64_t low
    int64_t high
    int64_t total
    int64_t last  # a counter's last reading, else INT64_MIN


# Floats travel through integer columns in a form that sorts as they do.
cdef inline int64_t float_key(double value) noexcept nogil:
    cdef int64_t bits
    memcpy(&bits, &value, 8)
    return bits ^ INT64_MAX if bits < 0 else bits


cdef inline double key_float(int64_t key) noexcept nogil:
    cdef double value
    if key < 0:
        key ^= INT64_MAX
    memcpy(&value, &key, 8)
    return value


cdef inline void clear(Rollup* rollup) noexcept nogil:
    rollup.seconds = rollup.low = rollup.high = rollup.total = 0
    rollup.last = INT64_MIN


cdef inline bint is_empty(const Rollup* rollup) noexcept nogil:
    return rollup.seconds == 0 and rollup.last == INT64_MIN


cdef inline void merge(Rollup* into, const Rollup* later, int kind) noexcept nogil:
    if later.last != INT64_MIN:
        into.last = later.last
    if later.seconds == 0:
        return
    if into.seconds == 0:
        into.low, into.high, into.total = later.low, later.high, later.total
    elif kind == MASK:
        into.low &= later.low
        into.high |= later.high
        into.total += later.total
    else:
        into.low = min(into.low, later.low)
        into.high = max(into.high, later.high)
        if kind == FLOAT:
            into.total = float_key(key_float(into.total) + key_float(later.total))
        else:
            into.total += later.total
    into.seconds += later.seconds


cdef void roll(
    const Sample* samples, Py_ssize_t count, int kind, int64_t alarm_bits, int64_t increase_max,
    int64_t start, int64_t width, Py_ssize_t windows, Rollup* out,
) noexcept nogil
