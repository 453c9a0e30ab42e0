"""A GPU's UUID as sixteen bytes, in a msgpack extension. As text it is a sixth of a record."""

from libc.stdint cimport uint8_t

from msgpack import ExtType

GPU_ID = 1

cdef const char* PATTERN = b"GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
cdef const char* DIGITS = b"0123456789abcdef"


def shortened(entity):
    if type(entity) is not str or len(<str>entity) != 40:
        return entity
    cdef uint8_t raw[16]
    cdef Py_UCS4 letter
    cdef int place = 0, digits = 0, digit
    for letter in <str>entity:
        if PATTERN[place] != b"x":
            if letter != <Py_UCS4>PATTERN[place]:
                return entity
        elif "0" <= letter <= "9" or "a" <= letter <= "f":
            digit = <int>letter - (48 if letter <= "9" else 87)
            raw[digits // 2] = raw[digits // 2] | digit if digits % 2 else digit << 4
            digits += 1
        else:
            return entity
        place += 1
    return tuple.__new__(ExtType, (GPU_ID, raw[:16]))


def expanded(code, bytes data not None):
    if code != GPU_ID or len(data) != 16:
        return ExtType(code, data)
    cdef const uint8_t* raw = data
    cdef char text[40]
    cdef int place, digits = 0
    for place in range(40):
        text[place] = PATTERN[place]
        if text[place] == b"x":
            text[place] = DIGITS[raw[digits // 2] >> (0 if digits % 2 else 4) & 15]
            digits += 1
    return text[:40].decode("ascii")
