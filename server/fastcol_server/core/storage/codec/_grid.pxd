from libc.stdint cimport int64_t

from fastcol._rollup cimport Rollup

cdef enum:
    CELLS_MAX = 24

cdef enum Origin:
    ABSENT = 0
    SENT = 1  # arrived as a rollup
    DERIVED = 2  # made from the next finer tier
    FROZEN = 3  # derived, but the finer data has gone, so it can never be made again

ctypedef struct Cell:
    Rollup rollup
    int64_t rank
    int64_t origin

ctypedef struct Row:
    int metric
    Cell cells[CELLS_MAX]


cdef class Grid:
    cdef readonly int64_t start
    cdef readonly int64_t width
    cdef Py_ssize_t cells
    cdef Row* rows
    cdef Py_ssize_t count
    cdef Cell* find(self, int metric) noexcept
    cdef Cell* ensure(self, int metric) except NULL
