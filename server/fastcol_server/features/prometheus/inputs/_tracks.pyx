"""Lines up single samples into records. Senders state no interval, so each series' is learnt."""

cimport cython
from libc.math cimport fabs, isfinite, isnan, llrint
from libc.stdint cimport int64_t, INT64_MIN
from libc.stdlib cimport free, llabs, realloc

from fastcol.wire._packed cimport pack_columns

from fastcol import limits
from fastcol.metrics import BY_NAME, RECOVERIES_WITHOUT_RESET, ZERO_IS_MISSING, Kind, highest_reading
from fastcol.wire.records import EARLIEST, Samples
from fastcol_server.core.ingest.counters import Dips, Refresh, Spread

cdef enum:
    ROWS_IN_PIECE = 1024
    # The longest first gap that is taken for an interval. A sample whose interval is not known yet
    # is sent with this one but lasts a second, so that its later copy wins.
    UNKNOWN_S = 300

cdef int64_t INTERVAL_S = limits.INTERVAL_S, EARLIEST_MS = 1000 * EARLIEST
cdef Py_ssize_t METRICS_IN_RECORD = limits.METRICS_IN_RECORD
cdef double BLANK = float("nan"), MEMORY_MIB = BY_NAME["mem_total"].high // 2
cdef object _new = tuple.__new__


cdef class Device:
    def __init__(self, kind, entity, info):
        self.kind, self.entity, self.info, self.ids = kind, entity, info, []


cdef class Column:
    def __init__(self, Device device not None, name, metric):
        self.device, self.name = device, name
        if metric is not None:
            self.id, self.scale = metric.id, metric.scale
            self.low, self.high, self.highest = metric.low, metric.high, highest_reading(metric)
            self.lacks_zero = metric.name in ZERO_IS_MISSING
            self.is_counter, self.always_rises = metric.kind == Kind.COUNTER, metric.name == "energy"
            device.ids = sorted({*device.ids, metric.id})


cdef class Claim:
    def __init__(self, info):
        self.info = info


@cython.no_gc
cdef class Track:
    def __init__(
        self, info, Column column=None, factor=1, rank=0, origin="", has_blanks=False,
        has_role=False, tells_changes=False, Claim claim=None, is_recovery=False,
    ):
        self.info, self.column, self.rank, self.origin = info, column, rank, origin
        self.has_blanks, self.has_role, self.claim = has_blanks, has_role, claim
        self.is_recovery = is_recovery
        self.factor = factor * column.scale if column is not None and column.id else 1
        self.is_fresh, self.tells_changes, self.last_told = True, tells_changes, BLANK

    def tell_memory(self, double to_mib, Track size=None, bint is_reserved=False):
        self.to_mib, self.size, self.is_reserved = to_mib, size, is_reserved

    cdef bint learn(self, int64_t gap_ms) noexcept:
        """Whether the interval has changed. It takes two like gaps to change a known one."""
        cdef int64_t gap = (gap_ms + 500) // 1000
        if self.interval and _is_near(gap_ms, self.interval):
            self.is_learnt, self.candidate = True, 0
        elif gap <= INTERVAL_S:
            if self.candidate and _is_near(gap_ms, self.candidate) or (
                not self.is_learnt and gap <= UNKNOWN_S
            ):
                self.is_learnt, self.interval, self.candidate = True, gap, 0
                return True
            self.candidate = gap
        return False

    cdef double stored(self, double value) noexcept:
        if self.has_blanks and _is_blank(value):
            return BLANK
        if self.is_recovery and 0 <= value < 256:
            return value not in RECOVERIES_WITHOUT_RESET
        value *= self.factor
        if self.column is None or not self.column.id:
            return value
        if value == 0 and self.column.lacks_zero:
            return BLANK
        return self.column.high if self.column.high < value < self.column.highest + 0.5 else value

    cdef bint is_possible(self, double value) noexcept:
        if self.column is None or not self.column.id:
            return isfinite(value)
        return self.column.low - 0.5 < value < self.column.high + 0.5


cdef inline bint _is_near(int64_t gap_ms, int64_t interval) noexcept:
    return llabs(gap_ms - 1000 * interval) <= max(500, 100 * interval)


cdef inline bint _is_blank(double value) noexcept:
    return value >= 2147483632.0 and (
        value <= 2147483635.0
        or 140737488355328.0 <= value <= 140737488355331.0
        or 9.22e18 <= value < 9.23e18
    )


@cython.freelist(256)
@cython.no_gc
cdef class _Piece:
    """Rows of one series with no gap between them."""


cdef class SampleBuffer:
    def __init__(self, int64_t now, int64_t interval=0):
        self.stated, self.latest_ms = interval, 1000 * (now + limits.FUTURE_S)
        self.pieces, self.refused, self.untimely, self.crowded = [], {}, {}, {}

    def __dealloc__(self):
        free(self.rows)

    def add(self, Track track not None, ms, double value):
        self.take(track, ms if 0 <= ms < 2**62 else 0, value)

    def add_pairs(self, Track track not None, list pairs not None, int64_t start, int64_t end):
        cdef int64_t ms
        cdef double seconds
        for time, text in pairs:
            seconds = time
            ms = llrint(1000 * seconds)
            if 1000 * start <= ms < 1000 * end:
                self.take(track, ms, float(text))

    cdef int take(self, Track track, int64_t ms, double value) except -1:
        track.is_fresh = True
        if isnan(value):  # a staleness marker, or no reading
            self.finish_spread(track)
            track.last_ms = 0
            return 0
        self.samples += 1
        if track.column is None and not track.has_role:
            self.refused[track] = self.refused.get(track, 0) + 1
            return 0
        if not EARLIEST_MS <= ms <= self.latest_ms:
            self.untimely[track] = self.untimely.get(track, 0) + 1
            return 0
        if track.column is not None and track.column.is_counter:
            return self.take_counter(track, ms, value)
        return self.line_up(track, ms, value)

    cdef int take_counter(self, Track track, int64_t ms, double value) except -1:
        cdef double last = track.last_read, gap = (ms - track.read_ms) / 1000.0
        if gap <= 0 or not track.is_possible(track.stored(value)):
            self.finish_spread(track)
            return self.line_up(track, ms, value)
        track.last_read, track.read_ms = value, ms
        if value < last and track.dips is None:
            track.dips = Dips(last)
        if track.dips is not None and track.dips.is_rebound(ms / 1000.0, value):
            self.finish_spread(track)
            return self.line_up(track, ms, BLANK)
        if track.spread is None:
            if not (value == last > 0 and track.column.always_rises):
                return self.line_up(track, ms, value)
            track.spread = Spread(Refresh(ms / 1000.0), True)
        for at, corrected in track.spread.add(ms / 1000.0, value, gap, ms):
            self.line_up(track, at, corrected)
        return 0

    cdef int finish_spread(self, Track track) except -1:
        if track.spread is not None:
            for at, corrected in track.spread.finish():
                self.line_up(track, at, corrected)
        return 0

    cdef int line_up(self, Track track, int64_t ms, double value) except -1:
        cdef int64_t second = ms // 1000, before = track.last_ms // 1000, gap_ms = ms - track.last_ms
        cdef bint follows = track.last_ms and gap_ms > 0, changed = False
        if follows and second == before:  # a second's first sample stands for it
            track.last_ms = ms
            return 0
        if self.stated:
            track.interval = self.stated
        elif follows:
            changed = track.learn(max(gap_ms, 1000))
        elif not track.interval and track.column is not None:
            track.interval = track.column.device.interval
        cdef _Piece piece = self.piece
        cdef bint in_hand = piece is not None and piece.track is track and piece.latest == before
        if not follows or gap_ms > 1500 * track.interval:
            self.begin(track, second)
        elif in_hand and not changed:
            self.rows[self.count - 1].span = second - before
            if piece.count == ROWS_IN_PIECE:
                piece.end = second
                self.begin(track, second)
        elif changed or second - before > track.last_span:
            # The sample before is sent again, to last until this one. A counter needs that.
            if in_hand:
                self.count -= 1
                piece.count -= 1
                piece.end = piece.latest
            self.begin(track, before)
            self.piece.repeated = not in_hand
            if in_hand or track.is_possible(track.last_value):
                self.put(before, second - before, track.last_value)
            else:
                self.put(before, second - before, BLANK)  # it has been counted once
        else:
            self.begin(track, second)
        track.last_ms, track.last_span = ms, track.interval or 1
        track.last_value = track.stored(value)
        self.impossible += not (isnan(track.last_value) or track.is_possible(track.last_value))
        return self.put(second, track.last_span, track.last_value)

    cdef int begin(self, Track track, int64_t start) except -1:
        cdef _Piece piece = _Piece.__new__(_Piece)
        piece.track, piece.first, piece.start = track, self.count, start
        piece.interval = track.interval or UNKNOWN_S
        self.piece = piece
        self.pieces.append(piece)
        return 0

    cdef int put(self, int64_t start, int64_t span, double value) except -1:
        cdef void* larger
        if self.count == self.room:
            larger = realloc(self.rows, (2 * self.room + 1024) * sizeof(Row))
            if larger == NULL:
                raise MemoryError
            self.rows, self.room = <Row*>larger, 2 * self.room + 1024
        self.rows[self.count] = Row(span, value)
        self.count += 1
        self.piece.count += 1
        self.piece.latest, self.piece.end = start, start + span
        return 0

    def finish(self):
        cdef list devices = [], held = [], told = []
        cdef _Piece piece
        cdef Claim claim
        cdef Track track
        cdef Column column
        cdef Device device
        cdef list frees = []
        for piece in self.pieces:
            if piece.track.to_mib and piece.count:
                self.note_memory(piece)
                if piece.track.size is not None:
                    frees.append(piece)
        for piece in frees:
            self.add_size(piece)
        for piece in self.pieces:
            track, column = piece.track, piece.track.column
            if column is not None and column.id and piece.count and (
                track.rank <= column.rank or piece.latest > column.until
            ):
                if track.rank < column.rank:
                    column.until = 0
                column.rank = track.rank
                column.until = max(column.until, piece.end + 2 * piece.interval)
        try:
            for piece in self.pieces:
                track, column = piece.track, piece.track.column
                if not piece.count:
                    continue
                claim = track.claim
                if claim is not None and not claim.start <= piece.start <= piece.end <= claim.end:
                    claim.start, claim.end = piece.start, piece.end
                    held.append((claim.info, piece.start, piece.end))
                if track.has_role and self.has_news(piece):
                    told.append((track.info, self.readings(piece)))
                if column is not None and self.wins(piece, column):
                    device = column.device
                    if device.pieces is None:
                        devices.append(device)
                        device.pieces = []
                        device.start, device.latest, device.end = piece.start, 0, 0
                    device.pieces.append(piece)
                    device.start = min(device.start, piece.start)
                    device.latest = max(device.latest, piece.latest)
                    device.end = max(device.end, piece.end)
                    device.interval = track.interval or device.interval
            records = [self.records(device) for device in devices]
        finally:
            for device in devices:
                device.pieces = None
        return records, held, told

    cdef void note_memory(self, _Piece piece) noexcept:
        """Used and free may come in different requests, and add up only if they are of one time."""
        cdef Device device = piece.track.column.device
        cdef int part = piece.track.size is not None
        cdef double mib = self.rows[piece.first + piece.count - 1].value * piece.track.to_mib
        if not 0 <= mib <= MEMORY_MIB:
            return
        if piece.track.is_reserved:
            device.reserved = mib
        elif piece.latest >= device.memory_times[part]:
            device.memory[part], device.memory_times[part] = mib, piece.latest
            if device.memory_times[1 - part] == piece.latest:
                device.size = device.memory[0] + device.memory[1]

    cdef int add_size(self, _Piece beside) except -1:
        cdef double size = beside.track.column.device.size
        cdef Py_ssize_t i
        if size:
            size += beside.track.column.device.reserved
            self.begin(beside.track.size, beside.start)
            self.piece.interval = beside.interval
            for i in range(beside.first, beside.first + beside.count):
                self.put(
                    self.piece.end or beside.start,
                    self.rows[i].span,
                    BLANK if isnan(self.rows[i].value) else size,
                )
        return 0

    cdef bint wins(self, _Piece piece, Column column) except -1:
        cdef Track track = piece.track
        if column.id:  # a spelling that is not preferred repeats what the other says
            return track.rank <= column.rank or piece.start < column.until - 86_400
        if track.origin != column.origin:
            if piece.start < column.until:
                self.crowded[track] = self.crowded.get(track, 0) + piece.count - piece.repeated
                return False
            column.origin = track.origin
        column.until = max(column.until, piece.end + (track.interval or 60))
        return True

    cdef bint has_news(self, _Piece piece) noexcept:
        cdef Track track = piece.track
        cdef bint news = not track.tells_changes or piece.start > track.told_until + 1
        cdef Py_ssize_t i
        for i in range(piece.first, piece.first + piece.count):
            news |= self.rows[i].value != track.last_told
            track.last_told = self.rows[i].value
        track.told_until = piece.end
        return news

    cdef list readings(self, _Piece piece):
        cdef list found = []
        cdef int64_t time = piece.start
        cdef Row row
        for row in self.rows[piece.first : piece.first + piece.count]:
            if 0 <= row.value < 2.0**53:
                found.append((time, time + row.span, <int64_t>row.value))
            time += row.span
        return found

    cdef bint are_alike(self, _Piece a, _Piece b) noexcept:
        cdef Py_ssize_t i
        if a.start != b.start or a.count != b.count or a.interval != b.interval:
            return False
        for i in range(a.count):
            if self.rows[a.first + i].span != self.rows[b.first + i].span:
                return False
        return True

    cdef object shape(self, _Piece piece):
        cdef Py_ssize_t i
        for i in range(piece.first, piece.first + piece.count):
            if self.rows[i].span != piece.interval:
                return tuple([
                    self.rows[i].span for i in range(piece.first, piece.first + piece.count)
                ])
        return piece.count

    cdef tuple records(self, Device device):
        cdef _Piece piece, first = device.pieces[0]
        cdef list known = [], custom = []
        cdef dict groups
        cdef Py_ssize_t weight = 0
        for piece in device.pieces:
            if not self.are_alike(piece, first):
                break
        else:
            return device, known, custom, self.write(device, device.pieces, known, custom)
        groups = {}
        for piece in device.pieces:
            groups.setdefault((piece.start, piece.interval, self.shape(piece)), []).append(piece)
        for pieces in groups.values():
            weight += self.write(device, pieces, known, custom)
        return device, known, custom, weight

    cdef Py_ssize_t write(self, Device device, list pieces, list known, list custom) except -1:
        """Adds the records for pieces that are alike, and gives their weight."""
        cdef _Piece piece, first = pieces[0]
        cdef Py_ssize_t others = 0, at = 0
        cdef list names, values
        start, interval, rows = first.start, first.interval, self.shape(first)
        for piece in pieces:
            others += not piece.track.column.id
        if others < len(pieces):
            packed = self.packed(device.ids, pieces)
            fields = device.kind, device.entity, start, interval, rows, device.ids, packed
            known.append(_new(Samples, fields))
        if others:
            columns = self.listed(pieces)
            names, values = list(columns), list(columns.values())
            while at < len(names):
                fields = (
                    device.kind, device.entity, start, interval, rows,
                    names[at : at + METRICS_IN_RECORD], values[at : at + METRICS_IN_RECORD],
                )
                custom.append(_new(Samples, fields))
                at += METRICS_IN_RECORD
        return 128 + (len(device.ids) + others) * first.count * (1 + first.interval // 300)

    cdef bytes packed(self, list ids, list pieces):
        cdef _Piece piece = pieces[0]
        cdef Py_ssize_t rows = piece.count, columns = len(ids), i, place
        cdef int64_t* table = <int64_t*>realloc(NULL, columns * rows * sizeof(int64_t))
        cdef Column column
        cdef double value
        if table == NULL:
            raise MemoryError
        try:
            for i in range(columns * rows):
                table[i] = INT64_MIN
            for piece in pieces:
                column = piece.track.column
                if not column.id:
                    continue
                if column.among != columns:
                    column.among, column.place = columns, ids.index(column.id)
                place = column.place * rows
                for i in range(rows):
                    value = self.rows[piece.first + i].value
                    if not isnan(value):
                        # Ingest rejects and counts what is out of range. Each pod on a shared GPU
                        # repeats its series, and the larger value stays, as in the store.
                        value = value if fabs(value) < 2.0**60 else 2.0**60
                        table[place + i] = max(table[place + i], llrint(value))
            return pack_columns(table, columns, rows)
        finally:
            free(table)

    cdef dict listed(self, list pieces):
        cdef dict columns = {}
        cdef _Piece piece
        cdef Py_ssize_t i
        cdef list values
        cdef double value
        for piece in pieces:
            if piece.track.column.id:
                continue
            values = columns.setdefault(piece.track.column.name, [None] * piece.count)
            for i in range(piece.count):
                value = self.rows[piece.first + i].value
                if not isnan(value) and (values[i] is None or value > <double>values[i]):
                    values[i] = value
        return columns
