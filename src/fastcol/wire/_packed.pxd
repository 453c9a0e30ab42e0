from libc.stdint cimport int64_t

cdef bint is_bit_packed(bytes packed) noexcept
cdef bytes pack_columns(const int64_t* values, Py_ssize_t columns, Py_ssize_t rows)
cdef int unpack_columns(bytes packed, Py_ssize_t columns, Py_ssize_t rows, int64_t* out) except -1
