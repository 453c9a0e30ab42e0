from libc.stdint cimport int64_t

cdef extern from *:
    """
    #define fastcol_load(at) __atomic_load_n(at, __ATOMIC_ACQUIRE)
    #define fastcol_store(at, value) __atomic_store_n(at, value, __ATOMIC_RELEASE)
    """
    int64_t load "fastcol_load" (const int64_t* at) noexcept nogil
    void store "fastcol_store" (int64_t* at, int64_t value) noexcept nogil


cdef class Ring:
    cdef readonly Py_ssize_t width, capacity
    cdef int64_t* slots
    # Each count has one writer: the consumer for `taken`, the producer for the others.
    cdef int64_t written, taken, refused

    cdef bint push_row(self, const int64_t* row) noexcept nogil
