"""One column of 64-bit values to bytes and back, by the codec that suits its shape."""

from array import array

from libc.stdint cimport int8_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memmove

from fastcol.wire._bits cimport BitColumn, bit_length, common_divisor, put_codes, read_bit_column
from fastcol.wire._varint cimport Cursor, get_varint, put_varint, unzigzag, zigzag
from fastcol_server.core.storage.codec._buffer cimport Buffer, append_varint, reserve
from fastcol_server.core.storage.codec._entropy cimport (
    ENTROPY_BYTES_MAX, Forecast, entropy_decode, entropy_encode
)
from fastcol_server.core.storage.codec._forecast cimport SCALE_MAX, SHIFT_MAX, choose_forecast, keeps_rising

cdef extern from *:
    int __builtin_ctzll(unsigned long long) noexcept nogil

cdef enum:
    CONSTANT = 0
    PACKED = 1
    PACKED_STEPS = 2
    ENTROPY = 3
    XOR = 4
    GUIDED = 5
    ENTROPY_ROWS_MIN = 24  # below this the model has no time to learn
    RECALLS = 0x40
    RISES = 0x80

ctypedef struct Bits:
    uint8_t* at
    const uint8_t* end
    uint64_t held
    int count


cdef inline void _put_bits(Bits* bits, uint64_t value, int width) noexcept nogil:
    cdef int part
    while width > 0:
        part = min(width, 32)
        bits.held |= (value & ((1ULL << part) - 1)) << bits.count
        bits.count += part
        value >>= part
        width -= part
        while bits.count >= 8:
            bits.at[0] = <uint8_t>bits.held
            bits.at += 1
            bits.held >>= 8
            bits.count -= 8


cdef inline uint64_t _get_bits(Bits* bits, int width) noexcept nogil:
    cdef uint64_t value = 0
    cdef int part, done = 0
    while done < width:
        part = min(width - done, 32)
        while bits.count < part:
            if bits.at < bits.end:
                bits.held |= <uint64_t>bits.at[0] << bits.count
                bits.at += 1
            bits.count += 8
        value |= (bits.held & ((1ULL << part) - 1)) << done
        bits.held >>= part
        bits.count -= part
        done += part
    return value


cdef uint64_t _common_step(const int64_t* offsets, Py_ssize_t count) noexcept nogil:
    cdef uint64_t step = 0, size
    cdef int64_t previous = 0
    cdef Py_ssize_t i
    for i in range(count):
        if offsets[i] == previous:
            continue
        previous = offsets[i]
        size = -<uint64_t>previous if previous < 0 else <uint64_t>previous
        step = common_divisor(step, size)
        if step == 1:
            break
    return 1 if step >> 63 else step


cdef void _divide_exactly(int64_t* values, Py_ssize_t count, uint64_t step) noexcept nogil:
    # With no remainder, multiplying by the inverse modulo 2**64 divides, several times faster.
    cdef int twos = __builtin_ctzll(step)
    cdef uint64_t odd = step >> twos, inverse = odd
    cdef Py_ssize_t i
    for i in range(5):
        inverse *= 2 - odd * inverse
    for i in range(count):
        values[i] = <int64_t>((values[i] >> twos) * inverse)


cdef int _put_packed(uint8_t** out, int64_t* values, Py_ssize_t count) noexcept nogil:
    """Bit-pack `values[1:]` or their differences, whichever is narrower."""
    cdef int64_t low = values[1], high = low, step_low = low, step_high = low, step
    cdef Py_ssize_t i
    cdef int codec = PACKED, width
    for i in range(2, count):
        step = values[i] - values[i - 1]
        low, high = min(low, values[i]), max(high, values[i])
        step_low, step_high = min(step_low, step), max(step_high, step)
    if bit_length(step_high - step_low) < bit_length(high - low):
        codec, low, high = PACKED_STEPS, step_low, step_high
        for i in range(count - 1, 0, -1):
            values[i] -= values[i - 1]
    width = bit_length(high - low)
    cdef BitColumn column = BitColumn(low, 1, width, False, NULL, NULL)
    out[0] = put_codes(put_varint(put_varint(out[0], zigzag(low)), width), values + 1, count - 1, &column)
    return codec


cdef uint8_t* _put_xor(uint8_t* out, const int64_t* values, Py_ssize_t count) noexcept nogil:
    cdef Bits bits = Bits(out, NULL, 0, 0)
    cdef uint64_t change
    cdef int shift, width
    cdef Py_ssize_t i
    for i in range(1, count):
        change = values[i] ^ values[i - 1]
        _put_bits(&bits, change != 0, 1)
        if change:
            shift = __builtin_ctzll(change)
            width = bit_length(change >> shift)
            _put_bits(&bits, shift | (width - 1) << 6, 12)
            _put_bits(&bits, change >> shift, width)
    _put_bits(&bits, 0, -bits.count & 7)
    return bits.at


cdef int _put_entropy(uint8_t** out, int64_t* values, Py_ssize_t count, const int64_t* guide) noexcept:
    cdef uint8_t* at = out[0]
    cdef bint rises = keeps_rising(values, count)
    cdef int64_t slope = values[1]
    cdef Py_ssize_t i
    if rises:
        for i in range(count - 1, 0, -1):
            values[i] -= values[i - 1] + slope
    cdef Forecast forecast = choose_forecast(values, count, guide)
    at[0], at[1] = forecast.shift | RECALLS * forecast.recalls | RISES * rises, forecast.pull
    at += 2
    if forecast.guide != NULL:
        at[0], at[1], at[2] = forecast.scale, forecast.with_step, forecast.with_level
        at += 3
    if rises:
        at = put_varint(at, zigzag(slope))
    out[0] = entropy_encode(values, count, &forecast, at)
    return ENTROPY if forecast.guide == NULL else GUIDED


cdef int _get_entropy(Cursor body, Py_ssize_t count, int64_t* values, const int64_t* guide) except -1:
    cdef const uint8_t* at = body.at
    cdef Py_ssize_t i
    body.at += 2 if guide == NULL else 5
    if body.at > body.end:
        raise ValueError("a column is cut short")
    cdef Forecast forecast = Forecast(at[0] & 63, at[0] & RECALLS, <int8_t>at[1], guide, 0, 0, 0)
    if guide != NULL:
        forecast.scale, forecast.with_step, forecast.with_level = at[2], <int8_t>at[3], <int8_t>at[4]
    if forecast.shift > SHIFT_MAX or forecast.scale > SCALE_MAX:
        raise ValueError("a column's forecast is out of range")
    cdef int64_t slope = unzigzag(get_varint(&body)) if at[0] & RISES else 0
    entropy_decode(body.at, body.end, &forecast, count, values)
    if at[0] & RISES:
        for i in range(1, count):
            values[i] += values[i - 1] + slope
    return 0


cdef int put_column(
    Buffer* out, int64_t* values, Py_ssize_t count, Effort effort, const int64_t* guide=NULL,
    int distance=0,
) except -1:
    """Append `count` values, at least one, which are overwritten. Returns 1 if it used the guide."""
    cdef int64_t first = values[0], step
    cdef Py_ssize_t i = 1, size
    cdef int codec
    while i < count and values[i] == first:
        i += 1
    if i == count and zigzag(first) >> 60 == 0:
        return append_varint(out, zigzag(first) << 3 | CONSTANT)

    # The body goes after room for its head, and moves down once its size is known.
    cdef uint8_t* head = reserve(out, 64 + count * ENTROPY_BYTES_MAX)
    cdef uint8_t* body = head + 12
    cdef uint8_t* at = put_varint(body, zigzag(first))
    if i == count:
        codec = XOR  # with no bits at all, every value repeats the first
    elif effort == FLOATS:
        codec, at = XOR, _put_xor(at, values, count)
    else:
        for i in range(count):
            values[i] -= first
        step = _common_step(values, count)
        if step > 1:
            _divide_exactly(values, count, step)
        at = put_varint(at, step)
        if effort == SMALL and count >= ENTROPY_ROWS_MIN:
            codec = _put_entropy(&at, values, count, guide)
        else:
            codec = _put_packed(&at, values, count)
    size = at - body
    head = put_varint(head, size << 3 | codec)
    if codec == GUIDED:
        head = put_varint(head, distance)
    memmove(head, body, size)
    out.size = head + size - out.data
    return codec == GUIDED


cdef inline int _take_body(Cursor* cursor, uint64_t head, Cursor* body) except -1:
    """Returns the distance to the column's guide, or 0."""
    cdef uint64_t size = 0 if head & 7 == CONSTANT else head >> 3
    cdef int distance = get_varint(cursor) & 255 if head & 7 == GUIDED else 0
    if cursor.failed or size > <uint64_t>(cursor.end - cursor.at):
        raise ValueError("a column runs past the end of its chunk")
    body[0] = Cursor(cursor.at, cursor.at + size, False)
    cursor.at += size
    return distance


cdef int skip_column(Cursor* cursor) except -1:
    """Returns the distance to the column's guide, or 0."""
    cdef Cursor body
    return _take_body(cursor, get_varint(cursor), &body)


cdef int get_column(
    Cursor* cursor, Py_ssize_t count, int64_t* values, const int64_t* guide=NULL
) except -1:
    cdef uint64_t head = get_varint(cursor), width, shape
    cdef int codec = head & 7
    cdef int64_t first, step, low
    cdef Cursor body
    cdef Bits bits
    cdef Py_ssize_t i
    _take_body(cursor, head, &body)
    if codec == CONSTANT:
        for i in range(count):
            values[i] = unzigzag(head >> 3)
        return 0
    first = unzigzag(get_varint(&body))
    if codec == XOR:
        bits = Bits(<uint8_t*>body.at, body.end, 0, 0)
        values[0] = first
        for i in range(1, count):
            values[i] = values[i - 1]
            if _get_bits(&bits, 1):
                shape = _get_bits(&bits, 12)
                values[i] ^= <int64_t>(_get_bits(&bits, (shape >> 6) + 1) << (shape & 63))
        return 0
    step = get_varint(&body)
    values[0] = 0
    if codec == ENTROPY:
        _get_entropy(body, count, values, NULL)
    elif codec == GUIDED and guide != NULL:
        _get_entropy(body, count, values, guide)
    elif codec == PACKED or codec == PACKED_STEPS:
        low = unzigzag(get_varint(&body))
        width = get_varint(&body)
        if width > 64 or width * (count - 1) > 8 * <uint64_t>(body.end - body.at):
            raise ValueError(f"a column claims {count} values of {width} bits")
        read_bit_column(BitColumn(low, 1, width, False, body.at, cursor.end), count - 1, values + 1)
        if codec == PACKED_STEPS:
            for i in range(1, count):
                values[i] += values[i - 1]
    else:
        raise ValueError(f"column codec {codec} is unknown, or lacks its guide")
    if body.failed:
        raise ValueError("a column is cut short")
    for i in range(count):
        values[i] = first + values[i] * step
    return 0


def encode_column(values, str effort):
    cdef int64_t[::1] copy = array("q", values)
    cdef Buffer out = Buffer(NULL, 0, 0)
    if copy.shape[0] == 0:
        raise ValueError("a column has at least one value")
    try:
        put_column(
            &out, &copy[0], copy.shape[0], {"fast": FAST, "small": SMALL, "floats": FLOATS}[effort]
        )
        return out.data[:out.size]
    finally:
        free(out.data)


def decode_column(bytes data not None, Py_ssize_t count):
    if count < 1:
        raise ValueError("a column has at least one value")
    result = array("q", [0]) * count
    cdef int64_t[::1] values = result
    cdef const uint8_t* begin = data
    cdef Cursor cursor = Cursor(begin, begin + len(data), False)
    get_column(&cursor, count, &values[0])
    return result
