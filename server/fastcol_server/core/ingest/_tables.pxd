from libc.stdint cimport int64_t

from fastcol_server.core.ingest._ranges cimport Ranges


cdef class Table:
    cdef readonly object kind, entity, columns
    cdef readonly int64_t start, end
    cdef int64_t interval, width, rows
    cdef object ids, spans
    cdef bytes values
    cpdef series(self, entity, source, metrics)


cdef class Tables:
    cdef readonly list passed
    cdef readonly list custom
    cdef readonly Py_ssize_t rejected
    cdef Py_ssize_t values
    cdef int64_t now
    cdef int64_t* scratch
    cdef Py_ssize_t room
    cdef int64_t moment(self, value) except -1
    cdef int samples(self, list record) except -1
    cdef int rollups(self, list record) except -1
    cdef int add(self, Table table, list record, rows, names, values) except -1
    cdef bytes cleaned(
        self, Ranges ranges, bytes packed, Py_ssize_t count, Py_ssize_t rows, int64_t width
    )
