from libc.stdint cimport int64_t


cdef class Ranges:
    cdef int kind[256]
    cdef int64_t low[256]
    cdef int64_t high[256]
    cdef int64_t increase_max[256]
    cdef Py_ssize_t count
    cdef bint surely_hold(self, bytes packed, Py_ssize_t rows) noexcept
    cdef Py_ssize_t clean_samples(self, int64_t* values, Py_ssize_t rows) noexcept
    cdef Py_ssize_t clean_rollups(self, int64_t* values, Py_ssize_t rows, int64_t width) noexcept
