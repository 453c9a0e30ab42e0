"""An adaptive range coder for columns of integers that start at zero.

A value is mostly one symbol out of sixteen and some plain bits, and a table of sixteen chances
learns in a few vector instructions. docs/storage.md describes the model.
"""

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastcol.wire._bits cimport bit_length
from fastcol.wire._varint cimport unzigzag, zigzag

cdef extern from "<endian.h>":
    uint32_t htobe32(uint32_t) noexcept nogil
    uint32_t be32toh(uint32_t) noexcept nogil

cdef enum:
    SYMBOLS = 16
    CERTAIN = 32767
    LEAST = 8  # no symbol's chance falls below this
    SETTLED = 58
    SAME = 0
    RECALLED = 1
    FIRST_CLASS = 2
    ESCAPE = 15
    CONTEXTS = 5

ctypedef struct Table:
    int16_t below[SYMBOLS + 1]  # the chance of a lower symbol
    int16_t seen

ctypedef struct Encoder:
    uint64_t low
    uint64_t range
    uint8_t* at

ctypedef struct Decoder:
    uint64_t code
    uint64_t range
    const uint8_t* at
    const uint8_t* end

# One body walks the model for both directions, so that they cannot drift apart.
ctypedef fused Coder:
    Encoder
    Decoder

cdef Table MOVING, RESTING, PLACES
cdef int16_t TARGET[SYMBOLS][SYMBOLS]
cdef int16_t RATE[SETTLED + 1]
cdef uint8_t CLASS_OF[257]
cdef uint8_t CLASS_BITS[SYMBOLS]
cdef uint64_t CLASS_START[SYMBOLS]


cdef Table _table(weights):
    cdef Table table
    table.seen = 0
    for symbol in range(SYMBOLS + 1):
        spare = (CERTAIN - LEAST * SYMBOLS) * sum(weights[:symbol]) // sum(weights)
        table.below[symbol] = LEAST * symbol + spare
    return table


def _set_up():
    global MOVING, RESTING, PLACES
    classes = [3, 2, 2, 2, 3, 3, 3, 2, 2, 1, 1, 1, 1, 1]
    MOVING, RESTING = _table([4, 1, *classes]), _table([48, 1, *classes])
    PLACES = _table([8, 4, 3, 2, 2, 1, 1, 1])
    for symbol in range(SYMBOLS):
        for other in range(SYMBOLS):
            TARGET[symbol][other] = LEAST * other + (CERTAIN - LEAST * SYMBOLS) * (other > symbol)
    for seen in range(SETTLED + 1):  # columns are short, so a table learns fast at first
        RATE[seen] = 65536 // (seen + 6)
    start = 0
    for symbol, bits in enumerate([0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 5, 6, 7], FIRST_CLASS):
        CLASS_START[symbol], CLASS_BITS[symbol] = start, bits
        for size in range(start, start + (1 << bits)):
            CLASS_OF[size] = symbol
        start += 1 << bits
    CLASS_OF[start] = ESCAPE


_set_up()


cdef inline void _add(Encoder* coder, uint64_t amount) noexcept nogil:
    cdef uint8_t* carry
    coder.low += amount
    if coder.low < amount:
        carry = coder.at - 1
        while carry[0] == 0xFF:
            carry[0] = 0
            carry -= 1
        carry[0] += 1


cdef inline void _move_on(Coder* coder) noexcept nogil:
    cdef uint32_t word
    cdef int i
    if Coder is Encoder:
        word = htobe32(coder.low >> 32)
        memcpy(coder.at, &word, 4)
        coder.low <<= 32
    elif coder.end - coder.at >= 4:
        memcpy(&word, coder.at, 4)
        coder.code = coder.code << 32 | be32toh(word)
    else:
        for i in range(4):
            coder.code = coder.code << 8 | (coder.at[i] if i < coder.end - coder.at else 0)
    coder.at += 4


cdef inline void _narrow(Coder* coder, uint64_t unit, uint64_t start, uint64_t size) noexcept nogil:
    if Coder is Encoder:
        _add(coder, unit * start)
    else:
        coder.code -= unit * start
    coder.range = unit * size
    if coder.range >> 32 == 0:
        coder.range <<= 32
        _move_on(coder)


cdef inline int _symbol(Coder* coder, Table* table, int symbol) noexcept nogil:
    cdef uint64_t unit = coder.range >> 15
    cdef int16_t point, reached = 0, rate = RATE[table.seen]
    cdef int16_t target[SYMBOLS]
    cdef int i
    if Coder is Decoder:
        point = <int16_t>(coder.code // unit & CERTAIN)
        for i in range(SYMBOLS):
            reached += table.below[i] <= point
        symbol = reached - 1
    _narrow(coder, unit, table.below[symbol], table.below[symbol + 1] - table.below[symbol])
    for i in range(SYMBOLS):
        target[i] = TARGET[symbol][i]
    for i in range(SYMBOLS):
        table.below[i] += <int16_t>(<int32_t><int16_t>(target[i] - table.below[i]) * rate >> 16)
    table.seen += table.seen < SETTLED
    return symbol


cdef inline uint64_t _plain(Coder* coder, int bits, uint64_t value) noexcept nogil:
    cdef uint64_t result = 0, part, unit
    cdef int width
    while True:
        width = min(bits, 16)
        bits -= width
        unit = coder.range >> width
        if Coder is Encoder:
            part = (value >> bits) & ((1U << width) - 1)
        else:
            part = coder.code // unit
        _narrow(coder, unit, part, 1)
        result = result << width | part
        if bits == 0:
            return result


cdef inline uint64_t _size(Coder* coder, int symbol, int shift, uint64_t size) noexcept nogil:
    """The plain bits that pick a size within its class."""
    cdef uint64_t start = CLASS_START[symbol] << shift
    cdef int bits = CLASS_BITS[symbol] + shift
    if symbol == ESCAPE:
        bits = <int>_plain(coder, 6, bit_length(size) - 1) & 63
        start = 1ULL << bits
    return start + _plain(coder, bits, size - start)


cdef inline int _find(const int64_t* recent, int64_t value) noexcept nogil:
    cdef int place = RECENT, i
    for i in range(RECENT - 1, -1, -1):
        place = i if recent[i] == value else place
    return place


cdef inline void _remember(int64_t* recent, int place, int64_t value) noexcept nogil:
    cdef int i
    for i in range(RECENT - 1, 0, -1):
        recent[i] = recent[i - (i <= place)]
    recent[0] = value


cdef inline void _walk(Coder* state, Forecast by, int64_t* values, Py_ssize_t count) noexcept nogil:
    cdef Coder copy = state[0]  # which nothing else can point to, so it stays in registers
    cdef Coder* coder = &copy
    cdef Table tables[CONTEXTS]
    cdef Table places = PLACES
    cdef int64_t recent[RECENT]
    cdef int64_t previous = 0, average = 0, value = 0, guess, lead, sign
    cdef int64_t guide_average = 0, guide_step = 0, guide_level = 0
    cdef uint64_t size = 0, taken
    cdef int run = 0, symbol = SAME, place = RECENT, context
    cdef bint guide_rests = False
    cdef Py_ssize_t i
    for i in range(RECENT):
        recent[i] = 0
    tables[0] = tables[1] = tables[3] = MOVING
    tables[2] = tables[4] = RESTING
    if by.guide != NULL:
        guide_average = 256 * by.guide[0]
    for i in range(1, count):
        if by.guide != NULL:
            guide_step = 256 * (by.guide[i] - by.guide[i - 1])
            guide_level = 256 * by.guide[i - 1] - guide_average
            guide_average, guide_rests = follow(guide_average, by.guide[i]), guide_step == 0
        lead = by.pull * (average - 256 * previous) >> PULL_BITS
        lead += (by.with_step * guide_step + by.with_level * guide_level) >> by.scale
        guess = (lead + 128) >> 8
        # Residuals are counted outward from the guess, first on the side that it was rounded from.
        sign = -<int64_t>(2 * (lead - 256 * guess) - (average < 256 * previous) >= 0)
        taken = zigzag((-guess ^ sign) - sign)  # by SAME
        if Coder is Encoder:
            value = values[i]
            size = zigzag((value - previous - guess ^ sign) - sign)
            size -= size > taken
            symbol = SAME if value == previous else CLASS_OF[min(size >> by.shift, 256ULL)]
            if by.recalls and symbol != SAME:
                place = _find(recent, value)
                symbol = RECALLED if place < RECENT else symbol
        context = 3 + (run == 2) if guide_rests else run
        symbol = _symbol(coder, &tables[context], symbol)
        if symbol == SAME:
            value, run = previous, min(run + 1, 2)
        else:
            if symbol == RECALLED:
                place = _symbol(coder, &places, place) % RECENT
                value = recent[place]
            else:
                place, size = RECENT, _size(coder, symbol, by.shift, size)
                if Coder is Decoder:
                    value = previous + guess + ((unzigzag(size + (size >= taken)) ^ sign) - sign)
            if by.recalls:
                _remember(recent, place, previous)
            run = 0
        if Coder is Decoder:
            values[i] = value
        previous, average = value, follow(average, value)
    state[0] = copy


cdef uint8_t* entropy_encode(
    const int64_t* values, Py_ssize_t count, const Forecast* forecast, uint8_t* out
) noexcept nogil:
    """Codes `values[1:]` and returns the end. `out` needs ENTROPY_BYTES_MAX for each value."""
    cdef Encoder coder = Encoder(0, <uint64_t>-1, out)
    _walk(&coder, forecast[0], <int64_t*>values, count)
    # The decoder reads zeros past the end, so the roundest point in the last range is shortest.
    cdef uint64_t below = (1ULL << (bit_length(coder.range) - 1)) - 1
    _add(&coder, below)
    coder.low &= ~below
    _move_on(&coder)
    while coder.at > out and (coder.at - 1)[0] == 0:
        coder.at -= 1
    return coder.at


cdef void entropy_decode(
    const uint8_t* at, const uint8_t* end, const Forecast* forecast, Py_ssize_t count, int64_t* values
) noexcept nogil:
    """Any bytes decode to some values; the chunk's checksum is what finds damage."""
    cdef Decoder coder = Decoder(0, <uint64_t>-1, at, end)
    _move_on(&coder)
    _move_on(&coder)
    values[0] = 0
    _walk(&coder, forecast[0], values, count)
