from libc.stdint cimport int32_t, int64_t, uint8_t

from fastcol_server.core.storage.codec._buffer cimport Buffer
from fastcol_server.core.storage.codec._grid cimport Grid
from fastcol_server.core.storage.codec._layout cimport Wanted
from fastcol_server.core.storage.codec._samples cimport SampleTable

from fastcol.wire._varint cimport Cursor

cdef enum:
    UNEVEN = 1
    ROLLUPS = 2

ctypedef struct Piece:
    int key
    int64_t start
    int64_t length
    Py_ssize_t rows
    const uint8_t* columns  # the spans first, if it is uneven
    Py_ssize_t size

cdef struct Page:  # its pieces follow it
    Page* next
    int32_t size
    int32_t capacity
    int32_t start
    int32_t end


cdef inline int64_t reach_of(int key) noexcept:
    """How far outside its own time a piece matters: a sample may end or follow its neighbour."""
    return 0 if key & ROLLUPS else 2 * (key >> 4)


cdef class Pending:
    cdef Page* first
    cdef Page* last
    cdef list layouts
    cdef Py_ssize_t size
    cdef Py_ssize_t layout_of(self, tuple metrics) except -1
    cdef Page* page_for(self, Py_ssize_t size) except NULL
    cdef int append(self, tuple metrics, const Piece* piece) except -1
    cdef bytes export(self, Buffer* out, Wanted wanted, int64_t start, int64_t end)
    cdef int export_piece(
        self, Buffer* out, Cursor piece, Wanted wanted, list picks, int64_t start, int64_t end
    ) except -1


cdef int unpack_pending(bytes pending, SampleTable table, Grid sent) except -1
