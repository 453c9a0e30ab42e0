/* NVML's binary interface as the stand-in has it. tests/nvidia holds it against NVIDIA's header. */
#include <stdint.h>

enum {
    OK = 0, UNINITIALIZED = 1, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7,
    NO_DRIVER = 9, TIMEOUT = 10, MISMATCH = 18, BAD_VERSION = 25, XID_EVENT = 8,
    GPU_SENSOR = 0, MEMORY_CLOCK = 2, PCIE_TX_COUNTER = 0, GPM_VERSION = 1,
    AS_DOUBLE = 0, AS_U32 = 1, AS_U64 = 3,
};
enum {
    F_ECC_CORRECTED = 5, F_ECC_UNCORRECTED = 6, F_MEM_TEMP = 82, F_ENERGY = 83, F_LINKS = 91,
    F_PCIE_REPLAYS = 94, F_LINK_TX = 138, F_LINK_RX = 139, F_REMAP_CORRECTED = 142,
    F_REMAP_UNCORRECTED = 143, F_REMAP_PENDING = 144, F_REMAP_FAILED = 145, F_LINK_REPLAY = 161,
    F_LINK_CRC = 163, F_LINK_MALFORMED = 206, F_LINK_RECEIVE = 208, F_LINK_RECOVERIES = 215,
    F_RECOVERY_ACTION = 230,
};
enum {
    G_ENGINE = 1, G_SM = 2, G_OCCUPANCY = 3, G_TENSOR = 5, G_DRAM = 10, G_FP64 = 11, G_FP32 = 12,
    G_FP16 = 13, G_PCIE_TX = 20, G_PCIE_RX = 21, G_LINK_RX = 60, G_LINK_TX = 61,
};

typedef struct { int gpu, slot; } Device; /* slot is -1 for a whole GPU */
typedef struct { Device *device; int instance; int64_t second; } GpmSample;
typedef struct { uint64_t gpus; int64_t next; } EventSet;

typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory2;
typedef struct { unsigned version; int sensor, temperature; } Temperature;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
typedef struct { Device *device; unsigned long long type, data; unsigned instance, compute; } Event;
typedef struct { unsigned pid; unsigned long long memory; unsigned instance, compute; } Running;
typedef struct { unsigned version, supported; } GpmSupport;
typedef struct { unsigned id; int code; double value; char *names[3]; } GpmMetric;
typedef struct { unsigned version, count; GpmSample *first, *second; GpmMetric metrics[]; } GpmGet;
typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    int type, code;
    union { unsigned u32; unsigned long long u64; } value;
} Field;
