from libc.stdint cimport int64_t

ctypedef struct Row:
    int64_t span
    double value


cdef class Device:
    cdef public object info
    cdef readonly int64_t start, latest, end  # of the samples in the last buffer
    cdef readonly int64_t interval  # that one of its series last had, or 0
    cdef object kind, entity
    cdef list pieces
    cdef list ids  # every record has all its table metrics, so that ingest meets few lists
    cdef double[2] memory  # the latest readings of used and free, in MiB
    cdef int64_t[2] memory_times
    cdef double reserved  # by the driver, which seldom changes it
    cdef double size  # their sum when they last were of one time, or 0


cdef class Column:
    cdef Device device
    cdef object name, origin
    cdef int id, rank  # the id of a custom metric is 0
    cdef int place, among  # in its device's ids, while there are so many
    cdef double scale, low, high, highest
    cdef bint lacks_zero, is_counter
    cdef bint always_rises  # so a reading that repeats the last has not been refreshed
    cdef int64_t until  # so long it stays with the series that has this rank and origin


cdef class Claim:
    cdef readonly object info
    cdef int64_t start, end  # the range that was last passed on


cdef class Track:
    cdef public object info
    cdef public bint is_fresh
    cdef Column column
    cdef Claim claim
    cdef object origin
    cdef double factor, last_value, last_told, to_mib
    cdef Track size
    cdef object dips, spread  # once a counter has shown a need for them
    cdef double last_read
    cdef int64_t read_ms
    cdef int rank
    cdef bint is_recovery, has_blanks, has_role, tells_changes, is_learnt, is_reserved
    cdef int64_t last_ms, last_span, interval, candidate, told_until

    cdef bint learn(self, int64_t gap_ms) noexcept
    cdef double stored(self, double value) noexcept
    cdef bint is_possible(self, double value) noexcept


cdef class _Piece:
    cdef Track track
    cdef Py_ssize_t first, count, repeated  # the first `repeated` rows have been sent before
    cdef int64_t start, interval, latest, end


cdef class SampleBuffer:
    cdef readonly dict refused, untimely, crowded  # each track's count of samples
    cdef readonly Py_ssize_t samples, impossible
    cdef Row* rows
    cdef Py_ssize_t count, room
    cdef list pieces
    cdef _Piece piece
    cdef int64_t stated, latest_ms

    cdef int take(self, Track track, int64_t ms, double value) except -1
    cdef int take_counter(self, Track track, int64_t ms, double value) except -1
    cdef int finish_spread(self, Track track) except -1
    cdef int line_up(self, Track track, int64_t ms, double value) except -1
    cdef int begin(self, Track track, int64_t start) except -1
    cdef int put(self, int64_t start, int64_t span, double value) except -1
    cdef void note_memory(self, _Piece piece) noexcept
    cdef int add_size(self, _Piece beside) except -1
    cdef bint wins(self, _Piece piece, Column column) except -1
    cdef bint has_news(self, _Piece piece) noexcept
    cdef list readings(self, _Piece piece)
    cdef bint are_alike(self, _Piece a, _Piece b) noexcept
    cdef object shape(self, _Piece piece)
    cdef tuple records(self, Device device)
    cdef Py_ssize_t write(self, Device device, list pieces, list known, list custom) except -1
    cdef bytes packed(self, list ids, list pieces)
    cdef dict listed(self, list pieces)
