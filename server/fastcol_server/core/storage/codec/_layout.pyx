"""How time is cut into chunks, and the metric table in a form that native loops can use."""

from libc.stdint cimport int64_t

from fastcol._rollup cimport FLOAT

from fastcol.metrics import FIRST_CUSTOM_ID, METRICS, highest_increase

BLOCK_S, HOUR_S, DAY_S = BLOCK, HOUR, DAY

assert FIRST_CUSTOM_ID == 1024
cdef int kinds[1024]
cdef int64_t alarm_bits[1024]
cdef int64_t increases_max[1024]
for _metric in METRICS:
    kinds[_metric.id] = _metric.kind
    alarm_bits[_metric.id] = _metric.alarm_bits
    increases_max[_metric.id] = highest_increase(_metric)


cdef int kind_of(int metric) noexcept:
    return kinds[metric] if 0 <= metric < 1024 else FLOAT


cdef int64_t alarm_bits_of(int metric) noexcept:
    return alarm_bits[metric] if 0 <= metric < 1024 else 0


cdef int64_t increase_max_of(int metric) noexcept:
    return increases_max[metric] if 0 <= metric < 1024 else 0


cdef class Wanted:
    def __init__(self, metrics):
        self.picks = {}
        self.places = {metric: place for place, metric in enumerate(metrics)}
        for metric, place in self.places.items():
            if 0 <= metric < 1024:
                self.table[metric] = place + 1

    cdef bytes pick(self, tuple metrics):
        """A byte for each metric up to the last that is wanted, which is 1 for those that are."""
        found = self.picks.get(metrics)
        if found is None:
            found = bytes([self.place(metric) >= 0 for metric in metrics]).rstrip(b"\0")
            self.picks[metrics] = found
        return found

    cdef int place(self, int metric) except -2:
        """The metric's place in the list, or -1."""
        return self.table[metric] - 1 if 0 <= metric < 1024 else self.places.get(metric, -1)
