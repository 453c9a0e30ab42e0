"""One RDMA port's counters, from sysfs."""

import os

from libc.stdint cimport int64_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod, strtoull
from posix.fcntl cimport O_CLOEXEC, O_NONBLOCK, O_RDONLY, open as c_open
from posix.unistd cimport close, read

from fastcol._ringbuf cimport load, store
from fastcol.sources._sampler cimport Channel, Sampler

from fastcol.metrics import BY_NAME, COUNTER_MAX

cdef enum:
    COUNTERS_MAX = 24
    TRAFFIC = 2  # the first counters, which are read each second
    SLOW_S = 10
    PATH_BYTES = 4096
    TEXT_BYTES = 64
    ACTIVE = 4
    ACTIVE_DEFER = 5
    WORDS_IN_MIB_BITS = 18  # traffic is counted in words of four bytes

cdef struct Counter:
    const char* file
    int metric
    uint64_t ceiling  # where it sticks, or 0
    bint wraps, only_infiniband
    uint64_t last, carried

# The metric, its file and the bits at which it sticks. Traffic has 64 on all but the oldest cards.
_STICKING = (
    ("net_tx", b"counters/port_xmit_data", 32),
    ("net_rx", b"counters/port_rcv_data", 32),
    ("link_downs", b"counters/link_downed", 8),
    ("link_recoveries", b"counters/link_error_recovery", 8),
    ("symbol_errors", b"counters/symbol_error", 16),
    ("rx_errors", b"counters/port_rcv_errors", 16),
    ("tx_discards", b"counters/port_xmit_discards", 16),
    ("xmit_wait", b"counters/port_xmit_wait", 32),
)
# The metric, its file and whether it wraps at 32 bits.
_HARDWARE = (
    ("ecn_marked", b"hw_counters/np_ecn_marked_roce_packets", False),
    ("cnp_sent", b"hw_counters/np_cnp_sent", False),
    ("cnp_handled", b"hw_counters/rp_cnp_handled", False),
    ("out_of_sequence", b"hw_counters/out_of_sequence", True),
    ("sequence_errors", b"hw_counters/packet_seq_err", True),
    ("ack_timeouts", b"hw_counters/local_ack_timeout_err", True),
    ("rnr_retries", b"hw_counters/rnr_nak_retry_err", True),
    ("out_of_buffer", b"hw_counters/out_of_buffer", True),
    ("retransmits", b"hw_counters/roce_adp_retrans", True),
)
_NAMES = tuple([row[0] for row in _STICKING + _HARDWARE])

SLOW_INTERVAL_S = SLOW_S
cdef int COUNT = len(_NAMES)
cdef int LINK_UP = BY_NAME["link_up"].id
cdef int LINK_RATE = BY_NAME["link_rate"].id
cdef uint64_t MODULUS = COUNTER_MAX
cdef uint64_t WRAP = 2**32
# A drop is a wrap only if that means a modest increase. Any other is a reset, and stays a drop.
cdef uint64_t WRAP_INCREASE_MAX = 2**28


cdef class PortSampler(Sampler):
    cdef readonly Channel fast, slow
    cdef public bint is_ethernet
    cdef bytes folder_bytes
    cdef const char* folder
    cdef Counter counters[COUNTERS_MAX]
    cdef int64_t stuck_bits

    def __cinit__(self, folder):
        self.folder_bytes = os.fsencode(folder)
        self.folder = self.folder_bytes
        self.fast = Channel(_NAMES[:TRAFFIC], 1)
        self.slow = Channel(("link_up", "link_rate", *_NAMES[TRAFFIC:]), SLOW_S)
        for at, (name, file, trait) in enumerate(_STICKING + _HARDWARE):
            self.counters[at].file = file
            self.counters[at].metric = BY_NAME[name].id
            if at < len(_STICKING):
                self.counters[at].ceiling = (1 << trait) - 1
                self.counters[at].only_infiniband = at >= TRAFFIC
            else:
                self.counters[at].wraps = trait

    @property
    def stuck(self):
        cdef int64_t bits = load(&self.stuck_bits)
        return [name for at, name in enumerate(_NAMES) if bits >> at & 1]

    cdef bint tick(self, int64_t now) noexcept nogil:
        cdef int at
        cdef int64_t stuck_before = self.stuck_bits
        for at in range(TRAFFIC):
            self.read_counter(at)
        self.emit(self.fast, now)
        if now % SLOW_S == 0:
            self.read_link()
            for at in range(TRAFFIC, COUNT):
                # On Ethernet these files are there, but the errors are counted elsewhere.
                if not (self.is_ethernet and self.counters[at].only_infiniband):
                    self.read_counter(at)
            self.emit(self.slow, now)
        return self.stuck_bits != stuck_before

    cdef bint read_text(self, const char* file, char* text) noexcept nogil:
        """Whether it starts with a digit. A file is opened anew, since drivers get reloaded."""
        cdef char path[PATH_BYTES]
        snprintf(path, PATH_BYTES, "%s/%s", self.folder, file)
        cdef int descriptor = c_open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
        if descriptor < 0:
            return False
        cdef Py_ssize_t size = read(descriptor, text, TEXT_BYTES - 1)
        close(descriptor)
        text[max(size, 0)] = 0
        return c"0" <= text[0] <= c"9"

    cdef void read_link(self) noexcept nogil:
        cdef char text[TEXT_BYTES]
        if not self.read_text("state", text):
            return
        cdef bint is_up = ACTIVE <= strtoull(text, NULL, 10) <= ACTIVE_DEFER
        self.put(LINK_UP, is_up, 1)
        # A port that is down shows a default rate.
        if is_up and self.read_text("rate", text):
            self.put(LINK_RATE, strtod(text, NULL), 1)

    cdef void read_counter(self, int at) noexcept nogil:
        cdef char text[TEXT_BYTES]
        cdef Counter* counter = &self.counters[at]
        if not self.read_text(counter.file, text):
            return
        cdef uint64_t reading = strtoull(text, NULL, 10)
        if counter.ceiling and reading == counter.ceiling:
            store(&self.stuck_bits, self.stuck_bits | 1 << at)
            return
        store(&self.stuck_bits, self.stuck_bits & ~(1 << at))
        if counter.wraps and reading < counter.last:
            if counter.last < WRAP and reading + WRAP - counter.last < WRAP_INCREASE_MAX:
                counter.carried += WRAP
            else:
                counter.carried = 0
        counter.last = reading
        if at < TRAFFIC:
            reading >>= WORDS_IN_MIB_BITS
        self.values[counter.metric] = <int64_t>((reading + counter.carried) % MODULUS)
