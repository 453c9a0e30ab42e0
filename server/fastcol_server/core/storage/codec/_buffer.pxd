from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport realloc
from libc.string cimport memcpy

from fastcol.wire._varint cimport put_varint

ctypedef struct Buffer:
    uint8_t* data
    Py_ssize_t size
    Py_ssize_t capacity


cdef inline void* grow(void* memory, Py_ssize_t size) except NULL:
    memory = realloc(memory, max(size, 1))
    if memory == NULL:
        raise MemoryError
    return memory


cdef inline uint8_t* reserve(Buffer* buffer, Py_ssize_t room) except NULL:
    """Where the next `room` bytes go. The caller then moves `size` on."""
    cdef Py_ssize_t capacity
    if buffer.size + room >= buffer.capacity:
        capacity = buffer.size + room + buffer.size // 2 + 16
        buffer.data = <uint8_t*>grow(buffer.data, capacity)
        buffer.capacity = capacity
    return buffer.data + buffer.size


cdef inline int append_varint(Buffer* buffer, uint64_t value) except -1:
    cdef uint8_t* end = put_varint(reserve(buffer, 10), value)
    buffer.size = end - buffer.data
    return 0


cdef inline int append_bytes(Buffer* buffer, const uint8_t* data, Py_ssize_t size) except -1:
    if size:
        memcpy(reserve(buffer, size), data, size)
        buffer.size += size
    return 0
