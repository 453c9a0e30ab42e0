from libc.stdint cimport int64_t

from fastcol._rollup cimport Sample

ctypedef struct Column:
    int metric
    int rank
    Py_ssize_t count
    Py_ssize_t capacity
    Sample* samples


cdef class SampleTable:
    cdef readonly int64_t start
    cdef Column* columns
    cdef Py_ssize_t count
    cdef Py_ssize_t hint  # records name their columns in the same order each time
    cdef Column* find(self, int metric, int rank) noexcept
    cdef Column* extend(self, int metric, int rank, Py_ssize_t room) except NULL
    cdef void put_in_order(self) noexcept
