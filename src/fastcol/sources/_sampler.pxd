from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from fastcol._ringbuf cimport Ring

cdef enum:
    SLOTS = 96  # values are indexed by metric id
    WINDOW_S = 30


cdef class Channel(Ring):
    cdef readonly tuple metrics
    cdef readonly int interval
    cdef int ids[SLOTS]


cdef class Sampler:
    cdef int64_t values[SLOTS]
    cdef int64_t last_tick
    cdef bint clock_was_set  # since the last tick
    cdef int64_t clock_offset_ns
    # Other threads read or write these three, atomically.
    cdef int64_t stopping, busy_since_ns, rejections

    cdef bint tick(self, int64_t now) noexcept nogil
    cdef bint step(self, int64_t now) noexcept nogil
    cdef int64_t wall_ns(self) noexcept nogil
    cdef void reject(self) noexcept nogil
    cdef void put(self, int metric, double reading, double factor) noexcept nogil
    cdef void emit(self, Channel channel, int64_t time) noexcept nogil


cdef inline int64_t monotonic_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <int64_t>now.tv_sec * 1_000_000_000 + now.tv_nsec


cdef inline bint is_blank(double reading) noexcept nogil:
    """The numbers that NVML and DCGM give in place of a value."""
    return (
        2147483632.0 <= reading <= 2147483635.0
        or reading == 4294967295.0
        or 140737488355328.0 <= reading <= 140737488355331.0
        or reading >= 9.2e18
    )
