"""Packs a record of custom metrics, as every exporter's batch has them."""

from libc.math cimport isfinite
from libc.stdint cimport int64_t, INT64_MIN
from libc.stdlib cimport free, malloc

from fastcol._rollup cimport float_key
from fastcol.wire._packed cimport pack_columns


def packed_floats(list columns not None, Py_ssize_t rows):
    cdef Py_ssize_t place = 0
    cdef double number
    for column in columns:
        if type(column) is not list or len(<list>column) != rows:
            return None
    cdef int64_t* table = <int64_t*>malloc(len(columns) * rows * sizeof(int64_t))
    if table == NULL:
        raise MemoryError
    try:
        for column in columns:
            for value in <list>column:
                if value is None:
                    table[place] = INT64_MIN
                elif type(value) is float and isfinite(number := value):
                    table[place] = float_key(number)
                else:
                    return None
                place += 1
        return pack_columns(table, len(columns), rows)
    finally:
        free(table)
