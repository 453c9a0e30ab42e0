"""Gathers a commit's series, and spares the catalog a visit for each record."""

cimport cython
from libc.stdint cimport int64_t, INT64_MAX, INT64_MIN

from fastcol_server.core.ingest._tables cimport Table, Tables


@cython.no_gc
cdef class _Known:
    cdef object id
    cdef int64_t first, last  # the catalog has this time already, or will at the commit's end
    cdef int64_t new_start, new_end


cdef class WriteBatch:
    cdef readonly list series
    cdef readonly Py_ssize_t values
    cdef object entities
    cdef dict known
    cdef list grown

    def __init__(self, entities):
        self.entities, self.known = entities, {}
        self.begin()

    def begin(self):
        self.series, self.values, self.grown = [], 0, []

    def unknown_entities(self, Tables tables not None):
        cdef Table table
        keys = [(table.kind, table.entity) for table in tables.passed]
        return [key for key in keys if key not in self.known]

    def take(self, Tables tables not None, host, source, bint is_live, dict custom_ids):
        cdef list others = []
        cdef Table table
        self.values += tables.values
        if not is_live:
            return tables.passed
        for table in tables.passed:
            if type(table.entity) is str:
                if tables.custom and table.columns.custom:
                    table.ids = [custom_ids.get(one.name, one.id) for one in table.columns.metrics]
                self.add(table, host, source)
            else:
                others.append(table)
        return others

    cdef int add(self, Table table, host, source) except -1:
        key = table.kind, table.entity
        cdef _Known known = self.known.get(key)
        if known is None:
            known = _Known.__new__(_Known)
            known.id = self.entities.id_of(table.kind, table.entity, host)
            known.first = known.new_start = INT64_MAX
            known.last = known.new_end = INT64_MIN
            self.known[key] = known
        if table.start < known.first or table.end > known.last:
            if known.new_end == INT64_MIN:
                self.grown.append(known)
            known.new_start = min(known.new_start, table.start)
            known.new_end = max(known.new_end, table.end)
        self.series.append(table.series(known.id, source, table.ids))
        return 0

    def finish(self, now):
        cdef _Known known
        for known in self.grown:
            known.first, known.last = self.entities.cover(
                known.id, known.new_start, known.new_end, now
            )
            known.new_start, known.new_end = INT64_MAX, INT64_MIN

    def forget(self):
        self.known.clear()
