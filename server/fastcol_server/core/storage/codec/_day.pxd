from libc.stdint cimport int64_t

from fastcol_server.core.storage.codec._grid cimport Grid
from fastcol_server.core.storage.codec._layout cimport Wanted
from fastcol_server.core.storage.codec._samples cimport SampleTable


cdef class ChunkSource:
    cdef Py_ssize_t days
    cdef object chunks
    cdef dict filled
    cdef bytes get(self, int64_t tier, int64_t start, entity)


cdef class Day:
    cdef readonly object entity
    cdef readonly int64_t start
    cdef readonly Grid hours
    cdef int64_t open_hours  # a bit for each hour whose cells are behind its windows
    cdef ChunkSource source
    cdef Wanted wanted
    cdef dict grids
    cdef dict tables
    cdef object load(self, int64_t tier, int64_t start)
    cpdef Grid windows(self, int64_t block)
    cpdef SampleTable samples(self, int64_t block)
    cdef list blocks_of(self, int64_t hour)
    cdef bint follows_windows(self, int64_t hour) except -1
    cpdef bint merge(self, list pending, on_freeze=*, int64_t whole_hours=*) except -1
