from fastcol_server.core.storage.codec._grid cimport Cell, Grid
from fastcol_server.core.storage.codec._samples cimport SampleTable

cdef void offer(Cell* held, const Cell* sent) noexcept
cdef bint freeze_windows(Grid windows, SampleTable table) except -1
cdef int derive_windows(Grid windows, SampleTable table, Grid sent) except -1
cdef bint freeze_hour(Grid hours, Py_ssize_t hour, list blocks) except -1
cdef int derive_hour(Grid hours, Py_ssize_t hour, list blocks) except -1
cdef int take_hours(Grid hours, Grid sent) except -1
