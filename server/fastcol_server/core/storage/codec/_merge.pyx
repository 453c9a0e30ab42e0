"""The rules that decide which data counts, whatever the order in which it came."""

from libc.stdint cimport int64_t

from fastcol._rollup cimport GAUGE, Rollup, Sample, clear, is_empty, merge, roll
from fastcol_server.core.storage.codec._grid cimport ABSENT, DERIVED, FROZEN, SENT, Cell, Grid
from fastcol_server.core.storage.codec._layout cimport (
    BLOCK, HOUR, WINDOW, WINDOWS_IN_BLOCK, alarm_bits_of, increase_max_of, kind_of
)
from fastcol_server.core.storage.codec._samples cimport Column, SampleTable


cdef bint _beats(const Cell* a, const Cell* b) noexcept:
    """Of two rollups: the better source, then more coverage, then any fixed order."""
    if a.rank != b.rank:
        return a.rank < b.rank
    if a.rollup.seconds != b.rollup.seconds:
        return a.rollup.seconds > b.rollup.seconds
    if a.rollup.total != b.rollup.total:
        return a.rollup.total > b.rollup.total
    if a.rollup.high != b.rollup.high:
        return a.rollup.high > b.rollup.high
    if a.rollup.low != b.rollup.low:
        return a.rollup.low > b.rollup.low
    return a.rollup.last > b.rollup.last


cdef void offer(Cell* held, const Cell* sent) noexcept:
    if held.origin == ABSENT or (held.origin == SENT and _beats(sent, held)):
        held[0] = sent[0]


cdef inline void _settle(Cell* held, const Cell* other, int64_t width) noexcept:
    """Put `other` in the place of `held`, if it should be there."""
    cdef const Cell* derived = held
    cdef const Cell* sent = other
    if other.origin == DERIVED:
        derived, sent = sent, derived
    if other.origin == ABSENT or held.origin == FROZEN:
        return
    if held.origin == ABSENT or (held.origin == DERIVED and other.origin == DERIVED):
        held[0] = other[0]
    elif held.origin == SENT and other.origin == SENT:
        offer(held, other)
    elif width == WINDOW and sent.rank != derived.rank:
        held[0] = sent[0] if sent.rank < derived.rank else derived[0]
    else:
        held[0] = sent[0] if sent.rollup.seconds > derived.rollup.seconds else derived[0]


cdef int _settle_all(Grid grid, Grid other) except -1:
    cdef Py_ssize_t row, i
    cdef Cell* cells
    for row in range(other.count):
        cells = grid.ensure(other.rows[row].metric)
        for i in range(grid.cells):
            _settle(&cells[i], &other.rows[row].cells[i], grid.width)
    return 0


cdef bint _roll_plain_gauge(const Column* column, int64_t start, Rollup* rolled) noexcept:
    """The usual case, at a fraction of the cost: single seconds with no gap between them."""
    cdef const Sample* samples = column.samples
    cdef Py_ssize_t count = column.count, window, first, end, i
    if count == 0 or kind_of(column.metric) != GAUGE:
        return False
    cdef int64_t offset = samples[0].time - start, low, high, total
    if (
        not 0 <= offset <= BLOCK - count
        or samples[count - 1].time != samples[0].time + count - 1
        or samples[count - 1].span != 1
    ):
        return False
    for window in range(WINDOWS_IN_BLOCK):
        clear(&rolled[window])
        first, end = max(0, window * WINDOW - offset), min(count, (window + 1) * WINDOW - offset)
        if first < end:
            low = high = total = samples[first].value
            for i in range(first + 1, end):
                low, high = min(low, samples[i].value), max(high, samples[i].value)
                total += samples[i].value
            rolled[window].seconds, rolled[window].total = end - first, total
            rolled[window].low, rolled[window].high = low, high
    return True


cdef Grid _windows_of(SampleTable table):
    cdef Grid windows = Grid(table.start, WINDOW)
    cdef Rollup rolled[WINDOWS_IN_BLOCK]
    cdef const Column* column
    cdef Cell* cells
    cdef Py_ssize_t place, i
    for place in range(table.count):  # in order of rank, so the first to fill a window wins it
        column = &table.columns[place]
        if not _roll_plain_gauge(column, table.start, rolled):
            roll(
                column.samples, column.count, kind_of(column.metric), alarm_bits_of(column.metric),
                increase_max_of(column.metric), table.start, WINDOW, WINDOWS_IN_BLOCK, rolled,
            )
        cells = windows.ensure(column.metric)
        for i in range(WINDOWS_IN_BLOCK):
            if cells[i].origin == ABSENT and not is_empty(&rolled[i]):
                cells[i].rollup = rolled[i]
                cells[i].rank, cells[i].origin = column.rank, DERIVED
    return windows


cdef Grid _hour_of(Grid hours, Py_ssize_t hour, list blocks):
    cdef Grid folded = Grid(hours.start, HOUR), windows
    cdef Cell* cell
    cdef const Cell* window
    cdef Py_ssize_t row, i
    cdef int kind
    for windows in blocks:
        for row in range(windows.count):
            cell = folded.ensure(windows.rows[row].metric) + hour
            kind = kind_of(windows.rows[row].metric)
            for i in range(WINDOWS_IN_BLOCK):
                window = &windows.rows[row].cells[i]
                if window.origin != ABSENT:
                    merge(&cell.rollup, &window.rollup, kind)
                    cell.rank, cell.origin = max(cell.rank, window.rank), DERIVED
    return folded


cdef bint _freeze(Grid grid, Grid remade, Py_ssize_t first, Py_ssize_t end) noexcept:
    """Freeze derived cells that cannot be made again, so late data cannot replace them."""
    cdef Py_ssize_t row, i
    cdef const Cell* again
    cdef bint changed = False
    for row in range(grid.count):
        again = remade.find(grid.rows[row].metric)
        for i in range(first, end):
            if grid.rows[row].cells[i].origin == DERIVED and (
                again == NULL or again[i].origin == ABSENT
            ):
                grid.rows[row].cells[i].origin = FROZEN
                changed = True
    return changed


cdef bint freeze_windows(Grid windows, SampleTable table) except -1:
    return windows.count > 0 and _freeze(windows, _windows_of(table), 0, WINDOWS_IN_BLOCK)


cdef bint freeze_hour(Grid hours, Py_ssize_t hour, list blocks) except -1:
    return hours.count > 0 and _freeze(hours, _hour_of(hours, hour, blocks), hour, hour + 1)


cdef int derive_windows(Grid windows, SampleTable table, Grid sent) except -1:
    _settle_all(windows, _windows_of(table))
    return _settle_all(windows, sent)


cdef int derive_hour(Grid hours, Py_ssize_t hour, list blocks) except -1:
    return _settle_all(hours, _hour_of(hours, hour, blocks))


cdef int take_hours(Grid hours, Grid sent) except -1:
    return _settle_all(hours, sent)
