"""The passes over an answer's cells that cost numpy and orjson most."""

import numpy as np

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport NAN, fabs, isnan, signbit
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from fastcol_server.core.storage.codec._aggregate cimport Aggregate

cdef enum:
    NUMBER_CHARS = 20  # a sign, fifteen digits, a point, a tenth and a comma


def means(const Aggregate[:, :] cells, double scale):
    result = np.empty((cells.shape[0], cells.shape[1]))
    cdef double[:, ::1] out = result
    cdef const Aggregate* cell
    cdef Py_ssize_t group, bucket
    for group in range(cells.shape[0]):
        for bucket in range(cells.shape[1]):
            cell = &cells[group, bucket]
            out[group, bucket] = cell.total / (cell.seconds * scale) if cell.seconds > 0 else NAN
    return result


def plain_json(const double[::1] values):
    cdef char* text = <char*>PyMem_Malloc(values.shape[0] * NUMBER_CHARS + 2)
    if text == NULL:
        raise MemoryError
    # Digits come out last first, so the text is written from its end.
    cdef char* end = text + values.shape[0] * NUMBER_CHARS + 2
    cdef char* at = end
    cdef char* before
    cdef uint64_t recent = 0  # the eight bytes that end with the last number's comma
    cdef Py_ssize_t i, size = NUMBER_CHARS
    try:
        for i in range(values.shape[0] - 1, -1, -1):
            if size <= 8 and memcmp(&values[i], &values[i + 1], 8) == 0:
                memcpy(at - 8, &recent, 8)
                at -= size
                continue
            before, (at - 1)[0] = at, b","
            at = _put_before(at - 1, values[i])
            if at == NULL:
                return None
            size = before - at
            memcpy(&recent, before - 8, 8)
        at -= 1 if values.shape[0] else 2
        at[0], (end - 1)[0] = b"[", b"]"
        return at[:end - at]
    finally:
        PyMem_Free(text)


cdef inline char* _put_before(char* at, double value) noexcept nogil:
    if isnan(value):
        return <char*>memcpy(at - 4, b"null", 4)
    if not fabs(value) < 1e13:
        return NULL
    cdef uint64_t hundredths = <int64_t>(fabs(value) * 100 + 0.5)
    if <int64_t>hundredths / 100.0 != fabs(value):
        return NULL
    cdef uint64_t whole = hundredths // 100
    cdef unsigned part = hundredths % 100
    (at - 1)[0] = 48 + part % 10
    at -= 2 + (part % 10 != 0)
    at[0], at[1] = b".", 48 + part // 10
    while True:
        at -= 1
        at[0], whole = 48 + whole % 10, whole // 10
        if whole == 0:
            break
    if signbit(value):
        at -= 1
        at[0] = b"-"
    return at
