"""A journal entry's body: the bytes of `msgpack.packb`, which spends most of its time on the lists
of metrics that nearly all series share."""

import msgpack

from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free

from fastcol_server.core.storage.codec._buffer cimport Buffer, append_bytes, reserve


cdef inline int _put(Buffer* out, uint8_t tag, int64_t number, int size) except -1:
    cdef uint8_t* at = reserve(out, 1 + size)
    cdef int i
    at[0] = tag
    for i in range(size):
        at[size - i] = <uint8_t>(number >> 8 * i)
    out.size += 1 + size
    return 0


cdef inline int _put_bytes(Buffer* out, bytes data) except -1:
    return append_bytes(out, <const uint8_t*><const char*>data, len(data))


cdef int _put_integer(Buffer* out, int64_t number) except -1:
    if number >> 32:
        return _put_bytes(out, msgpack.packb(number))
    if number < 1 << 7:
        return _put(out, <uint8_t>number, 0, 0)
    if number < 1 << 8:
        return _put(out, 0xCC, number, 1)
    return _put(out, 0xCD, number, 2) if number < 1 << 16 else _put(out, 0xCE, number, 4)


def pack_series(series):
    cdef Buffer out = Buffer(NULL, 0, 0)
    cdef dict layouts = {}  # by identity, which holds while `series` does
    cdef tuple one
    cdef Py_ssize_t i, size
    try:
        _put_bytes(&out, msgpack.Packer().pack_array_header(len(series)))
        for item in series:
            one = <tuple>item if isinstance(item, tuple) else tuple(item)
            if len(one) != 9 or type(one[8]) is not bytes:
                _put_bytes(&out, msgpack.packb(one))
                continue
            _put(&out, 0x99, 0, 0)
            for i in range(6):
                _put_integer(&out, one[i])
            if one[6] is None:
                _put(&out, 0xC0, 0, 0)
            else:
                _put_bytes(&out, msgpack.packb(one[6]))
            key = <Py_ssize_t><void*>one[7]
            metrics = layouts.get(key)
            if metrics is None:
                metrics = layouts[key] = msgpack.packb(one[7])
            _put_bytes(&out, metrics)
            size = len(<bytes>one[8])
            i = (size >= 1 << 8) + (size >= 1 << 16)
            _put(&out, 0xC4 + i, size, 1 << i)
            _put_bytes(&out, one[8])
        return out.data[:out.size]
    finally:
        free(out.data)
