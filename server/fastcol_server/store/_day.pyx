"""One entity's day through all tiers. Sealing and queries merge unsealed data by this same
code, which is why sealing cannot change an answer."""

from libc.stdint cimport int64_t

from fastcol_server.store._grid cimport Grid
from fastcol_server.store._layout cimport BLOCK, BLOCKS_IN_HOUR, DAY, HOUR, WINDOW, Wanted
from fastcol_server.store._merge cimport (
    derive_hour, derive_windows, freeze_hour, freeze_windows, take_hours
)
from fastcol_server.store._pending cimport unpack_pending
from fastcol_server.store._samples cimport SampleTable


cdef class Day:
    def __init__(self, chunks, int64_t entity, int64_t start, Wanted wanted=None):
        self.chunks, self.entity, self.start, self.wanted = chunks, entity, start, wanted
        self.grids, self.tables = {}, {}
        self.hours = self.load(HOUR, start)

    cdef object load(self, int64_t tier, int64_t start):
        chunk = self.chunks.get(tier, start, self.entity)
        while True:
            try:
                if tier == 1:
                    return SampleTable(start, chunk, self.wanted)
                return Grid(start, tier, chunk, self.wanted)
            except ValueError as error:
                self.chunks.report_damage(tier, start, self.entity, str(error))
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

    def merge(self, pending, on_freeze=None):
        cdef int64_t length, start, hour
        cdef Grid windows, sent
        cdef SampleTable table
        hours = {(start - self.start) // HOUR for length, start, _ in pending if length == BLOCK}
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
