"""A lock-free ring of int64 rows, for one producer thread and one consumer thread."""

from array import array

from cpython cimport array as carray
from libc.stdint cimport int64_t, INT64_MIN
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

cdef carray.array INT64S = array("q")


cdef class Ring:
    def __init__(self, Py_ssize_t width, Py_ssize_t capacity):
        if width < 1 or capacity < 1 or self.slots != NULL:
            raise ValueError("a ring is made once, with a positive width and capacity")
        self.slots = <int64_t*>calloc(capacity, width * sizeof(int64_t))
        if self.slots == NULL:
            raise MemoryError
        self.width, self.capacity = width, capacity

    def __dealloc__(self):
        free(self.slots)

    cdef bint push_row(self, const int64_t* row) noexcept nogil:
        # A full ring drops the new row: the old ones may be under the consumer's eyes.
        if self.written - load(&self.taken) == self.capacity:
            store(&self.refused, self.refused + 1)
            return False
        memcpy(self.slots + self.written % self.capacity * self.width, row, self.width * 8)
        store(&self.written, self.written + 1)
        return True

    def push(self, const int64_t[::1] rows):
        cdef Py_ssize_t i, kept = 0
        if self.width == 0 or rows.shape[0] % self.width:
            raise ValueError(f"{rows.shape[0]} values do not make whole rows of {self.width}")
        with nogil:
            for i in range(rows.shape[0] // self.width):
                kept += self.push_row(&rows[i * self.width])
        return kept

    def drain(self):
        cdef int64_t i, count = load(&self.written) - self.taken
        cdef carray.array rows = carray.clone(INT64S, count * self.width, False)
        for i in range(count):
            memcpy(
                rows.data.as_longlongs + i * self.width,
                self.slots + (self.taken + i) % self.capacity * self.width,
                self.width * 8,
            )
        store(&self.taken, self.taken + count)
        return rows

    @property
    def dropped(self):
        return load(&self.refused)


def to_columns(
    carray.array rows not None, Py_ssize_t width, int64_t start, int64_t interval, Py_ssize_t count
):
    cdef Py_ssize_t size = len(rows), column, row, at, present = 0
    cdef int64_t offset, value
    cdef unsigned long long which = 0
    cdef bint found
    if rows.ob_descr.typecode != b"q" or not 1 < width <= 65 or size % width:
        raise ValueError("columns need whole int64 rows of a time and 1 to 64 values")
    if interval < 1 or not 0 < count < 2**31:
        raise ValueError("columns need a positive interval and count")
    cdef carray.array columns = carray.clone(INT64S, (width - 1) * count, False)
    cdef long long* source = rows.data.as_longlongs
    cdef long long* out = columns.data.as_longlongs
    for column in range(1, width):
        found = False
        for at in range(count):
            out[at] = INT64_MIN
        for row in range(size // width):
            offset, value = source[row * width] - start, source[row * width + column]
            if value != INT64_MIN and offset >= 0 and offset // interval < count:
                out[offset // interval] = value
                found = True
        if found:
            which |= 1ULL << (column - 1)
            present += 1
            out += count
    carray.resize(columns, present * count)
    return which, columns
