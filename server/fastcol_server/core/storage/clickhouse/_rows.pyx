"""Grids as rows of the `windows` and `hours` tables, in RowBinary, which is little-endian."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from fastcol_server.core.storage.codec._buffer cimport Buffer, reserve
from fastcol_server.core.storage.codec._grid cimport ABSENT, CELLS_MAX, Cell, Grid

cdef enum:
    KEY_BYTES = 12  # start, metric, entity
    ARRAYS = 7
    CELL_BYTES = 39  # place 1, origin 4, seconds 2, and 8 each for low, high, total and last


cdef inline uint8_t* _put(uint8_t* at, uint64_t value, size_t size) noexcept:
    memcpy(at, &value, size)
    return at + size


cdef inline uint64_t _get(const uint8_t* at, size_t size) noexcept:
    cdef uint64_t value = 0
    memcpy(&value, at, size)
    return value


cdef inline Py_ssize_t _offset(Py_ssize_t array, Py_ssize_t before, Py_ssize_t count) noexcept:
    """Of an array's first element, where a cell takes `before` bytes in the earlier arrays."""
    return KEY_BYTES + array + 1 + before * count


def put_grid(Grid grid not None, uint32_t entity, bytes suffix not None):
    cdef Buffer out = Buffer(NULL, 0, 0)
    cdef uint8_t used[CELLS_MAX]
    cdef const Cell* cells
    cdef const Cell* cell
    cdef uint8_t* at
    cdef Py_ssize_t row, i, count, size, before, array
    try:
        for row in range(grid.count):
            cells, count = grid.rows[row].cells, 0
            for i in range(grid.cells):
                used[count] = i
                count += cells[i].origin != ABSENT
            if count == 0:
                continue
            size = KEY_BYTES + ARRAYS + CELL_BYTES * count
            at = reserve(&out, size + len(suffix))
            _put(_put(_put(at, grid.start, 4), grid.rows[row].metric, 4), entity, 4)
            array = 0
            for before in (0, 1, 5, 7, 15, 23, 31):
                at[_offset(array, before, count) - 1] = count
                array += 1
            for i in range(count):
                cell = &cells[used[i]]
                at[_offset(0, 0, count) + i] = used[i]
                _put(at + _offset(1, 1, count) + 4 * i, cell.rank << 2 | cell.origin, 4)
                _put(at + _offset(2, 5, count) + 2 * i, cell.rollup.seconds, 2)
                _put(at + _offset(3, 7, count) + 8 * i, cell.rollup.low, 8)
                _put(at + _offset(4, 15, count) + 8 * i, cell.rollup.high, 8)
                _put(at + _offset(5, 23, count) + 8 * i, cell.rollup.total, 8)
                _put(at + _offset(6, 31, count) + 8 * i, cell.rollup.last, 8)
            memcpy(at + size, <const char*>suffix, len(suffix))
            out.size += size + len(suffix)
        return out.data[:out.size] if out.size else b""
    finally:
        free(out.data)


def get_grids(bytes rows not None, int64_t width):
    cdef const uint8_t* at = rows
    cdef const uint8_t* end = at + len(rows)
    cdef dict grids = {}
    cdef Grid grid
    cdef Cell* cells
    cdef Cell* cell
    cdef Py_ssize_t i, count, place
    cdef int64_t origin
    while at < end:
        count = at[KEY_BYTES] if end - at > KEY_BYTES else 0
        if count > CELLS_MAX or end - at < KEY_BYTES + ARRAYS + CELL_BYTES * count:
            raise ValueError("a row of rollups is cut short or too long")
        key = _get(at, 4), _get(at + 8, 4)
        grid = grids.get(key)
        if grid is None:
            grid = grids[key] = Grid(key[0], width)
        cells = grid.ensure(<int>_get(at + 4, 4))
        for i in range(count):
            place = at[_offset(0, 0, count) + i]
            if place >= grid.cells:
                raise ValueError("a row's cells lie outside its time")
            cell, origin = &cells[place], _get(at + _offset(1, 1, count) + 4 * i, 4)
            cell.rank, cell.origin = origin >> 2, origin & 3
            cell.rollup.seconds = _get(at + _offset(2, 5, count) + 2 * i, 2)
            cell.rollup.low = _get(at + _offset(3, 7, count) + 8 * i, 8)
            cell.rollup.high = _get(at + _offset(4, 15, count) + 8 * i, 8)
            cell.rollup.total = _get(at + _offset(5, 23, count) + 8 * i, 8)
            cell.rollup.last = _get(at + _offset(6, 31, count) + 8 * i, 8)
        at += KEY_BYTES + ARRAYS + CELL_BYTES * count
    return {key: held.encode() for key, held in grids.items()}
