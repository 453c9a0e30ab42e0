from fastcol_server.store._grid cimport Grid
from fastcol_server.store._samples cimport SampleTable

cdef int unpack_pending(bytes pending, SampleTable table, Grid sent) except -1
