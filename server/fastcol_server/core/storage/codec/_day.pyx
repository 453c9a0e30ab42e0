"""One entity's day through all tiers. Sealing and queries merge unsealed data by this same
code, which is why sealing cannot change an answer."""

from libc.stdint cimport int64_t

from fastcol_server.core.storage.codec._grid cimport ABSENT, DERIVED, Grid
from fastcol_server.core.storage.codec._layout cimport (
    BLOCK, BLOCKS_IN_HOUR, DAY, HOUR, HOURS_IN_DAY, WINDOW, Wanted
)
from fastcol_server.core.storage.codec._merge cimport (
    derive_hour, derive_windows, freeze_hour, freeze_windows, take_hours
)
from fastcol_server.core.storage.codec._pending cimport unpack_pending
from fastcol_server.core.storage.codec._samples cimport SampleTable

from fastcol_server.core.util import deadline


cdef class ChunkSource:
    def __init__(self, chunks):
        self.chunks, self.filled = chunks, {}

    cdef bytes get(self, int64_t tier, int64_t start, entity):
        place = start * HOUR + tier % HOUR
        filled = self.filled.get(place)
        if filled is None:
            filled = self.filled[place] = self.chunks.has_any(tier, start)
        return self.chunks.get(tier, start, entity) if filled else None


cdef class Day:
    def __init__(self, ChunkSource source not None, entity, int64_t start, Wanted wanted=None):
        self.source, self.entity, self.start, self.wanted = source, entity, start, wanted
        self.grids, self.tables = {}, {}
        source.days += 1
        if source.days % 64 == 1:
            deadline.check()
        self.hours = self.load(HOUR, start)

    cdef object load(self, int64_t tier, int64_t start):
        chunk = self.source.get(tier, start, self.entity)
        while True:
            try:
                if tier == 1:
                    return SampleTable(start, chunk, self.wanted)
                return Grid(start, tier, chunk, self.wanted)
            except ValueError as error:
                self.source.chunks.report_damage(tier, start, self.entity, str(error))
                chunk = None

    cpdef Grid windows(self, int64_t block):
        grid = self.grids.get(block)
        if grid is None:
            grid = self.grids[block] = self.load(WINDOW, block)
        return grid

    cpdef SampleTable samples(self, int64_t block):
        table = self.tables.get(block)
        if table is None:
            table = self.tables[block] = self.load(1, block)
        return table

    cdef list blocks_of(self, int64_t hour):
        return [self.windows(self.start + hour * HOUR + i * BLOCK) for i in range(BLOCKS_IN_HOUR)]

    cdef bint follows_windows(self, int64_t hour) except -1:
        """Whether the hour's stored cells, if any, are merely the sum of its stored windows."""
        cdef bint derived = False
        cdef Py_ssize_t i
        for i in range(self.hours.count):
            if self.hours.rows[i].cells[hour].origin == DERIVED:
                derived = True
            elif self.hours.rows[i].cells[hour].origin != ABSENT:
                return False
        for i in range(BLOCKS_IN_HOUR if derived else 0):
            if self.source.chunks.has(WINDOW, self.start + hour * HOUR + i * BLOCK, self.entity):
                return True
        return not derived

    cpdef bint merge(self, list pending, on_freeze=None, int64_t whole_hours=-1) except -1:
        cdef int64_t length, start, hour, touched = 0
        cdef bint has_hours = False
        cdef Grid windows, sent
        cdef SampleTable table
        for length, start, _ in pending:
            if length == BLOCK:
                touched |= 1 << (start - self.start) // HOUR
            else:
                has_hours = True
        hours = []
        for hour in range(HOURS_IN_DAY):
            if (touched & whole_hours) >> hour & 1:
                hours.append(hour)
            elif touched >> hour & 1:
                if has_hours or not self.follows_windows(hour):
                    return False
                self.open_hours |= 1 << hour
        for hour in hours:
            if freeze_hour(self.hours, hour, self.blocks_of(hour)) and on_freeze:
                on_freeze(self.hours)
        for length, start, data in pending:
            if length == BLOCK:
                windows, table, sent = self.windows(start), self.samples(start), Grid(start, WINDOW)
                if freeze_windows(windows, table) and on_freeze:
                    on_freeze(windows)
                unpack_pending(data, table, sent)
                derive_windows(windows, table, sent)
        for hour in hours:
            derive_hour(self.hours, hour, self.blocks_of(hour))
        for length, start, data in pending:
            if length == DAY:
                sent = Grid(start, HOUR)
                unpack_pending(data, None, sent)
                take_hours(self.hours, sent)
        return True
