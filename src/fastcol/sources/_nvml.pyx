"""Samples one GPU and its MIG instances through NVML, without the GIL and without allocating."""

from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_allocate_lock, PyThread_release_lock, PyThread_type_lock
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t, uintptr_t, INT64_MIN, UINT32_MAX
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memset

from fastcol._ringbuf cimport load
from fastcol.sources._nvml_abi cimport *
from fastcol.sources._nvml_processes cimport PROCESSES_MAX, ProcessList, follow_processes
from fastcol.sources._sampler cimport SLOTS, WINDOW_S, Channel, Sampler, is_blank, monotonic_ns

from fastcol.metrics import BY_NAME

cdef extern from "pythread.h":
    bint PyThread_acquire_lock_timed(PyThread_type_lock, long long us, int intr) noexcept nogil

cdef extern from *:
    """
    #define fastcol_add(at, amount) __atomic_add_fetch(at, amount, __ATOMIC_RELAXED)
    """
    void add "fastcol_add" (int64_t* at, int64_t amount) noexcept nogil

GPM_IDS = {
    "sm_active": 2, "sm_occupancy": 3, "tensor_active": 5, "dram_active": 10,
    "fp64_active": 11, "fp32_active": 12, "fp16_active": 13,
    "pcie_tx": 20, "pcie_rx": 21, "nvlink_tx": 61, "nvlink_rx": 60,
}
FIELD_IDS = {
    "energy": 83, "mem_temp": FIELD_MEMORY_TEMP,
    "ecc_corrected": FIELD_ECC_CORRECTED, "ecc_uncorrected": FIELD_ECC_UNCORRECTED,
    "remap_corrected": 142, "remap_uncorrected": 143, "remap_pending": 144, "remap_failed": 145,
    "reset_required": FIELD_RECOVERY_ACTION, "pcie_replays": 94,
}
# Replay, recovery and CRC; then what stands for them from Blackwell on.
LINK_ERROR_IDS = (161, 162, 163, 208, 211, 215)
# An instance has no utilisation. A whole GPU's says the same as its engine's activity.
_INSTANCE_GPM_IDS = {**GPM_IDS, "engine_active": 1}
INSTANCE_METRICS = ("mem_used", "mem_total", *_INSTANCE_GPM_IDS)
FAST_METRICS = (
    "gpu_util", "mem_util", "power", "temp", "sm_clock", "mem_clock", "throttle",
    "mem_used", "mem_total", *GPM_IDS,
)
SLOW_METRICS = ("power_limit", "nvlink_errors", *FIELD_IDS)

cdef enum:
    GPM_COUNT = 11
    FIELD_COUNT = 10
    INSTANCES_MAX = 16
    ERRORS_A_LINK = 3
    SUSPECT_AFTER_S = 5
    ASK_AGAIN_WINDOWS = 10  # for what was unsupported
    # How far into a tick it may wait for a lock, whose holder may hang.
    GPM_WAIT_US = 400_000
    FIELD_WAIT_US = 800_000
    # Calls are known by the id of their first metric; these two have slots of their own.
    GPM = 63  # a bit of a 64-bit mask, and the id of no metric of a GPU
    LINK_TRAFFIC = 62

cdef int GPU_UTIL = BY_NAME["gpu_util"].id, MEM_UTIL = BY_NAME["mem_util"].id
cdef int MEM_USED = BY_NAME["mem_used"].id, MEM_TOTAL = BY_NAME["mem_total"].id
cdef int POWER = BY_NAME["power"].id, POWER_LIMIT = BY_NAME["power_limit"].id
cdef int SM_CLOCK = BY_NAME["sm_clock"].id, MEM_CLOCK = BY_NAME["mem_clock"].id
cdef int TEMP = BY_NAME["temp"].id, THROTTLE = BY_NAME["throttle"].id
cdef int ENERGY = BY_NAME["energy"].id, SM_ACTIVE = BY_NAME["sm_active"].id
cdef int LINK_TX = BY_NAME["nvlink_tx"].id, LINK_RX = BY_NAME["nvlink_rx"].id
cdef int LINK_ERRORS = BY_NAME["nvlink_errors"].id, NEEDS_RESET = BY_NAME["reset_required"].id
cdef int[GPM_COUNT + 1] GPM_METRICS = [BY_NAME[name].id for name in _INSTANCE_GPM_IDS]
cdef int[FIELD_COUNT] FIELD_METRICS = [BY_NAME[name].id for name in FIELD_IDS]
cdef int[FIELD_COUNT] FIELDS = list(FIELD_IDS.values())
cdef int[2 * ERRORS_A_LINK] LINK_ERROR_FIELDS = list(LINK_ERROR_IDS)
cdef double MIB = 2.0**-20

# Two GPM samples at once crash the driver, even for different GPUs. Two reads of fields at once
# give wrong answers. So each kind has one lock for the process.
cdef PyThread_type_lock GPM_LOCK = PyThread_allocate_lock(), FIELD_LOCK = PyThread_allocate_lock()
cdef int64_t DRIVER_NS = 0

# A whole GPU or a MIG instance. The masks have a bit for each call.
ctypedef struct Unit:
    void* device
    PyObject* channel  # borrowed
    int instance  # -1 for a whole GPU
    uint64_t worked
    uint64_t unsupported  # tried every few minutes
    uint64_t resting  # forbidden, or unsupported after it worked: tried once a window
    void* gpm_earlier
    void* gpm_later
    int64_t gpm_time
    ProcessList processes


def driver_seconds():
    return load(&DRIVER_NS) * 1e-9


cdef void forget_refusals(Unit* unit, bint unsupported_too) noexcept nogil:
    unit.resting = 0
    if unsupported_too:
        unit.unsupported = 0
        unit.processes.is_unsupported = False


cdef class GpuSampler(Sampler):
    cdef readonly Channel fast, slow, traffic
    cdef readonly int lost
    cdef readonly bint suspect, has_gpm
    cdef list instance_channels
    cdef Api api
    cdef Unit gpu
    cdef Unit instances[INSTANCES_MAX]
    cdef GpmRequest* request
    cdef int codes[SLOTS]
    cdef uint32_t* pids  # for each unit in turn; only the pages in use take memory
    cdef bint has_other_processes, has_old_temperature
    cdef int instance_count, failure, denial, answers, contradictions
    cdef int links, link_family, link_answers
    cdef int64_t window, traffic_window, waited_ns
    cdef double limit_mw, tx_kib, rx_kib

    def __cinit__(self, uintptr_t library, uintptr_t device, str driver):
        self.api = bind(library, driver)
        self.gpu.device, self.gpu.instance = <void*>device, -1
        self.fast, self.slow = Channel(FAST_METRICS, 1), Channel(SLOW_METRICS, WINDOW_S)
        self.traffic = Channel(("nvlink_tx", "nvlink_rx"), WINDOW_S)
        self.links = self.window = -1
        self.request = <GpmRequest*>calloc(1, sizeof(GpmRequest))
        self.pids = <uint32_t*>malloc((1 + INSTANCES_MAX) * PROCESSES_MAX * sizeof(uint32_t))
        if self.request == NULL or self.pids == NULL:
            raise MemoryError
        self.gpu.processes.pids = self.pids
        for i, gpm_id in enumerate(_INSTANCE_GPM_IDS.values()):
            self.request.metrics[i].id = gpm_id

    def __dealloc__(self):
        free(self.request)
        free(self.pids)

    def set_instances(self, instances):
        if len(instances) > INSTANCES_MAX:
            raise ValueError(f"{len(instances)} MIG instances are over {INSTANCES_MAX}")
        cdef int i
        with nogil:
            for i in range(self.instance_count):
                self.free_gpm(&self.instances[i])
        self.instance_count = 0
        memset(self.instances, 0, sizeof(self.instances))
        self.instance_channels = []
        for i, (device, instance, channel) in enumerate(instances):
            self.instance_channels.append(<Channel?>channel)
            self.instances[i].device = <void*><uintptr_t>device
            self.instances[i].instance = instance
            self.instances[i].channel = <PyObject*>channel
            self.instances[i].processes.pids = self.pids + (1 + i) * PROCESSES_MAX
        self.instance_count = len(instances)
        self.gpu.unsupported = 0  # what the whole GPU supports depends on its MIG mode
        memset(&self.gpu.processes, 0, sizeof(ProcessList))
        self.gpu.processes.pids = self.pids

    def close(self):
        self.set_instances([])
        with nogil:
            self.free_gpm(&self.gpu)

    def processes(self, int slot):
        if slot >= self.instance_count:
            raise IndexError(slot)
        cdef ProcessList* known = &(&self.gpu if slot < 0 else &self.instances[slot]).processes
        return frozenset([known.pids[i] for i in range(known.count)]) if known.is_known else None

    def code(self, name):
        if name in GPM_IDS and self.codes[GPM]:
            return self.codes[GPM]
        name = {"mem_util": "gpu_util", "mem_total": "mem_used"}.get(name, name)
        return self.codes[BY_NAME[name].id]

    cdef bint wants(self, Unit* unit, int call) noexcept nogil:
        return self.failure != GPU_IS_LOST and not (unit.unsupported | unit.resting) >> call & 1

    cdef bint answered(self, Unit* unit, int call, int code) noexcept nogil:
        cdef uint64_t bit = 1ULL << call
        if unit.instance < 0:
            self.codes[call] = code
        if code == SUCCESS:
            unit.worked |= bit
            self.answers += 1
        elif is_unsupported(code) and not unit.worked & bit:
            unit.unsupported |= bit
        elif is_unsupported(code):
            unit.resting |= bit
        elif code in (NO_PERMISSION, BLOCKED):
            unit.resting |= bit
            self.denial = code
        else:
            self.failure = code
        return code == SUCCESS

    cdef bint take(self, PyThread_type_lock lock, int64_t until_us) noexcept nogil:
        cdef int64_t began_ns = monotonic_ns()
        cdef int64_t left_us = until_us - (began_ns - self.busy_since_ns) // 1000
        cdef bint is_taken = PyThread_acquire_lock_timed(lock, max(left_us, 0), 0)
        self.waited_ns += monotonic_ns() - began_ns
        return is_taken

    cdef bint tick(self, int64_t now) noexcept nogil:
        cdef int i, was_lost = self.lost
        cdef bint was_suspect = self.suspect, stale = False
        # A window's readings may come one second late; any later, and they are a gap.
        cdef bint slow = now % WINDOW_S <= 1 and now // WINDOW_S != self.window
        cdef bint asks_all = slow and now // WINDOW_S % ASK_AGAIN_WINDOWS == 0
        self.failure = self.denial = self.answers = self.has_other_processes = self.waited_ns = 0
        if slow or was_lost:
            forget_refusals(&self.gpu, asks_all)
            for i in range(self.instance_count):
                forget_refusals(&self.instances[i], asks_all)
        if self.clock_was_set:  # earlier readings are not as old as their times say
            self.traffic_window = self.gpu.gpm_time = 0
            for i in range(self.instance_count):
                self.instances[i].gpm_time = 0
        if self.last_tick == 0:
            self.read_power_limit()
        # Calls without a lock come first, so that a GPU that has hung stops there.
        self.read_memory(&self.gpu)
        self.read_fast()
        self.read_activity(&self.gpu, now)
        if not self.instance_count:
            self.read_processes(&self.gpu, now)
        self.check_activity()
        self.emit(self.fast, now - 1)
        if self.failure == GPU_IS_LOST or not self.answers:
            self.lost = self.failure or self.denial or UNKNOWN
        else:
            self.lost = 0
            for i in range(self.instance_count):
                stale |= not self.read_instance(&self.instances[i], now)
        if slow:
            self.read_window(now)
        add(&DRIVER_NS, monotonic_ns() - self.busy_since_ns - self.waited_ns)
        stale |= self.has_other_processes
        return stale or self.suspect != was_suspect or self.lost != was_lost

    cdef void read_fast(self) noexcept nogil:
        cdef Unit* gpu = &self.gpu
        cdef Api* api = &self.api
        cdef Utilization rates
        cdef Temperature heat = Temperature(TEMPERATURE_V1, SENSOR_GPU, 0)
        cdef uint32_t number
        cdef uint64_t reasons
        cdef int code
        if self.wants(gpu, GPU_UTIL):
            if self.answered(gpu, GPU_UTIL, api.utilization(gpu.device, &rates)):
                self.put(GPU_UTIL, rates.gpu, 1)
                self.put(MEM_UTIL, rates.memory, 1)
        if self.wants(gpu, POWER):
            if self.answered(gpu, POWER, api.power(gpu.device, &number)):
                self.put(POWER, number, 0.001)
        if self.wants(gpu, TEMP):
            code = FUNCTION_NOT_FOUND
            if not self.has_old_temperature:
                code = api.temperature_v(gpu.device, &heat)
            if is_unsupported(code):
                code = api.temperature(gpu.device, SENSOR_GPU, &heat.celsius)
                self.has_old_temperature = code == SUCCESS
            if self.answered(gpu, TEMP, code):
                # All ones is a blank, not one degree of frost.
                self.put(TEMP, <double>UINT32_MAX if heat.celsius == -1 else heat.celsius, 1)
        if self.wants(gpu, SM_CLOCK):
            if self.answered(gpu, SM_CLOCK, api.clock(gpu.device, CLOCK_SM, &number)):
                self.put(SM_CLOCK, number, 1)
        if self.wants(gpu, MEM_CLOCK):
            if self.answered(gpu, MEM_CLOCK, api.clock(gpu.device, CLOCK_MEMORY, &number)):
                self.put(MEM_CLOCK, number, 1)
        if self.wants(gpu, THROTTLE):
            if self.answered(gpu, THROTTLE, api.clock_reasons(gpu.device, &reasons)):
                self.put(THROTTLE, reasons, 1)

    cdef void read_memory(self, Unit* unit) noexcept nogil:
        cdef MemoryV2 memory = MemoryV2(MEMORY_V2, 0, 0, 0, 0)
        cdef MemoryV1 older
        if not self.wants(unit, MEM_USED):
            return
        cdef int code = self.api.memory_v2(unit.device, &memory)
        if code == FUNCTION_NOT_FOUND or code == VERSION_MISMATCH:
            code = self.api.memory_v1(unit.device, &older)
            memory.used, memory.total = older.used, older.total
        if self.answered(unit, MEM_USED, code):
            self.put(MEM_USED, memory.used, MIB)
            self.put(MEM_TOTAL, memory.total, MIB)

    cdef void read_processes(self, Unit* unit, int64_t now) noexcept nogil:
        if self.failure != GPU_IS_LOST:
            self.has_other_processes |= follow_processes(
                &unit.processes, self.api.processes, unit.device, self.values[MEM_USED], now
            )

    cdef bint read_instance(self, Unit* unit, int64_t now) noexcept nogil:
        """False if the handle has gone stale, or now belongs to another instance."""
        cdef int32_t instance = -1
        if self.api.instance_id(unit.device, &instance) or instance != unit.instance:
            return False
        self.read_activity(unit, now)
        self.read_memory(unit)
        self.read_processes(unit, now)
        self.emit(<Channel>unit.channel, now - 1)
        return True

    cdef int allocate_gpm(self, Unit* unit) noexcept nogil:
        cdef GpmSupport support = GpmSupport(GPM_V1, 0)
        cdef int code = self.api.gpm_support(self.gpu.device, &support)
        if code == SUCCESS and not support.supported:
            return NOT_SUPPORTED
        self.has_gpm |= code == SUCCESS
        if code == SUCCESS and unit.gpm_earlier == NULL:
            code = self.api.gpm_alloc(&unit.gpm_earlier)
        return code if code else self.api.gpm_alloc(&unit.gpm_later)

    cdef void free_gpm(self, Unit* unit) noexcept nogil:
        if unit.gpm_earlier != NULL:
            self.api.gpm_free(unit.gpm_earlier)
        if unit.gpm_later != NULL:
            self.api.gpm_free(unit.gpm_later)
        unit.gpm_earlier = unit.gpm_later = NULL
        unit.gpm_time = 0

    cdef void read_activity(self, Unit* unit, int64_t now) noexcept nogil:
        cdef GpmRequest* request = self.request
        cdef int i, code = SUCCESS
        if not self.wants(unit, GPM):
            return
        if unit.gpm_later == NULL:
            code = self.allocate_gpm(unit)
        if code == SUCCESS:
            if not self.take(GPM_LOCK, GPM_WAIT_US):
                self.codes[GPM] = TIMEOUT
                return
            if unit.instance < 0:
                code = self.api.gpm_sample(unit.device, unit.gpm_later)
            else:
                code = self.api.gpm_instance_sample(self.gpu.device, unit.instance, unit.gpm_later)
            PyThread_release_lock(GPM_LOCK)
        if not self.answered(unit, GPM, code):
            return
        # After a gap the pair would give a mean over the gap, not over this second.
        if unit.gpm_time == now - 1:
            request.version, request.count = GPM_V1, GPM_COUNT + (unit.instance >= 0)
            request.earlier, request.later = unit.gpm_earlier, unit.gpm_later
            if self.answered(unit, GPM, self.api.gpm_metrics(request)):
                for i in range(<int>request.count):
                    if unit.instance < 0:
                        self.codes[GPM_METRICS[i]] = request.metrics[i].code
                    if request.metrics[i].code == SUCCESS:
                        self.put(GPM_METRICS[i], request.metrics[i].value, 1)
        unit.gpm_earlier, unit.gpm_later = unit.gpm_later, unit.gpm_earlier
        unit.gpm_time = now

    cdef void check_activity(self) noexcept nogil:
        """Withhold GPM's values where they say idle of a GPU that is plainly at work."""
        cdef int i
        cdef int64_t power = self.values[POWER]  # hundredths of a watt
        cdef bint hot = power == INT64_MIN or power * 10 >= self.limit_mw / 3
        if self.values[SM_ACTIVE] == 0 and self.values[GPU_UTIL] >= 90_00 and hot:
            self.contradictions = min(self.contradictions + 1, SUSPECT_AFTER_S)
            self.suspect |= self.contradictions == SUSPECT_AFTER_S
        else:
            self.contradictions = 0
            self.suspect &= self.values[SM_ACTIVE] <= 0
        if self.contradictions or self.suspect:
            for i in range(GPM_COUNT):
                self.values[GPM_METRICS[i]] = INT64_MIN

    cdef bint read_power_limit(self) noexcept nogil:
        cdef uint32_t limit_mw
        if not self.wants(&self.gpu, POWER_LIMIT):
            return False
        cdef int code = self.api.power_limit(self.gpu.device, &limit_mw)
        if not self.answered(&self.gpu, POWER_LIMIT, code):
            return False
        self.limit_mw = limit_mw
        return True

    cdef void ask(self, Field* fields, int count) noexcept nogil:
        """Needs FIELD_LOCK. Each entry gets its own code, also when the whole call fails."""
        cdef int i, code = SUCCESS
        for i in range(count):
            fields[i].code = UNKNOWN
        if count:
            code = self.api.fields(self.gpu.device, count, fields)
        for i in range(count):
            if code:
                fields[i].code = code
            else:
                correct_field(&fields[i])

    cdef void read_window(self, int64_t now) noexcept nogil:
        cdef bint has_lock = self.take(FIELD_LOCK, FIELD_WAIT_US)
        if not has_lock and now % WINDOW_S == 0:
            return  # the next second is soon enough
        self.window = now // WINDOW_S
        if has_lock:
            self.read_fields()
            if self.wants(&self.gpu, LINK_ERRORS):
                self.read_link_errors()
            if self.gpu.unsupported >> GPM & 1 and self.wants(&self.gpu, LINK_TRAFFIC):
                self.read_link_traffic()
            PyThread_release_lock(FIELD_LOCK)
        else:
            self.read_energy_alone()
        if self.read_power_limit():
            self.put(POWER_LIMIT, self.limit_mw, 0.001)
        if self.failure == RESET_REQUIRED:
            self.put(NEEDS_RESET, 1, 1)
        self.emit(self.slow, self.window * WINDOW_S)

    cdef void read_energy_alone(self) noexcept nogil:
        """Its own getter needs no lock, so jobs keep their energy while another GPU hangs."""
        cdef uint64_t energy_mj
        cdef int i
        for i in range(FIELD_COUNT):
            self.codes[FIELD_METRICS[i]] = TIMEOUT
        self.codes[LINK_ERRORS] = TIMEOUT
        if self.wants(&self.gpu, ENERGY):
            if self.answered(&self.gpu, ENERGY, self.api.energy(self.gpu.device, &energy_mj)):
                self.put(ENERGY, energy_mj, 0.001)

    cdef void read_fields(self) noexcept nogil:
        cdef Field fields[FIELD_COUNT]
        cdef int metrics[FIELD_COUNT]
        cdef int i, action, count = 0
        cdef double value
        memset(fields, 0, sizeof(fields))
        for i in range(FIELD_COUNT):
            if self.wants(&self.gpu, FIELD_METRICS[i]):
                fields[count].id, metrics[count] = FIELDS[i], FIELD_METRICS[i]
                count += 1
        self.ask(fields, count)
        for i in range(count):
            if not self.answered(&self.gpu, metrics[i], fields[i].code):
                continue
            value = field_value(&fields[i])
            if metrics[i] == NEEDS_RESET and 0 <= value < 256:
                action = <int>value
                value = action not in (ACTION_NONE, ACTION_DRAIN_PEERS, ACTION_RECOVER_IMEX)
            self.put(metrics[i], value, 0.001 if metrics[i] == ENERGY else 1)

    cdef void read_link_errors(self) noexcept nogil:
        """Until some link has answered, the links are counted anew and both families are asked."""
        if not self.link_answers:
            self.links, self.link_family = -1, 0
        self.sum_link_errors()

    cdef void sum_link_errors(self) noexcept nogil:
        cdef Field fields[LINKS_MAX * ERRORS_A_LINK]
        cdef int i, count, answers = 0
        cdef double total = 0
        memset(fields, 0, sizeof(fields))
        if self.links < 0:
            fields[0].id = FIELD_LINK_COUNT
            self.ask(fields, 1)
            if fields[0].code:
                self.answered(&self.gpu, LINK_ERRORS, fields[0].code)
                return
            self.links = <int>max(0.0, min(<double>LINKS_MAX, field_value(&fields[0])))
        count = self.links * ERRORS_A_LINK
        for i in range(count):
            fields[i].id = LINK_ERROR_FIELDS[self.link_family * ERRORS_A_LINK + i % ERRORS_A_LINK]
            fields[i].scope = i // ERRORS_A_LINK
        self.ask(fields, count)
        for i in range(count):
            if fields[i].code == SUCCESS and is_blank(field_value(&fields[i])):
                self.reject()
                return
            if fields[i].code == SUCCESS:
                total += field_value(&fields[i])
                answers += 1
            elif not is_unsupported(fields[i].code):
                self.answered(&self.gpu, LINK_ERRORS, fields[i].code)
                return
        if not answers and not self.link_answers and self.link_family == 0:
            self.link_family = 1
            self.sum_link_errors()
        elif self.answered(&self.gpu, LINK_ERRORS, SUCCESS if answers else NOT_SUPPORTED):
            # A link that joins the sum would look like a burst of errors, so leave a gap.
            if self.link_answers in (0, answers):
                self.put(LINK_ERRORS, total, 1)
            self.link_answers = answers

    cdef void read_link_traffic(self) noexcept nogil:
        """Without GPM, the mean rate of the window that has just ended."""
        cdef Field fields[2]
        memset(fields, 0, sizeof(fields))
        fields[0].id, fields[1].id = FIELD_LINK_TX_KIB, FIELD_LINK_RX_KIB
        fields[0].scope = fields[1].scope = UINT32_MAX  # the sum of all links
        self.ask(fields, 2)
        if not self.answered(&self.gpu, LINK_TRAFFIC, max(fields[0].code, fields[1].code)):
            return
        cdef double tx_kib = field_value(&fields[0]), rx_kib = field_value(&fields[1])
        if is_blank(tx_kib) or is_blank(rx_kib):
            self.reject()
            return
        cdef bint restarted = tx_kib < self.tx_kib or rx_kib < self.rx_kib
        if self.traffic_window == self.window - 1 and not restarted:
            self.put(LINK_TX, (tx_kib - self.tx_kib) / WINDOW_S, 1 / 1024.0)
            self.put(LINK_RX, (rx_kib - self.rx_kib) / WINDOW_S, 1 / 1024.0)
            self.emit(self.traffic, self.traffic_window * WINDOW_S)
        self.traffic_window, self.tx_kib, self.rx_kib = self.window, tx_kib, rx_kib
