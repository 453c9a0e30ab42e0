# Declares and binds the parts of NVML that the sampler uses. No NVIDIA header is needed to build;
# tests/nvidia holds all of this against the real one.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy
from posix.dlfcn cimport dlsym

cdef enum:
    SUCCESS = 0
    INVALID_ARGUMENT = 2
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    TIMEOUT = 10
    FUNCTION_NOT_FOUND = 13
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    BLOCKED = 17  # by the operating system or a control group
    VERSION_MISMATCH = 25
    REMOVED = 26
    UNKNOWN = 999

cdef enum:
    CLOCK_SM = 1
    CLOCK_MEMORY = 2
    SENSOR_GPU = 0
    MEMORY_V2 = 0x02000028
    TEMPERATURE_V1 = 0x0100000C
    GPM_V1 = 1
    GPM_CAPACITY = 1024  # the library's own array has grown with each release
    LINKS_MAX = 36

cdef enum:
    FIELD_ECC_CORRECTED = 5
    FIELD_ECC_UNCORRECTED = 6
    FIELD_MEMORY_TEMP = 82
    FIELD_LINK_COUNT = 91
    FIELD_LINK_TX_KIB = 138
    FIELD_LINK_RX_KIB = 139
    FIELD_RECOVERY_ACTION = 230

cdef enum:
    AS_DOUBLE = 0
    AS_U32 = 1
    AS_I64 = 4
    AS_I32 = 5
    AS_U16 = 6

cdef enum:
    ACTION_NONE = 0
    ACTION_DRAIN_PEERS = 3
    ACTION_RECOVER_IMEX = 5

ctypedef struct Utilization:
    uint32_t gpu
    uint32_t memory

ctypedef struct MemoryV1:
    uint64_t total
    uint64_t free
    uint64_t used

ctypedef struct MemoryV2:
    uint32_t version
    uint64_t total
    uint64_t reserved
    uint64_t free
    uint64_t used

ctypedef struct Temperature:
    uint32_t version
    int32_t sensor
    int32_t celsius

ctypedef union Value:
    double f64
    uint32_t u32
    uint64_t u64
    int64_t i64
    int32_t i32
    uint16_t u16

ctypedef struct Field:
    uint32_t id
    uint32_t scope
    int64_t timestamp_us
    int64_t latency_us
    int32_t value_type
    int32_t code
    Value value

ctypedef struct ProcessEntry:
    uint32_t pid
    uint64_t memory
    uint32_t gpu_instance
    uint32_t compute_instance

ctypedef struct GpmSupport:
    uint32_t version
    uint32_t supported

ctypedef struct GpmMetric:
    uint32_t id
    int32_t code
    double value
    char* names[3]

ctypedef struct GpmRequest:
    uint32_t version
    uint32_t count
    void* earlier
    void* later
    GpmMetric metrics[GPM_CAPACITY]

ctypedef int (*Lister)(void* device, uint32_t* count, ProcessEntry* out) noexcept nogil

# What the library lacks answers FUNCTION_NOT_FOUND.
ctypedef struct Api:
    int (*utilization)(void* device, Utilization* out) noexcept nogil
    int (*memory_v1)(void* device, MemoryV1* out) noexcept nogil
    int (*memory_v2)(void* device, MemoryV2* out) noexcept nogil
    int (*power)(void* device, uint32_t* out) noexcept nogil
    int (*power_limit)(void* device, uint32_t* out) noexcept nogil
    int (*energy)(void* device, uint64_t* out) noexcept nogil
    int (*temperature)(void* device, int32_t sensor, int32_t* out) noexcept nogil
    int (*temperature_v)(void* device, Temperature* out) noexcept nogil
    int (*clock)(void* device, int32_t which, uint32_t* out) noexcept nogil
    int (*clock_reasons)(void* device, uint64_t* out) noexcept nogil
    int (*fields)(void* device, int32_t count, Field* fields) noexcept nogil
    int (*instance_id)(void* device, int32_t* out) noexcept nogil
    Lister processes
    int (*gpm_support)(void* device, GpmSupport* out) noexcept nogil
    int (*gpm_alloc)(void** sample) noexcept nogil
    int (*gpm_free)(void* sample) noexcept nogil
    int (*gpm_sample)(void* device, void* sample) noexcept nogil
    int (*gpm_instance_sample)(void* device, uint32_t instance, void* sample) noexcept nogil
    int (*gpm_metrics)(GpmRequest* request) noexcept nogil


cdef inline int lacking() noexcept nogil:
    return FUNCTION_NOT_FOUND


cdef inline bint find(uintptr_t library, void* slot, str name) except -1:
    cdef void* found = dlsym(<void*>library, name.encode())
    cdef void* function = found if found != NULL else <void*>lacking
    memcpy(slot, &function, sizeof(function))
    return found != NULL


cdef inline bint has_wider_process_entries(str driver):
    """Drivers 535.43 to 535.86 made the entries of the _v3 list 8 bytes longer."""
    branch, _, rest = driver.partition(".")
    release = rest.partition(".")[0]
    return branch == "535" and release.isdigit() and int(release) < 98


cdef inline Api bind(uintptr_t library, str driver) except *:
    cdef Api api
    find(library, &api.utilization, "nvmlDeviceGetUtilizationRates")
    find(library, &api.memory_v1, "nvmlDeviceGetMemoryInfo")
    find(library, &api.memory_v2, "nvmlDeviceGetMemoryInfo_v2")
    find(library, &api.power, "nvmlDeviceGetPowerUsage")
    find(library, &api.power_limit, "nvmlDeviceGetEnforcedPowerLimit")
    find(library, &api.energy, "nvmlDeviceGetTotalEnergyConsumption")
    find(library, &api.temperature, "nvmlDeviceGetTemperature")
    find(library, &api.temperature_v, "nvmlDeviceGetTemperatureV")
    find(library, &api.clock, "nvmlDeviceGetClockInfo")
    if not find(library, &api.clock_reasons, "nvmlDeviceGetCurrentClocksEventReasons"):
        find(library, &api.clock_reasons, "nvmlDeviceGetCurrentClocksThrottleReasons")
    find(library, &api.fields, "nvmlDeviceGetFieldValues")
    find(library, &api.instance_id, "nvmlDeviceGetGpuInstanceId")
    cdef bint has_v3 = find(library, &api.processes, "nvmlDeviceGetComputeRunningProcesses_v3")
    if not has_v3 or has_wider_process_entries(driver):
        find(library, &api.processes, "nvmlDeviceGetComputeRunningProcesses_v2")
    find(library, &api.gpm_support, "nvmlGpmQueryDeviceSupport")
    find(library, &api.gpm_alloc, "nvmlGpmSampleAlloc")
    find(library, &api.gpm_free, "nvmlGpmSampleFree")
    find(library, &api.gpm_sample, "nvmlGpmSampleGet")
    find(library, &api.gpm_instance_sample, "nvmlGpmMigSampleGet")
    find(library, &api.gpm_metrics, "nvmlGpmMetricsGet")
    return api


cdef inline bint is_unsupported(int code) noexcept nogil:
    return code in (INVALID_ARGUMENT, NOT_SUPPORTED, FUNCTION_NOT_FOUND, VERSION_MISMATCH, REMOVED)


cdef inline void correct_field(Field* field) noexcept nogil:
    """Some drivers leave the type at 0, and with ECC off they leave its fields untouched."""
    if field.id == FIELD_MEMORY_TEMP:
        field.value_type = AS_U32
    elif field.id in (FIELD_ECC_CORRECTED, FIELD_ECC_UNCORRECTED) and field.value_type == AS_DOUBLE:
        if not field.timestamp_us and not field.latency_us and field.code in (SUCCESS, UNKNOWN):
            field.code = NOT_SUPPORTED


cdef inline double field_value(const Field* field) noexcept nogil:
    # A double with no exponent is an integer whose type was left unset.
    if field.value_type == AS_DOUBLE and field.value.u64 >> 52:
        return field.value.f64
    if field.value_type == AS_U32:
        return field.value.u32
    if field.value_type == AS_I64:
        return field.value.i64
    if field.value_type == AS_I32:
        return field.value.i32
    if field.value_type == AS_U16:
        return field.value.u16
    return field.value.u64
