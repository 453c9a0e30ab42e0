from libc.stdint cimport int64_t

from fastcol.wire._varint cimport Cursor
from fastcol_server.core.storage.codec._buffer cimport Buffer

cdef enum:
    COLUMN_ROWS_MAX = 16384  # a block's 600 seconds and the readings just past its ends

cdef enum Effort:
    FAST  # integers that queries read by the million
    SMALL  # integers that fill the disk
    FLOATS

# A guide is a column with the same times, `distance` columns back, that helps to foresee this one.
cdef int put_column(
    Buffer* out, int64_t* values, Py_ssize_t count, Effort effort, const int64_t* guide=*,
    int distance=*,
) except -1
cdef int get_column(Cursor* cursor, Py_ssize_t count, int64_t* values, const int64_t* guide=*) except -1
cdef int skip_column(Cursor* cursor) except -1
