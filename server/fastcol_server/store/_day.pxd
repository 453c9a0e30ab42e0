from libc.stdint cimport int64_t

from fastcol_server.store._grid cimport Grid
from fastcol_server.store._layout cimport Wanted
from fastcol_server.store._samples cimport SampleTable


cdef class Day:
    cdef readonly int64_t entity
    cdef readonly int64_t start
    cdef readonly Grid hours
    cdef object chunks
    cdef Wanted wanted
    cdef dict grids
    cdef dict tables
    cdef object load(self, int64_t tier, int64_t start)
    cpdef Grid windows(self, int64_t block)
    cpdef SampleTable samples(self, int64_t block)
    cdef list blocks_of(self, int64_t hour)
