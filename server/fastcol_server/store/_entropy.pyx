"""An adaptive binary range coder for columns of integers that start near zero.

docs/storage.md describes the model.
"""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef extern from *:
    int __builtin_clzll(unsigned long long) noexcept nogil

cdef enum:
    PREVIOUS = 0
    AVERAGE = 1
    LINE = 2
    RECENT = 8
    TOP = 1 << 24
    SETTLED = 30

ctypedef struct Bit:
    uint16_t zero  # the chance of a 0, out of 65,536
    uint16_t seen

ctypedef struct Model:
    Bit same[8]
    Bit recalled[2]
    Bit place[RECENT]
    Bit wide
    Bit length[2][64]
    Bit sign[3]
    Bit top[65][4]

ctypedef struct Encoder:
    uint64_t low
    uint32_t range
    uint8_t* at

ctypedef struct Decoder:
    uint32_t code
    uint32_t range
    const uint8_t* at
    const uint8_t* end

# One body walks the model for both directions, so that they cannot drift apart.
ctypedef fused Coder:
    Encoder
    Decoder

# A bit learns at 1/(n + 1.5) until it has settled: columns are short.
cdef uint32_t RATE[SETTLED + 1]
for _seen in range(SETTLED + 1):
    RATE[_seen] = int(65536 / (_seen + 1.5))


cdef inline void _renew(Coder* coder) noexcept nogil:
    cdef uint8_t* carry
    if Coder is Encoder:
        if coder.low >> 32:
            carry = coder.at - 1
            while carry[0] == 0xFF:
                carry[0] = 0
                carry -= 1
            carry[0] += 1
            coder.low &= 0xFFFFFFFFU
    while coder.range < TOP:
        coder.range <<= 8
        if Coder is Encoder:
            coder.at[0] = <uint8_t>(coder.low >> 24)
            coder.at += 1
            coder.low = (coder.low << 8) & 0xFFFFFFFFU
        else:
            coder.code <<= 8
            if coder.at < coder.end:
                coder.code |= coder.at[0]
                coder.at += 1


cdef inline uint32_t _bit(Coder* coder, Bit* state, uint32_t bit) noexcept nogil:
    cdef uint32_t bound = (coder.range >> 16) * state.zero, ones
    cdef int64_t target
    if Coder is Decoder:
        bit = coder.code >= bound
    ones = -bit  # no branches here: they would be mispredicted half of the time
    if Coder is Encoder:
        coder.low += bound & ones
    else:
        coder.code -= bound & ones
    coder.range = bound + ((coder.range - bound - bound) & ones)
    target = 65472 - (65408 & ones)
    state.zero += ((target - state.zero) * RATE[state.seen]) >> 16
    state.seen += state.seen < SETTLED
    _renew(coder)
    return bit


cdef inline uint32_t _tree(Coder* coder, Bit* states, int bits, uint32_t value) noexcept nogil:
    cdef uint32_t node = 1
    cdef int i
    for i in range(bits - 1, -1, -1):
        node = 2 * node + _bit(coder, &states[node], (value >> i) & 1)
    return node - (1U << bits)


cdef inline uint64_t _plain(Coder* coder, int bits, uint64_t value) noexcept nogil:
    cdef uint64_t result = 0
    cdef uint32_t part
    cdef int width
    while bits > 0:
        width = min(bits, 12)
        bits -= width
        coder.range >>= width
        if Coder is Encoder:
            part = (value >> bits) & ((1U << width) - 1)
            coder.low += <uint64_t>part * coder.range
        else:
            part = coder.code // coder.range
            coder.code -= part * coder.range
        result = result << width | part
        _renew(coder)
    return result


cdef inline uint64_t _magnitude(int64_t value) noexcept nogil:
    return -<uint64_t>value if value < 0 else <uint64_t>value


cdef inline int _bits(uint64_t value) noexcept nogil:
    return 64 - __builtin_clzll(value) if value else 0


cdef inline int64_t _residual(Coder* coder, Model* model, int64_t value, int* sign) noexcept nogil:
    cdef uint64_t size = _magnitude(value), top
    cdef int length = _bits(size), modelled, rest
    if _bit(coder, &model.wide, length >= 16):
        length = min(16 + <int>_tree(coder, model.length[1], 6, length - 16), 64)
    else:
        length = _tree(coder, model.length[0], 4, length)
    if length == 0:
        return 0
    sign[0] = 1 + _bit(coder, &model.sign[sign[0]], value < 0)
    modelled = min(length - 1, 2) if length <= 6 else 0
    rest = length - 1 - modelled
    top = 1U << modelled | _tree(coder, model.top[length], modelled, <uint32_t>(size >> rest))
    size = top << rest | _plain(coder, rest, size)
    return <int64_t>(-size if sign[0] == 2 else size)


cdef inline int64_t _predict(
    int predictor, int64_t previous, int64_t before, int64_t average16
) noexcept nogil:
    if predictor == AVERAGE:
        return (average16 + 8) >> 4
    return 2 * previous - before if predictor == LINE else previous


cdef inline int64_t _follow(int64_t average16, int64_t value) noexcept nogil:
    return average16 + ((16 * value - average16) >> 2)


cdef inline int _find(const int64_t* recent, int64_t value) noexcept nogil:
    cdef int place
    for place in range(RECENT):
        if recent[place] == value:
            return place
    return RECENT


cdef inline void _remember(int64_t* recent, int place, int64_t value) noexcept nogil:
    cdef int i
    for i in range(min(place, RECENT - 1), 0, -1):
        recent[i] = recent[i - 1]
    recent[0] = value


cdef inline void _walk(Coder* coder, int mode, int64_t* values, Py_ssize_t count) noexcept nogil:
    cdef Model model
    cdef int64_t recent[RECENT]
    cdef int64_t previous = 0, before = 0, average16 = 0, value = 0, guess
    cdef int history = 0, sign = 0, recalled = 0, place = RECENT
    cdef Py_ssize_t i
    for i in range(<Py_ssize_t>(sizeof(Model) // sizeof(Bit))):
        (<Bit*>&model)[i] = Bit(32768, 0)
    for i in range(RECENT):
        recent[i] = 0
    for i in range(count):
        if Coder is Encoder:
            value = values[i]
        history = (history << 1 | _bit(coder, &model.same[history], value == previous)) & 7
        if history & 1:
            value = previous
        else:
            if mode & 4:
                if Coder is Encoder:
                    place = _find(recent, value)
                recalled = _bit(coder, &model.recalled[recalled], place < RECENT)
                place = _tree(coder, model.place, 3, place) if recalled else RECENT
            if recalled:
                value = recent[place]
            else:
                guess = _predict(mode & 3, previous, before, average16)
                value = guess + _residual(coder, &model, value - guess, &sign)
            if mode & 4:
                _remember(recent, place, previous)
        if Coder is Decoder:
            values[i] = value
        before, previous, average16 = previous, value, _follow(average16, value)


cdef int _choose_mode(const int64_t* values, Py_ssize_t count) noexcept nogil:
    """The predictor, and whether to recall recent values, by a rough count of bits."""
    cdef int64_t cost[8]
    cdef int64_t recent[RECENT]
    cdef int64_t previous = 0, before = 0, average16 = 0, value
    cdef int predictor, place, bits, best = 0
    cdef Py_ssize_t i
    for i in range(8):
        cost[i] = recent[i] = 0
    for i in range(count):
        value = values[i]
        if value != previous and (i & 63) < 24:
            place = _find(recent, value)
            for predictor in range(3):
                bits = _bits(_magnitude(value - _predict(predictor, previous, before, average16)))
                cost[predictor] += 4 * bits + 8
                cost[4 + predictor] += 14 if place < RECENT else 4 * bits + 9
            _remember(recent, place, previous)
        before, previous, average16 = previous, value, _follow(average16, value)
    for i in range(1, 7):
        if i != 3 and cost[i] < cost[best]:
            best = i
    return best


cdef uint8_t* entropy_encode(const int64_t* values, Py_ssize_t count, uint8_t* out) noexcept nogil:
    """Returns the end. `out` needs ENTROPY_BYTES_MAX for each value, and 8 more."""
    cdef Encoder coder = Encoder(0, 0xFFFFFFFFU, out)
    cdef int mode = _choose_mode(values, count)
    _plain(&coder, 3, mode)
    _walk(&coder, mode, <int64_t*>values, count)
    # The decoder reads zeros past the end, so one byte pins a point inside the last range.
    coder.low += TOP - 1
    coder.range = TOP - 1
    _renew(&coder)
    while coder.at > out and (coder.at - 1)[0] == 0:
        coder.at -= 1
    return coder.at


cdef void entropy_decode(
    const uint8_t* at, const uint8_t* end, Py_ssize_t count, int64_t* values
) noexcept nogil:
    """Any bytes decode to some values; the chunk's checksum is what finds damage."""
    cdef Decoder coder = Decoder(0, 0xFFFFFFFFU, at, end)
    cdef int i
    for i in range(4):
        coder.code <<= 8
        if coder.at < end:
            coder.code |= coder.at[0]
            coder.at += 1
    _walk(&coder, <int>_plain(&coder, 3, 0), values, count)
