"""Samples one GPU and its MIG instances through NVML, without the GIL and without allocating."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t, INT64_MIN, UINT32_MAX
from libc.stdlib cimport calloc, free
from libc.string cimport memset
from posix.dlfcn cimport dlsym

from fastcol.sources._nvml_abi cimport *
from fastcol.sources._nvml_processes cimport ProcessList, follow_processes
from fastcol.sources._sampler cimport SLOTS, WINDOW_S, Channel, Sampler, is_blank

from fastcol.metrics import BY_NAME

GPM_IDS = {
    "sm_active": 2, "sm_occupancy": 3, "tensor_active": 5, "dram_active": 10,
    "fp64_active": 11, "fp32_active": 12, "fp16_active": 13,
    "pcie_tx": 20, "pcie_rx": 21, "nvlink_tx": 61, "nvlink_rx": 60,
}
FIELD_IDS = {
    "energy": 83, "mem_temp": 82, "ecc_corrected": 5, "ecc_uncorrected": 6,
    "remap_corrected": 142, "remap_uncorrected": 143, "remap_pending": 144, "remap_failed": 145,
    "reset_required": FIELD_RECOVERY_ACTION, "pcie_replays": 94,
}
# An instance has no utilisation. A whole GPU's says the same as its engine's activity.
_INSTANCE_GPM_IDS = {**GPM_IDS, "engine_active": 1}
INSTANCE_METRICS = ("mem_used", "mem_total", *_INSTANCE_GPM_IDS)
FAST_METRICS = (
    "gpu_util", "mem_util", "power", "temp", "sm_clock", "mem_clock", "throttle",
    "mem_used", "mem_total", *GPM_IDS,
)
SLOW_METRICS = ("power_limit", "nvlink_errors", *FIELD_IDS)
SYMBOLS = set()

cdef enum:
    GPM_COUNT = 11
    FIELD_COUNT = 10
    INSTANCES_MAX = 16
    ERRORS_A_LINK = 3
    SUSPECT_AFTER_S = 5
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
# Replay, recovery and CRC; then what stands for them from Blackwell on.
cdef int[2 * ERRORS_A_LINK] LINK_ERROR_FIELDS = [161, 162, 163, 208, 211, 215]
cdef double MIB = 2.0**-20

# A whole GPU or a MIG instance. The masks have a bit for each call.
ctypedef struct Unit:
    void* device
    PyObject* channel  # borrowed
    int instance  # -1 for a whole GPU
    uint64_t worked
    uint64_t never  # unsupported
    uint64_t resting  # forbidden, or unsupported after it worked: tried once a window
    void* gpm_earlier
    void* gpm_later
    int64_t gpm_time
    ProcessList processes


cdef void* find(uintptr_t library, str name) except? NULL:
    SYMBOLS.add(name)
    return dlsym(<void*>library, name.encode())


cdef Api bind(uintptr_t library) except *:
    cdef Api api
    api.utilization = <Getter>find(library, "nvmlDeviceGetUtilizationRates")
    api.memory_v1 = <Getter>find(library, "nvmlDeviceGetMemoryInfo")
    api.memory_v2 = <Getter>find(library, "nvmlDeviceGetMemoryInfo_v2")
    api.power = <Getter>find(library, "nvmlDeviceGetPowerUsage")
    api.power_limit = <Getter>find(library, "nvmlDeviceGetEnforcedPowerLimit")
    api.temperature = <GetterOf>find(library, "nvmlDeviceGetTemperature")
    api.temperature_v = <Getter>find(library, "nvmlDeviceGetTemperatureV")
    api.clock = <GetterOf>find(library, "nvmlDeviceGetClockInfo")
    cdef void* older = find(library, "nvmlDeviceGetCurrentClocksThrottleReasons")
    cdef void* newer = find(library, "nvmlDeviceGetCurrentClocksEventReasons")
    api.clock_reasons = <Getter>(newer if newer != NULL else older)
    api.fields = <GetterOf>find(library, "nvmlDeviceGetFieldValues")
    api.instance_id = <Getter>find(library, "nvmlDeviceGetGpuInstanceId")
    # Not _v3, whose entries had another size in some drivers.
    api.processes = <Lister>find(library, "nvmlDeviceGetComputeRunningProcesses_v2")
    api.gpm_support = <Getter>find(library, "nvmlGpmQueryDeviceSupport")
    api.gpm_alloc = <Call>find(library, "nvmlGpmSampleAlloc")
    api.gpm_free = <Call>find(library, "nvmlGpmSampleFree")
    api.gpm_sample = <Getter>find(library, "nvmlGpmSampleGet")
    api.gpm_instance_sample = <GetterOf>find(library, "nvmlGpmMigSampleGet")
    api.gpm_metrics = <Call>find(library, "nvmlGpmMetricsGet")
    if api.gpm_alloc == NULL or api.gpm_free == NULL or api.gpm_metrics == NULL:
        api.gpm_support = NULL
    return api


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
    cdef bint has_other_processes
    cdef int instance_count, failure, answers, contradictions
    cdef int links, link_family, link_answers
    cdef int64_t window, traffic_window
    cdef double limit_mw, tx_kib, rx_kib

    def __cinit__(self, uintptr_t library, uintptr_t device):
        self.api = bind(library)
        self.gpu.device, self.gpu.instance = <void*>device, -1
        self.fast, self.slow = Channel(FAST_METRICS, 1), Channel(SLOW_METRICS, WINDOW_S)
        self.traffic = Channel(("nvlink_tx", "nvlink_rx"), WINDOW_S)
        self.links = self.window = -1
        self.request = <GpmRequest*>calloc(1, sizeof(GpmRequest))
        if self.request == NULL:
            raise MemoryError
        for i, gpm_id in enumerate(_INSTANCE_GPM_IDS.values()):
            self.request.metrics[i].id = gpm_id

    def __dealloc__(self):
        free(self.request)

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
        self.instance_count = len(instances)
        self.gpu.never = 0  # what the whole GPU supports depends on its MIG mode
        memset(&self.gpu.processes, 0, sizeof(ProcessList))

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
        return self.failure != GPU_IS_LOST and not (unit.never | unit.resting) >> call & 1

    cdef bint answered(self, Unit* unit, int call, int code) noexcept nogil:
        cdef uint64_t bit = 1ULL << call
        if unit.instance < 0:
            self.codes[call] = code
        if code == SUCCESS:
            unit.worked |= bit
            self.answers += 1
        elif is_unsupported(code) and not unit.worked & bit:
            unit.never |= bit
        elif is_unsupported(code) or code == NO_PERMISSION:
            unit.resting |= bit
        else:
            self.failure = code
        return code == SUCCESS

    cdef bint tick(self, int64_t now) noexcept nogil:
        cdef int i, was_lost = self.lost
        cdef bint was_suspect = self.suspect, stale = False
        # A window's readings may come one second late; any later, and they are a gap.
        cdef bint slow = now % WINDOW_S <= 1 and now // WINDOW_S != self.window
        self.failure = self.answers = self.has_other_processes = 0
        if slow or was_lost:
            self.gpu.resting = 0
        if self.last_tick == 0:
            self.read_power_limit()
        self.read_activity(&self.gpu, now)
        self.read_memory(&self.gpu)
        if not self.instance_count:
            self.read_processes(&self.gpu, now)
        self.read_fast()
        self.check_activity()
        self.emit(self.fast, now - 1)
        if self.failure == GPU_IS_LOST or not self.answers:
            self.lost = self.failure if self.failure else UNKNOWN
        else:
            self.lost = 0
            for i in range(self.instance_count):
                if slow:
                    self.instances[i].resting = 0
                stale |= not self.read_instance(&self.instances[i], now)
        if slow:
            self.window = now // WINDOW_S
            self.read_slow()
        stale |= self.has_other_processes
        return stale or self.suspect != was_suspect or (self.lost == 0) != (was_lost == 0)

    cdef void read_fast(self) noexcept nogil:
        cdef Unit* gpu = &self.gpu
        cdef Api* api = &self.api
        cdef Utilization rates
        cdef Temperature heat = Temperature(TEMPERATURE_V1, SENSOR_GPU, 0)
        cdef uint32_t number
        cdef uint64_t reasons
        cdef int code
        if self.wants(gpu, GPU_UTIL):
            if self.answered(gpu, GPU_UTIL, get(api.utilization, gpu.device, &rates)):
                self.put(GPU_UTIL, rates.gpu, 1)
                self.put(MEM_UTIL, rates.memory, 1)
        if self.wants(gpu, POWER):
            if self.answered(gpu, POWER, get(api.power, gpu.device, &number)):
                self.put(POWER, number, 0.001)
        if self.wants(gpu, TEMP):
            code = get(api.temperature_v, gpu.device, &heat)
            if is_unsupported(code):
                code = get_of(api.temperature, gpu.device, SENSOR_GPU, &heat.celsius)
                if code == SUCCESS:
                    api.temperature_v = NULL
            if self.answered(gpu, TEMP, code):
                # All ones is a blank, not one degree of frost.
                self.put(TEMP, <double>UINT32_MAX if heat.celsius == -1 else heat.celsius, 1)
        if self.wants(gpu, SM_CLOCK):
            if self.answered(gpu, SM_CLOCK, get_of(api.clock, gpu.device, CLOCK_SM, &number)):
                self.put(SM_CLOCK, number, 1)
        if self.wants(gpu, MEM_CLOCK):
            if self.answered(gpu, MEM_CLOCK, get_of(api.clock, gpu.device, CLOCK_MEMORY, &number)):
                self.put(MEM_CLOCK, number, 1)
        if self.wants(gpu, THROTTLE):
            if self.answered(gpu, THROTTLE, get(api.clock_reasons, gpu.device, &reasons)):
                self.put(THROTTLE, reasons, 1)

    cdef void read_memory(self, Unit* unit) noexcept nogil:
        cdef MemoryV2 memory = MemoryV2(MEMORY_V2, 0, 0, 0, 0)
        cdef MemoryV1 older
        if not self.wants(unit, MEM_USED):
            return
        cdef int code = get(self.api.memory_v2, unit.device, &memory)
        if code == FUNCTION_NOT_FOUND or code == VERSION_MISMATCH:
            code = get(self.api.memory_v1, unit.device, &older)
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
        cdef int instance = -1
        if get(self.api.instance_id, unit.device, &instance) or instance != unit.instance:
            return False
        self.read_activity(unit, now)
        self.read_memory(unit)
        self.read_processes(unit, now)
        self.emit(<Channel>unit.channel, now - 1)
        return True

    cdef int allocate_gpm(self, Unit* unit) noexcept nogil:
        cdef GpmSupport support = GpmSupport(GPM_V1, 0)
        cdef int code = get(self.api.gpm_support, self.gpu.device, &support)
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
        if code == SUCCESS and unit.instance < 0:
            code = get(self.api.gpm_sample, unit.device, unit.gpm_later)
        elif code == SUCCESS:
            code = get_of(
                self.api.gpm_instance_sample, self.gpu.device, unit.instance, unit.gpm_later
            )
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
        cdef int code = get(self.api.power_limit, self.gpu.device, &limit_mw)
        if not self.answered(&self.gpu, POWER_LIMIT, code):
            return False
        self.limit_mw = limit_mw
        return True

    cdef void ask(self, Field* fields, int count) noexcept nogil:
        """Each entry gets its own code, also when the call as a whole fails."""
        cdef int i, code = SUCCESS
        for i in range(count):
            fields[i].code = UNKNOWN
        if count:
            code = get_of(self.api.fields, self.gpu.device, count, fields)
        for i in range(count if code else 0):
            fields[i].code = code

    cdef void read_slow(self) noexcept nogil:
        cdef Field fields[FIELD_COUNT]
        cdef int metrics[FIELD_COUNT]
        cdef int i, action, count = 0
        cdef double value
        if self.read_power_limit():
            self.put(POWER_LIMIT, self.limit_mw, 0.001)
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
                value = action not in (0, 3, 5)  # none; drain peers; recover the IMEX domain
            self.put(metrics[i], value, 0.001 if metrics[i] == ENERGY else 1)
        if self.failure == RESET_REQUIRED:
            self.put(NEEDS_RESET, 1, 1)
        if self.wants(&self.gpu, LINK_ERRORS):
            self.read_link_errors()
        self.emit(self.slow, self.window * WINDOW_S)
        if self.gpu.never >> GPM & 1 and self.wants(&self.gpu, LINK_TRAFFIC):
            self.read_link_traffic()

    cdef void read_link_errors(self) noexcept nogil:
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
            self.read_link_errors()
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
