"""Counts msgpack's items before any is built. One byte can make an object of sixty."""

from libc.stdint cimport int64_t, uint8_t

from fastcol import limits
from fastcol.errors import BadInput

cdef int64_t ITEMS = limits.ITEMS_IN_BATCH, OBJECTS = limits.OBJECTS_IN_BATCH

# For the types from 0xc0 to 0xdf: the bytes that state a length, and the bytes of a fixed size.
cdef const uint8_t* STATED = b"\0\0\0\0\1\2\4\1\2\4\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1\2\4\2\4\2\4"
cdef const uint8_t* FIXED = b"\0\0\0\0\0\0\0\1\1\1\4\10\1\2\4\10\1\2\4\10\2\3\5\11\21\0\0\0\0\0\0\0"


def check_items(bytes data not None, int64_t most=0):
    cdef const uint8_t* raw = data
    cdef int64_t at = 0, size = len(data), items = 1, owed = 1, objects = 0, length
    cdef uint8_t kind
    cdef int _
    most = most or ITEMS
    while owed and at < size and items <= most and objects <= OBJECTS:
        kind = raw[at]
        at += 1
        owed -= 1
        if kind < 0x80 or kind >= 0xE0:
            continue
        if kind < 0xC0:
            length = kind & (15 if kind < 0xA0 else 31)
        else:
            length = 0
            if at + STATED[kind - 0xC0] > size:
                break
            for _ in range(STATED[kind - 0xC0]):
                length = length << 8 | raw[at]
                at += 1
            at += FIXED[kind - 0xC0]
            if kind < 0xC4 or 0xCA <= kind < 0xD4:
                continue
        objects += 1
        if kind < 0xA0 or kind >= 0xDC:
            length *= 2 if kind < 0x90 or kind >= 0xDE else 1
            items += length
            owed += length
        else:
            at += length
    if owed > max(0, size - at):  # the library would make room for them all
        raise BadInput("the body is not one msgpack value: it is cut short")
    if items > most:
        raise BadInput(f"the body is over the limit of {most} items")
    if objects > OBJECTS:
        raise BadInput(f"the body is over the limit of {OBJECTS} items that are not numbers")
