"""What native samplers share: the clock loop, range checks, and the rings they write to."""

from libc.math cimport floor
from libc.stdint cimport int64_t, INT64_MIN
from posix.time cimport CLOCK_REALTIME, clock_gettime, nanosleep, timespec

from fastcol._ringbuf cimport Ring, load, store

from fastcol.metrics import ACTIVITIES, ACTIVITY_OVERSHOOT, BY_NAME, METRICS

cdef int64_t SECOND_NS = 1_000_000_000
cdef int64_t STALE_NS = 2 * SECOND_NS
cdef int64_t SLOW_STALE_NS = 10 * SECOND_NS
cdef int RING_S = 120
cdef int64_t DELAY_NS = 0

cdef double LOW[SLOTS]
cdef double HIGH[SLOTS]
cdef double CEILING[SLOTS]  # a reading between HIGH and this is stored as HIGH
cdef double SCALE[SLOTS]
for _metric in METRICS:
    assert _metric.id < SLOTS
    LOW[_metric.id], HIGH[_metric.id], SCALE[_metric.id] = _metric.low, _metric.high, _metric.scale
    CEILING[_metric.id] = _metric.high * (ACTIVITY_OVERSHOOT if _metric.name in ACTIVITIES else 1)


def delay_ticks(double seconds):
    global DELAY_NS
    DELAY_NS = <int64_t>(seconds * SECOND_NS)


cdef class Channel(Ring):
    def __init__(self, names, int interval):
        self.metrics = tuple([BY_NAME[name] for name in names])
        if not 0 < len(self.metrics) < SLOTS or interval < 1 or WINDOW_S % interval:
            raise ValueError("a channel needs metrics, and an interval that divides 30 s")
        Ring.__init__(self, 1 + len(self.metrics), RING_S // interval)
        self.interval = interval
        for column, metric in enumerate(self.metrics):
            self.ids[column] = metric.id


cdef class Sampler:
    def __cinit__(self):
        for slot in range(SLOTS):
            self.values[slot] = INT64_MIN

    cdef bint tick(self, int64_t now) noexcept nogil:
        """Read the second that ends at `now`. True if the owner should look at the sampler."""
        return False

    cdef bint step(self, int64_t now) noexcept nogil:
        store(&self.busy_since_ns, monotonic_ns())
        cdef bint changed = self.tick(now)
        cdef bint stalled = monotonic_ns() - self.busy_since_ns > STALE_NS
        store(&self.busy_since_ns, 0)
        self.last_tick, self.clock_was_set = now, False
        return changed or stalled

    cdef int64_t wall_ns(self) noexcept nogil:
        cdef timespec now
        clock_gettime(CLOCK_REALTIME, &now)
        cdef int64_t wall_ns = now.tv_sec * SECOND_NS + now.tv_nsec - DELAY_NS
        cdef int64_t offset_ns = wall_ns - monotonic_ns()
        self.clock_was_set |= not -SECOND_NS < offset_ns - self.clock_offset_ns < SECOND_NS
        self.clock_offset_ns = offset_ns
        return wall_ns

    cdef void reject(self) noexcept nogil:
        store(&self.rejections, self.rejections + 1)

    cdef void put(self, int metric, double reading, double factor) noexcept nogil:
        """`factor` turns the reading into the metric's unit."""
        cdef double value = floor(reading * factor * SCALE[metric] + 0.5)
        if LOW[metric] <= value <= CEILING[metric] and not is_blank(reading):
            self.values[metric] = <int64_t>min(value, HIGH[metric])
        else:
            self.reject()

    cdef void emit(self, Channel channel, int64_t time) noexcept nogil:
        cdef int64_t row[SLOTS]
        cdef int column
        cdef bint found = False
        row[0] = time
        for column in range(1, channel.width):
            row[column] = self.values[channel.ids[column - 1]]
            self.values[channel.ids[column - 1]] = INT64_MIN
            found |= row[column] != INT64_MIN
        # What a call returns after a hang says nothing of the time at which it was made.
        cdef int64_t limit_ns = STALE_NS if channel.interval == 1 else SLOW_STALE_NS
        if found and monotonic_ns() - self.busy_since_ns <= limit_ns:
            channel.push_row(row)

    def sample(self, int64_t now):
        cdef bint changed
        with nogil:
            changed = self.step(now)
        return changed

    def run(self, int ticks):
        cdef timespec pause
        cdef int64_t now_ns, now
        pause.tv_sec = 0
        with nogil:
            while ticks > 0 and not load(&self.stopping):
                # A relative sleep, so that a step of the wall clock cannot lengthen it.
                pause.tv_nsec = SECOND_NS - max(self.wall_ns() % SECOND_NS, 1)
                if nanosleep(&pause, NULL) or load(&self.stopping):
                    continue
                now_ns = self.wall_ns()
                now = now_ns // SECOND_NS
                # Skip a second that is half over, or that a small step back brings round again.
                if now_ns % SECOND_NS > SECOND_NS // 2 or 0 <= self.last_tick - now < WINDOW_S:
                    continue
                ticks = 0 if self.step(now) else ticks - 1

    def stop(self):
        store(&self.stopping, 1)

    @property
    def busy_s(self):
        cdef int64_t since = load(&self.busy_since_ns)
        return (monotonic_ns() - since) * 1e-9 if since else 0.0

    @property
    def rejected(self):
        return load(&self.rejections)
