# The parts of NVML's binary interface that the sampler uses. No NVIDIA header is needed to build.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t

cdef enum:
    SUCCESS = 0
    INVALID_ARGUMENT = 2
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    FUNCTION_NOT_FOUND = 13
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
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
    FIELD_LINK_COUNT = 91
    FIELD_LINK_TX_KIB = 138
    FIELD_LINK_RX_KIB = 139
    FIELD_RECOVERY_ACTION = 230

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

ctypedef int (*Call)(void*) noexcept nogil
ctypedef int (*Getter)(void* device, void* out) noexcept nogil
ctypedef int (*GetterOf)(void* device, uint32_t which, void* out) noexcept nogil
ctypedef int (*Lister)(void* device, uint32_t* count, ProcessEntry* out) noexcept nogil

# A symbol that the library lacks is NULL.
ctypedef struct Api:
    Getter utilization
    Getter memory_v1
    Getter memory_v2
    Getter power
    Getter power_limit
    GetterOf temperature
    Getter temperature_v
    GetterOf clock
    Getter clock_reasons
    GetterOf fields
    Getter instance_id
    Lister processes
    Getter gpm_support
    Call gpm_alloc
    Call gpm_free
    Getter gpm_sample
    GetterOf gpm_instance_sample
    Call gpm_metrics


cdef inline int get(Getter getter, void* device, void* out) noexcept nogil:
    return getter(device, out) if getter != NULL else FUNCTION_NOT_FOUND


cdef inline int get_of(GetterOf getter, void* device, uint32_t which, void* out) noexcept nogil:
    return getter(device, which, out) if getter != NULL else FUNCTION_NOT_FOUND


cdef inline bint is_unsupported(int code) noexcept nogil:
    return code in (INVALID_ARGUMENT, NOT_SUPPORTED, FUNCTION_NOT_FOUND, VERSION_MISMATCH, REMOVED)


cdef inline double field_value(const Field* field) noexcept nogil:
    if field.value_type == 0:
        return field.value.f64
    if field.value_type == 1:
        return field.value.u32
    if field.value_type == 4:
        return field.value.i64
    if field.value_type == 5:
        return field.value.i32
    if field.value_type == 6:
        return field.value.u16
    return field.value.u64
