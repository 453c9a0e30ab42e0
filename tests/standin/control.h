/* The stand-in's control file, which it maps shared. control.py mirrors this layout. */
#include <stdint.h>

enum { GPUS_MAX = 16, INSTANCES_MAX = 7, PROCESSES_MAX = 1100, XIDS_MAX = 1024, HANG = -1 };

/* Readings, in NVML's own units. Those from ENERGY on only ever grow. */
enum Reading {
    GPU_UTIL, MEM_UTIL, SM_ACTIVE, SM_OCCUPANCY, TENSOR_ACTIVE, DRAM_ACTIVE, FP64_ACTIVE,
    FP32_ACTIVE, FP16_ACTIVE, MEM_USED, MEM_TOTAL, POWER, POWER_LIMIT, TEMP, MEM_TEMP, SM_CLOCK,
    MEM_CLOCK, PCIE_TX, PCIE_RX, NVLINK_TX, NVLINK_RX, THROTTLE, ECC_CORRECTED, ECC_UNCORRECTED,
    REMAP_CORRECTED, REMAP_UNCORRECTED, REMAP_PENDING, REMAP_FAILED, RESET_REQUIRED, PCIE_REPLAYS,
    NVLINK_ERRORS, ENERGY, NVLINK_TX_KIB, NVLINK_RX_KIB, READINGS
};

typedef struct {
    int64_t id, slices, memory_mib;
    int64_t unit; /* its own place in each frame, or 0 to take a share of its GPU's readings */
    char profile[24];
} Instance;

typedef struct {
    int64_t pid, instance; /* a pid of 0 is a free place; the instance is -1 outside MIG */
} Process;

typedef struct {
    char uuid[48];
    int64_t fault; /* 0, HANG, or the code that every call returns */
    int64_t gpm_fault, field_fault, register_fault; /* likewise, for those calls alone */
    int64_t ecc_off, registrations;
    int64_t calls, driver_ns;
    int64_t mig, instance_count;
    Instance instances[INSTANCES_MAX];
    int64_t list_fault, listings, process_places; /* the places that have ever been taken */
    Process processes[PROCESSES_MAX];
    int64_t asked[READINGS], errors[READINGS], is_pinned[READINGS];
    double pinned[READINGS];
} Gpu;

typedef struct {
    int64_t gpu, xid;
} Xid;

typedef struct {
    char model[64];
    char kernel_driver[16]; /* if set, a library of another version fails to start */
    int64_t init_fault, gpu_count, has_gpm, links, first_link_error_field, latencies;
    int64_t start, clock; /* epoch seconds; a clock of 0 is the real one */
    int64_t event_set_fault;
    int64_t gpm_overlaps, field_overlaps; /* calls that began while another of their kind ran */
    int64_t inits, xid_count;
    Xid xids[XIDS_MAX];
    Gpu gpus[GPUS_MAX];
    int64_t frame_count, unit_count; /* the units are the GPUs, then any recorded MIG instances */
    double frames[]; /* [second][unit][reading], played in a loop; NaN is unsupported */
} Control;
