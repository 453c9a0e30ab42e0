"""The encoder's search for a column's forecast. Any choice decodes; a good one is smaller."""

from libc.math cimport exp2, fabs, frexp, isfinite, ldexp, log2, lrint
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from fastcol.wire._bits cimport bit_length
from fastcol_server.core.storage.codec._entropy cimport PULL_BITS, RECENT, Forecast, follow

cdef extern from *:
    int __builtin_popcountll(unsigned long long) noexcept nogil

cdef enum:
    TRIALS = 64  # of the rows where the value changes
    ROUNDS = 3
    GUIDE_BITS = 32  # what naming a guide costs

ctypedef struct Trials:
    int count
    double step[TRIALS]  # what is to be foreseen
    double terms[3][TRIALS]  # the pull, and the guide's step and level
    bint recalled[TRIALS]

cdef double N_LOG_N[TRIALS + 1]
for _n in range(1, TRIALS + 1):
    N_LOG_N[_n] = _n * log2(_n)


cdef bint keeps_rising(const int64_t* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, halts = 0
    for i in range(1, count):
        halts += values[i] <= values[i - 1]
        if halts > count // 16:
            return False
    return True


cdef void note_moves(Moves* moves, const int64_t* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, word, lag = keeps_rising(values, count)
    cdef int64_t step
    cdef uint64_t rises, falls
    moves.count = 0
    for word in range(MOVE_WORDS):
        rises = falls = 0
        for i in range(max(2, 64 * word), min(count, 64 * word + 64)):
            step = values[i] - values[i - 1] - lag * (values[i - 1] - values[i - 2])
            rises, falls = 2 * rises + (step > 0), 2 * falls + (step < 0)
        moves.rises[word], moves.falls[word] = rises, falls
        moves.count += __builtin_popcountll(rises | falls)
    if lag:
        moves.count = -moves.count  # its steps can be guided, but its readings guide nothing


cdef double likeness(const Moves* column, const Moves* guide) noexcept nogil:
    """How far they move together or against each other, as a square of standard deviations."""
    cdef int agreement = 0, word
    if guide.count <= 0 or column.count == 0:
        return 0
    for word in range(MOVE_WORDS):
        agreement += __builtin_popcountll(
            column.rises[word] & guide.rises[word] | column.falls[word] & guide.falls[word]
        ) - __builtin_popcountll(
            column.rises[word] & guide.falls[word] | column.falls[word] & guide.rises[word]
        )
    return <double>agreement * agreement / guide.count


cdef Py_ssize_t _gather(
    Trials* trials, const int64_t* values, Py_ssize_t count, const int64_t* guide
) noexcept nogil:
    """Takes changes from all along the column, and returns how many it has."""
    cdef int64_t recent[RECENT]
    cdef int64_t average = 0, guide_average = 0 if guide == NULL else 256 * guide[0]
    cdef Py_ssize_t i, changes = 0, seen = 0, credit = 0
    cdef int at = 0, place
    cdef bint recalled
    memset(recent, 0, sizeof(recent))
    for i in range(1, count):
        changes += values[i] != values[i - 1]
    for i in range(1, count):
        if values[i] != values[i - 1]:
            credit += TRIALS
            if credit >= changes:
                credit -= changes
                trials.step[at] = values[i] - values[i - 1]
                trials.terms[0][at] = (average - 256 * values[i - 1]) / 256.0
                trials.terms[1][at] = trials.terms[2][at] = 0
                if guide != NULL:
                    trials.terms[1][at] = guide[i] - guide[i - 1]
                    trials.terms[2][at] = (256 * guide[i - 1] - guide_average) / 256.0
                recalled = False
                for place in range(RECENT):
                    recalled |= recent[place] == values[i]
                trials.recalled[at] = recalled
                at += 1
            recent[seen & (RECENT - 1)] = values[i - 1]
            seen += 1
        average = follow(average, values[i])
        if guide != NULL:
            guide_average = follow(guide_average, guide[i])
    trials.count = at
    return changes


cdef inline double _miss(const Trials* trials, int i, const double* weights) noexcept nogil:
    return trials.step[i] - (
        weights[0] * trials.terms[0][i]
        + weights[1] * trials.terms[1][i]
        + weights[2] * trials.terms[2][i]
    )


cdef inline int _length(double miss) noexcept nogil:
    return bit_length(<int64_t>min(2 * fabs(miss), 4e18))


cdef void _fit(const Trials* trials, bint guided, double* weights) noexcept nogil:
    """Least squares that heed large misses less, as a code's length does."""
    cdef double aa, ab, ac, bb, bc, cc, ay, by, cy, a, b, c, y, miss, usual, share
    cdef int i, lengths
    weights[0] = weights[1] = weights[2] = 0
    for _ in range(ROUNDS - (not guided)):
        lengths = 0
        for i in range(trials.count):
            lengths += _length(_miss(trials, i, weights))
        usual = exp2(2.0 * lengths / trials.count - 3)
        aa = bb = cc = 1e-9
        ab = ac = bc = ay = by = cy = 0
        for i in range(trials.count):
            miss = _miss(trials, i, weights)
            share = 1 / (usual + miss * miss)
            a, b, c, y = trials.terms[0][i], trials.terms[1][i], trials.terms[2][i], trials.step[i]
            aa, ay = aa + share * a * a, ay + share * a * y
            if guided:
                ab, ac, bb = ab + share * a * b, ac + share * a * c, bb + share * b * b
                bc, cc = bc + share * b * c, cc + share * c * c
                by, cy = by + share * b * y, cy + share * c * y
        bb, bc, by = bb - ab * ab / aa, bc - ab * ac / aa, by - ab * ay / aa
        cc, cy = cc - ac * ac / aa - bc * bc / bb, cy - ac * ay / aa - bc * by / bb
        weights[2] = cy / cc
        weights[1] = (by - bc * weights[2]) / bb
        weights[0] = (ay - ab * weights[1] - ac * weights[2]) / aa
        if not isfinite(weights[0] + weights[1] + weights[2]):
            weights[0] = weights[1] = weights[2] = 0
            return


cdef inline int64_t _as_byte(double weight, int scale) noexcept nogil:
    return lrint(max(-127.0, min(ldexp(weight, scale), 127.0)))


cdef double _appraise(const Trials* trials, double* weights, Forecast* forecast) noexcept nogil:
    """Fills in the forecast that comes nearest to the weights, and gives the trials' bits."""
    cdef int counts[2][64]  # of each length: among all trials, and among those not recalled
    cdef double bits[2]
    cdef int lengths[2]
    cdef int i, length, exponent, recalled = 0, longest = 0
    frexp(max(fabs(weights[1]), fabs(weights[2])), &exponent)
    forecast.scale = max(0, min(7 - exponent, SCALE_MAX))
    forecast.pull = _as_byte(weights[0], PULL_BITS)
    forecast.with_step = _as_byte(weights[1], forecast.scale)
    forecast.with_level = _as_byte(weights[2], forecast.scale)
    weights[0] = ldexp(forecast.pull, -PULL_BITS)
    weights[1] = ldexp(forecast.with_step, -forecast.scale)
    weights[2] = ldexp(forecast.with_level, -forecast.scale)
    memset(counts, 0, sizeof(counts))
    for i in range(trials.count):
        length = _length(_miss(trials, i, weights))
        longest = max(longest, length)
        counts[0][length] += 1
        counts[1][length] += not trials.recalled[i]
        recalled += trials.recalled[i]
    for i in range(2):
        bits[i], lengths[i] = N_LOG_N[trials.count], 0
        for length in range(longest + 1):
            bits[i] += counts[i][length] * max(0, length - 1) - N_LOG_N[counts[i][length]]
            lengths[i] += counts[i][length] * length
    bits[1] += 2.2 * recalled - N_LOG_N[recalled] + 4
    forecast.recalls = bits[1] < bits[0]
    length = lengths[forecast.recalls] * 2 // max(1, trials.count - recalled * forecast.recalls)
    forecast.shift = max(0, min((length - 1) // 2 - 2, SHIFT_MAX))
    return bits[forecast.recalls]


cdef Forecast choose_forecast(
    const int64_t* values, Py_ssize_t count, const int64_t* guide
) noexcept nogil:
    cdef Trials trials
    cdef Py_ssize_t changes = _gather(&trials, values, count, guide)
    cdef Forecast best, other
    cdef double weights[3]
    cdef double least, bits
    cdef int guided
    memset(weights, 0, sizeof(weights))
    best.guide = NULL
    least = _appraise(&trials, weights, &best)
    for guided in range(1 + (guide != NULL) if changes else 0):
        _fit(&trials, guided, weights)
        bits = _appraise(&trials, weights, &other)
        if guided:  # a guide also tells when the column rests, which the trials leave out
            bits += (GUIDE_BITS - 0.25 * min(changes, count - changes)) * trials.count / changes
        if bits < least:
            least, best = bits, other
            best.guide = guide if guided else NULL
    return best
