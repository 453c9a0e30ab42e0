from libc.stdint cimport int64_t, uint64_t

from fastcol_server.core.storage.codec._entropy cimport Forecast

cdef enum:
    MOVE_WORDS = 10
    SCALE_MAX = 40
    SHIFT_MAX = 48

# Where a column's first rows rise and fall.
ctypedef struct Moves:
    uint64_t rises[MOVE_WORDS]
    uint64_t falls[MOVE_WORDS]
    int count

cdef bint keeps_rising(const int64_t* values, Py_ssize_t count) noexcept nogil
cdef void note_moves(Moves* moves, const int64_t* values, Py_ssize_t count) noexcept nogil
cdef double likeness(const Moves* column, const Moves* guide) noexcept nogil
cdef Forecast choose_forecast(
    const int64_t* values, Py_ssize_t count, const int64_t* guide
) noexcept nogil
