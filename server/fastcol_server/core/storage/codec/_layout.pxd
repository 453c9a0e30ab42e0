from libc.stdint cimport int64_t

cdef enum:
    WINDOW = 30
    BLOCK = 600
    HOUR = 3600
    DAY = 86400
    WINDOWS_IN_BLOCK = 20
    BLOCKS_IN_HOUR = 6
    HOURS_IN_DAY = 24


cdef inline int rank_of(int interval, int source) noexcept nogil:
    """The lowest rank wins a window: the finest source, then agent, scrape, push, file."""
    return interval * 4 + source


cdef int kind_of(int metric) noexcept
cdef int64_t alarm_bits_of(int metric) noexcept
cdef int64_t increase_max_of(int metric) noexcept


cdef class Wanted:
    cdef dict places
    cdef int table[1024]
    cdef dict picks
    cdef bytes pick(self, tuple metrics)
    cdef int place(self, int metric) except -2
