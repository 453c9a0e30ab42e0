"""Adds days to a query's buckets, from the coarsest tier down. A rollup that lies within one
span and one bucket is taken whole; one that is cut is read from the next tier, or prorated."""

import numpy as np

from libc.stdint cimport int64_t, INT64_MIN

from fastcol._rollup cimport COUNTER, FLOAT, GAUGE, MASK, Rollup, Sample, is_empty, key_float, roll
from fastcol_server.core.storage.codec._aggregate cimport Aggregate
from fastcol_server.core.storage.codec._day cimport Day, ChunkSource
from fastcol_server.core.storage.codec._grid cimport ABSENT, DERIVED, Cell, Grid
from fastcol_server.core.storage.codec._layout cimport (
    BLOCK, BLOCKS_IN_HOUR, DAY, HOUR, WINDOW, WINDOWS_IN_BLOCK, Wanted, alarm_bits_of,
    increase_max_of, kind_of
)
from fastcol_server.core.storage.codec._samples cimport Column

from fastcol_server.core.storage.interface import AGGREGATE

cdef packed struct Span:
    int64_t entity
    int64_t start
    int64_t end
    int64_t group


cdef inline void _combine(Aggregate* into, const Aggregate* part, int kind) noexcept nogil:
    into.prorated = max(into.prorated, part.prorated)
    if part.last_time > into.last_time:
        into.last, into.last_time = part.last, part.last_time
    if part.seconds == 0:
        return
    if into.seconds == 0:
        into.low, into.high = part.low, part.high
    elif kind == MASK:
        into.low = <int64_t>into.low & <int64_t>part.low
        into.high = <int64_t>into.high | <int64_t>part.high
    else:
        into.low, into.high = min(into.low, part.low), max(into.high, part.high)
    into.seconds += part.seconds
    into.total += part.total


cdef inline double _number(int64_t value, int kind) noexcept nogil:
    return key_float(value) if kind == FLOAT else <double>value


cdef class Scan:
    cdef readonly object result
    cdef readonly bint cut_an_hour
    cdef Aggregate[:, :, ::1] out
    cdef const int64_t[::1] edges
    cdef const Span[::1] spans
    cdef list metrics
    # The span and metric in hand:
    cdef Day day
    cdef int64_t start, end
    cdef int metric, kind
    cdef Aggregate* buckets
    cdef Py_ssize_t bucket

    def __init__(self, spans, metrics, edges, Py_ssize_t groups):
        if len(edges) < 2 or (np.diff(edges) <= 0).any():
            raise ValueError("bucket edges must rise")
        if len(spans) and not 0 <= spans["group"].min() <= spans["group"].max() < groups:
            raise ValueError("a span's group is out of range")
        if len(spans) and not 0 <= spans["entity"].min() <= spans["entity"].max() < 2**32:
            raise ValueError("a span's entity is out of range")
        self.spans, self.metrics, self.edges = spans, list(metrics), edges
        self.out = self.result = np.zeros((groups, len(metrics), len(edges) - 1), AGGREGATE)

    def take(self, spans):
        self.spans = spans

    def add_day(self, ChunkSource source, int64_t midnight, Wanted wanted, dict unsealed, whole_hours):
        cdef Py_ssize_t i
        cdef int64_t entity = -1
        for i in range(self.spans.shape[0]):
            self.start = max(self.spans[i].start, self.edges[0], midnight)
            self.end = min(self.spans[i].end, self.edges[self.edges.shape[0] - 1], midnight + DAY)
            if self.start >= self.end:
                continue
            if self.spans[i].entity != entity:
                entity = self.spans[i].entity
                self.day = Day(source, entity, midnight, wanted)
                pending = unsealed.get((midnight, entity)) if unsealed else None
                if pending and not self.day.merge(pending, None, whole_hours):
                    return False
            self.add_span(self.spans[i].group)
        return True

    cdef int add_span(self, int64_t group) except -1:
        cdef Py_ssize_t place
        cdef int64_t hour, first = (self.start - self.day.start) // HOUR
        for place in range(len(self.metrics)):
            self.metric = self.metrics[place]
            self.kind = kind_of(self.metric)
            self.buckets = &self.out[group, place, 0]
            self.add_grid(self.day.hours, self.day.open_hours)
            if self.day.open_hours:
                for hour in range(first, (self.end - self.day.start + HOUR - 1) // HOUR):
                    if self.day.open_hours >> hour & 1:
                        self.add_blocks(self.day.start + hour * HOUR)
        return 0

    cdef inline void seek(self, int64_t time) noexcept:
        """Move to the bucket of a time that is within the edges."""
        cdef Py_ssize_t low = 0, high = self.edges.shape[0] - 1, middle
        if self.edges[self.bucket] <= time:
            if time >= self.edges[self.bucket + 1]:
                self.bucket += 1
            if time < self.edges[self.bucket + 1]:
                return
        while high - low > 1:
            middle = (low + high) // 2
            if self.edges[middle] <= time:
                low = middle
            else:
                high = middle
        self.bucket = low

    cdef inline void add_rollup(self, const Rollup* rollup, int64_t time, int64_t width) noexcept:
        """Share a rollup among the buckets that its part within the span reaches."""
        cdef int64_t at = max(time, self.start), end = min(time + width, self.end), until
        cdef Aggregate part
        part.low, part.high = _number(rollup.low, self.kind), _number(rollup.high, self.kind)
        part.last = rollup.last
        while at < end:
            self.seek(at)
            until = min(end, self.edges[self.bucket + 1])
            part.seconds, part.total = rollup.seconds, _number(rollup.total, self.kind)
            part.last_time = 0 if rollup.last == INT64_MIN else until
            part.prorated = 0
            if until - at < width:
                part.seconds = part.seconds * (until - at) / width
                part.total = part.total * (until - at) / width
                part.prorated = width
                self.cut_an_hour |= width == HOUR
            _combine(&self.buckets[self.bucket], &part, self.kind)
            at = until

    cdef int add_grid(self, Grid grid, int64_t skipped) except -1:
        cdef const Cell* cells = grid.find(self.metric)
        cdef int64_t time, width = grid.width
        cdef bint is_sound
        cdef Py_ssize_t i
        if cells == NULL:
            return 0
        for i in range(
            max(0, self.start - grid.start) // width,
            min(grid.cells, (self.end - grid.start + width - 1) // width),
        ):
            if cells[i].origin == ABSENT or skipped >> i & 1:
                continue
            time = grid.start + i * width
            self.seek(max(time, self.start))
            # Version 0.1.0 stored increases of any size. The finer tier has what was sound.
            is_sound = self.kind != COUNTER or cells[i].rollup.high <= increase_max_of(self.metric)
            if cells[i].origin == DERIVED and (
                time < self.start
                or time + width > min(self.end, self.edges[self.bucket + 1])
                or not is_sound
            ):
                if self.add_windows(time) if width == HOUR else self.add_samples(time, cells[i].rank):
                    continue
            if is_sound:
                self.add_rollup(&cells[i].rollup, time, width)
        return 0

    cdef bint add_blocks(self, int64_t hour) except -1:
        """Whether the span has any windows in the hour."""
        cdef int64_t block = max(hour, self.start - self.start % BLOCK)
        cdef bint found = False
        while block < min(self.end, hour + HOUR):
            if self.has_windows(block):
                self.add_grid(self.day.windows(block), 0)
                found = True
            block += BLOCK
        return found

    cdef bint add_windows(self, int64_t hour) except -1:
        """False if the hour's windows have gone."""
        cdef bint found = self.add_blocks(hour)
        cdef Py_ssize_t i
        for i in range(BLOCKS_IN_HOUR):
            found = found or self.has_windows(hour + i * BLOCK)
        return found

    cdef bint has_windows(self, int64_t block) except -1:
        cdef const Cell* cells = self.day.windows(block).find(self.metric)
        cdef Py_ssize_t i
        for i in range(WINDOWS_IN_BLOCK if cells != NULL else 0):
            if cells[i].origin != ABSENT:
                return True
        return False

    cdef bint add_samples(self, int64_t window, int rank) except -1:
        """False if the window's samples have gone."""
        cdef const Column* column = self.day.samples(window - window % BLOCK).find(self.metric, rank)
        if column == NULL:
            return False
        cdef const Sample* samples = column.samples
        cdef Py_ssize_t first = 0, end = column.count, middle, i
        cdef Rollup seconds[WINDOW]
        cdef bint found = False
        while end - first > 1:
            middle = (first + end) // 2
            if samples[middle].time <= window:
                first = middle
            else:
                end = middle
        if self.kind == GAUGE:
            return self.add_gauge(samples + first, column.count - first, window)
        roll(
            samples + first, min(column.count - first, WINDOW + 2), self.kind,
            alarm_bits_of(self.metric), increase_max_of(self.metric), window, 1, WINDOW, seconds,
        )
        for i in range(WINDOW):
            if not is_empty(&seconds[i]):
                self.add_rollup(&seconds[i], window + i, 1)
                found = True
        return found

    cdef bint add_plain_seconds(
        self, const Sample* samples, Py_ssize_t count, int64_t window
    ) noexcept:
        """The usual drill-down: a sample and a bucket for each second. False if it is not that."""
        cdef Aggregate part = Aggregate(1, 0, 0, 0, 0, 0, 0)
        cdef Py_ssize_t i
        if count < WINDOW or window < self.start or window + WINDOW > self.end:
            return False
        if samples[0].time != window or samples[WINDOW - 1].time != window + WINDOW - 1:
            return False
        self.seek(window)
        if self.bucket + WINDOW >= self.edges.shape[0]:
            return False
        if self.edges[self.bucket] != window or self.edges[self.bucket + WINDOW] != window + WINDOW:
            return False
        cdef Aggregate* buckets = self.buckets + self.bucket
        for i in range(WINDOW):
            part.total = part.low = part.high = samples[i].value
            _combine(&buckets[i], &part, GAUGE)
        self.bucket += WINDOW - 1
        return True

    cdef bint add_gauge(self, const Sample* samples, Py_ssize_t count, int64_t window) noexcept:
        """As rolling up by the second would, without the detour."""
        cdef int64_t at, end, until
        cdef Aggregate part = Aggregate(0, 0, 0, 0, 0, 0, 0)
        cdef bint found = False
        cdef Py_ssize_t i
        if self.add_plain_seconds(samples, count, window):
            return True
        for i in range(count):
            at, end = samples[i].time, samples[i].time + samples[i].span
            if at >= window + WINDOW:
                break
            if i + 1 < count:
                end = min(end, samples[i + 1].time)
            found |= end > window
            at, end = max(at, window, self.start), min(end, window + WINDOW, self.end)
            part.low = part.high = samples[i].value
            while at < end:
                self.seek(at)
                until = min(end, self.edges[self.bucket + 1])
                part.seconds = until - at
                part.total = part.low * part.seconds
                _combine(&self.buckets[self.bucket], &part, GAUGE)
                at = until
        return found


def combine(Aggregate[::1] into, const int64_t[::1] places, const Aggregate[:] parts, int metric):
    cdef Py_ssize_t i
    cdef int kind = kind_of(metric)
    if places.shape[0] != parts.shape[0]:
        raise ValueError("each part needs a place")
    for i in range(places.shape[0]):
        if 0 <= places[i] < into.shape[0]:
            _combine(&into[places[i]], &parts[i], kind)


def add_totals(
    Aggregate[:] into, const Span[::1] spans, const Aggregate[::1] totals, int64_t start,
    int64_t end, int metric,
):
    cdef const Span* span
    cdef Py_ssize_t i
    cdef int kind = kind_of(metric)
    for i in range(spans.shape[0]):
        span = &spans[i]
        if not (0 <= span.entity < totals.shape[0] and 0 <= span.group < into.shape[0]):
            raise ValueError("a span's entity or group is out of range")
        if span.start <= start and end <= span.end:
            _combine(&into[span.group], &totals[span.entity], kind)
