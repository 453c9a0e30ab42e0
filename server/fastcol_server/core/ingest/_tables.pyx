"""Checks records of samples and rollups, which are nearly all that a server gets."""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t
from libc.stdlib cimport free, realloc

from fastcol.wire._packed cimport is_bit_packed, pack_columns, unpack_columns
from fastcol_server.core.ingest._ranges cimport Ranges

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import ENTITY_KINDS
from fastcol.wire import records
from fastcol_server.core.ingest.columns import check_metrics, packed_lists
from fastcol_server.core.storage.interface import Series
from fastcol_server.core.util import fields

cdef int64_t EARLIEST = records.EARLIEST, FUTURE_S = limits.FUTURE_S
cdef int64_t INTERVAL_S = limits.INTERVAL_S, RECORD_SPAN_S = limits.RECORD_SPAN_S
cdef int64_t VALUES_IN_BATCH = limits.VALUES_IN_BATCH, LANES = records.ROLLUP_COLUMNS
cdef int64_t NAME_CHARS = limits.NAME_CHARS
cdef tuple KINDS = ENTITY_KINDS, WIDTHS = records.ROLLUP_WIDTHS


cdef inline bint _is_within(value, int64_t low, int64_t high) except -1:
    cdef int overflow = 0
    return (
        type(value) is int
        and low <= PyLong_AsLongLongAndOverflow(value, &overflow) <= high
        and not overflow
    )


cdef inline int64_t _integer(value, str what, int64_t low, int64_t high) except -1:
    return value if _is_within(value, low, high) else fields.check_integer(value, what, low, high)


cdef class _Checked:
    """A list of metrics that has passed."""

    cdef object kind, columns, ids
    cdef list names
    cdef tuple custom
    cdef Ranges ranges

    cdef bint is_for(self, kind, names) except -1:
        # By identity, which holds for metrics' ids and tells 1 from true and 1.0.
        if type(names) is not list or len(<list>names) != len(self.names) or kind != self.kind:
            return False
        cdef Py_ssize_t i
        for i in range(len(self.names)):
            if (<list>names)[i] is not self.names[i]:
                return False
        return True


cdef list recently_checked = []  # a fleet's agents send the same few lists over and over


cdef _Checked _checked(kind, names):
    cdef _Checked checked
    for checked in recently_checked:
        if checked.is_for(kind, names):
            return checked
    checked = _Checked.__new__(_Checked)
    checked.kind, checked.columns = kind, check_metrics(kind, names)
    checked.names, checked.ids = names, checked.columns.ids
    checked.custom, checked.ranges = checked.columns.custom, checked.columns.ranges
    recently_checked.insert(0, checked)
    del recently_checked[8:]
    return checked


cdef inline bint _is_plain_id(kind, entity) except -1:
    if type(entity) is not str or not 0 < len(<str>entity) <= NAME_CHARS or kind not in KINDS:
        return False
    cdef Py_UCS4 letter
    for letter in <str>entity:
        if not " " <= letter <= "~":
            return False
    return True


@cython.freelist(64)
@cython.no_gc
cdef class Table:
    cpdef series(self, entity, source, metrics):
        return tuple.__new__(Series, (
            entity, source, self.start, self.interval, self.width, self.rows, self.spans, metrics,
            self.values,
        ))


cdef class Tables:
    def __init__(self, int64_t now):
        self.passed, self.custom, self.now = [], [], now

    def __dealloc__(self):
        free(self.scratch)

    def take(self, record):
        if type(record) is not list or len(<list>record) < 8 or not _is_within(record[0], 1, 2):
            return False
        cdef list parts = record
        if parts[0] == 1:
            self.samples(parts)
        elif len(parts) > 8:
            self.rollups(parts)
        else:
            return False
        return True

    cdef int64_t moment(self, value) except -1:
        if _is_within(value, EARLIEST, self.now + FUTURE_S):
            return value
        return fields.check_time(value, self.now)

    cdef int samples(self, list record) except -1:
        cdef Table table = Table.__new__(Table)
        table.interval = _integer(record[4], "the interval", 1, INTERVAL_S)
        rows = record[5]
        if type(rows) is list:
            for span in <list>rows:
                _integer(span, "a row's seconds", 1, 2 * table.interval)
            table.spans, rows = rows, len(<list>rows)
        return self.add(table, record, rows, record[6], record[7])

    cdef int rollups(self, list record) except -1:
        cdef Table table = Table.__new__(Table)
        table.interval = _integer(record[4], "the interval", 1, INTERVAL_S)
        width = record[5]
        if type(width) is not int or width not in WIDTHS:
            raise BadInput(f"the width must be 30 or 3600, not {fields.shown(width)}")
        table.width = width
        if self.moment(record[3]) % table.width:
            raise BadInput(f"rollups must start at a multiple of their width, not at {record[3]}")
        return self.add(table, record, record[6], record[7], record[8])

    cdef int add(self, Table table, list record, rows, names, values) except -1:
        cdef int64_t last = table.width or table.interval, length, lanes = LANES if table.width else 1
        table.kind, table.entity = record[1], record[2]
        if not _is_plain_id(table.kind, table.entity):
            fields.check_entity(table.kind, table.entity)
        table.rows = _integer(rows, "the number of rows", 1, VALUES_IN_BATCH)
        length = table.rows * last
        if table.spans is not None:
            length, last = sum(table.spans), table.spans[table.rows - 1]
        table.start = self.moment(record[3])
        table.end = table.start + length
        self.moment(table.end - last)
        cdef _Checked checked = _checked(table.kind, names)
        cdef Py_ssize_t metrics = len(checked.names)
        table.columns, table.ids = checked.columns, checked.ids
        self.custom.extend(checked.custom)
        # A long sample is kept once in each ten minutes that it reaches, and counts as often.
        self.values += metrics * (table.rows * lanes + (0 if table.width else length // 600))
        if self.values > VALUES_IN_BATCH:
            raise BadInput(f"the batch is over the limit of {VALUES_IN_BATCH} values")
        if length > RECORD_SPAN_S:
            raise BadInput(f"it spans {length} s, and the limit is {RECORD_SPAN_S} s")
        if type(values) is not bytes:
            values = packed_lists(values, checked.columns, lanes, table.rows)
        elif checked.custom:
            raise BadInput(f"'{checked.custom[0]}' is a custom metric, which cannot be packed")
        table.values = self.cleaned(checked.ranges, values, metrics * lanes, table.rows, table.width)
        self.passed.append(table)
        return 0

    cdef bytes cleaned(
        self, Ranges ranges, bytes packed, Py_ssize_t count, Py_ssize_t rows, int64_t width
    ):
        """Bit-packed, with impossible values missing. Mostly these are the sender's own bytes."""
        cdef Py_ssize_t rejected
        cdef void* larger
        if not width and is_bit_packed(packed) and ranges.surely_hold(packed, rows):
            return packed
        if count * rows > self.room:
            larger = realloc(self.scratch, count * rows * sizeof(int64_t))
            if larger == NULL:
                raise MemoryError
            self.scratch, self.room = <int64_t*>larger, count * rows
        try:
            unpack_columns(packed, count, rows, self.scratch)
        except ValueError as error:
            raise BadInput(str(error)) from None
        if width:
            rejected = ranges.clean_rollups(self.scratch, rows, width)
        else:
            rejected = ranges.clean_samples(self.scratch, rows)
        self.rejected += rejected
        return pack_columns(self.scratch, count, rows)
