/* A stand-in for libnvidia-ml.so.1. It plays what the file "control" beside it holds. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/futex.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "control.h"

enum {
    OK = 0, UNINITIALIZED = 1, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7,
    NO_DRIVER = 9, TIMEOUT = 10, MISMATCH = 18, BAD_VERSION = 25, XID_EVENT = 8,
};
/* Latencies in microseconds; docs/standin.md says which are reported and which assumed. */
enum { CHEAP = 3, ASSUMED = 300, MEM_TEMP_US = 1200, ENERGY_US = 2600, PCIE_US = 21000 };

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
typedef struct { unsigned id; int code; double value; char *names[3]; } GpmMetric;
typedef struct { unsigned version, count; GpmSample *first, *second; GpmMetric metrics[]; } GpmGet;
typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    int type, code;
    union { unsigned u32; unsigned long long u64; } value;
} Field;

#define TRY(call) do { int code_ = (call); if (code_) return code_; } while (0)
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define ADD(place, amount) __atomic_add_fetch(&(place), amount, __ATOMIC_RELAXED)

static const unsigned long long RESERVED_BYTES = 480ULL << 20, CONTEXT_BYTES = 300ULL << 20;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Control *control;
static size_t control_bytes;
static int users, device_files[GPUS_MAX], device_file_count;
static Device devices[GPUS_MAX][1 + INSTANCES_MAX];

static int64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int64_t second(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return LOAD(control->clock) ? LOAD(control->clock) : now.tv_sec;
}

static int suffer(int64_t *fault) {
    while (LOAD(*fault) == HANG) usleep(20000);
    return (int)LOAD(*fault);
}

static void take_time(Gpu *gpu, int microseconds) {
    if (!control->latencies) return;
    int64_t begin = monotonic_ns();
    if (microseconds > 100) usleep(microseconds);
    while (monotonic_ns() - begin < microseconds * 1000LL) {}
    ADD(gpu->driver_ns, monotonic_ns() - begin);
}

static Gpu *gpu_of(Device *device) { return &control->gpus[device->gpu]; }
static Instance *instance_of(Device *device) { return &gpu_of(device)->instances[device->slot]; }

static int enter(Device *device, int microseconds) {
    if (!LOAD(users)) return UNINITIALIZED;
    if (!device) return INVALID;
    Gpu *gpu = gpu_of(device);
    ADD(gpu->calls, 1);
    TRY(suffer(&gpu->fault));
    take_time(gpu, microseconds);
    return device->slot < gpu->instance_count ? OK : INVALID;
}

static double recorded(int gpu, int64_t frame, enum Reading reading) {
    return control->frames[(frame * control->gpu_count + gpu) * READINGS + reading];
}

/* A reading at some second tells of the second before, as a real GPU's does. */
static int value_at(Device *device, enum Reading reading, int64_t when, double *out) {
    Gpu *gpu = gpu_of(device);
    int64_t count = control->frame_count, played = when - 1 - control->start;
    if (played < 0) played = 0;
    ADD(gpu->asked[reading], 1);
    TRY((int)gpu->errors[reading]);
    if (gpu->is_pinned[reading]) return *out = gpu->pinned[reading], OK;
    *out = recorded(device->gpu, played % count, reading);
    if (reading >= ENERGY) *out += played / count * recorded(device->gpu, count - 1, reading);
    return isnan(*out) ? UNSUPPORTED : OK;
}

static unsigned long long whole(double value) {
    return value >= 0x1p64 ? ULLONG_MAX : (unsigned long long)(value + 0.5);
}

static int get_u64(Device *device, enum Reading reading, int latency, unsigned long long *out) {
    double value;
    TRY(enter(device, latency));
    if (device->slot >= 0) return INVALID;
    TRY(value_at(device, reading, second(), &value));
    return *out = whole(value), OK;
}

static int get_u32(Device *device, enum Reading reading, int latency, unsigned *out) {
    unsigned long long value;
    TRY(get_u64(device, reading, latency, &value));
    return *out = (unsigned)value, OK;
}

static int give_text(const char *text, char *out, unsigned size) {
    if (strlen(text) >= size) return TOO_SMALL;
    return strcpy(out, text), OK;
}

/* Lifetime */

static int start(void) {
    Dl_info self;
    struct stat status;
    char folder[PATH_MAX], path[PATH_MAX + 32];
    dladdr((void *)start, &self);
    snprintf(folder, sizeof folder, "%s", self.dli_fname);
    const char *home = dirname(folder);
    snprintf(path, sizeof path, "%s/control", home);
    int file = open(path, O_RDWR);
    if (file < 0) return NO_DRIVER;
    fstat(file, &status);
    control_bytes = status.st_size;
    control = mmap(NULL, control_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (control == MAP_FAILED) return NO_DRIVER;
    ADD(control->inits, 1);
    int code = suffer(&control->init_fault);
    if (!code && *control->kernel_driver && strcmp(control->kernel_driver, DRIVER)) code = MISMATCH;
    if (code) return munmap(control, control_bytes), code;
    device_file_count = (int)control->gpu_count;
    for (int gpu = 0; gpu < device_file_count; gpu++) {
        snprintf(path, sizeof path, "%s/dev/nvidia%d", home, gpu);
        device_files[gpu] = open(path, O_RDONLY); /* survives an exec, to be the worst case */
        for (int slot = -1; slot < INSTANCES_MAX; slot++) devices[gpu][slot + 1] = (Device){gpu, slot};
    }
    return OK;
}

int nvmlInit_v2(void) {
    pthread_mutex_lock(&lock);
    int code = users ? OK : start();
    if (!code) ADD(users, 1);
    pthread_mutex_unlock(&lock);
    return code;
}

int nvmlInitWithFlags(unsigned flags) { return flags > 3 ? INVALID : nvmlInit_v2(); }

int nvmlShutdown(void) {
    pthread_mutex_lock(&lock);
    int code = users ? OK : UNINITIALIZED;
    if (users && ADD(users, -1) == 0) {
#ifndef LEAKY
        for (int gpu = 0; gpu < device_file_count; gpu++) close(device_files[gpu]);
#endif
        munmap(control, control_bytes);
    }
    pthread_mutex_unlock(&lock);
    return code;
}

const char *nvmlErrorString(int code) { return code ? "Stand-in error" : "Success"; }

/* Inventory */

int nvmlSystemGetDriverVersion(char *out, unsigned size) { return give_text(DRIVER, out, size); }

int nvmlDeviceGetCount_v2(unsigned *out) {
    return LOAD(users) ? (*out = (unsigned)control->gpu_count, OK) : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **out) {
    if (!LOAD(users)) return UNINITIALIZED;
    if (index >= control->gpu_count) return INVALID;
    TRY(enter(devices[index], CHEAP));
    return *out = devices[index], OK;
}

int nvmlDeviceGetUUID(Device *device, char *out, unsigned size) {
    char text[64];
    TRY(enter(device, CHEAP));
    if (device->slot < 0) return give_text(gpu_of(device)->uuid, out, size);
    snprintf(text, sizeof text, "MIG-%08x%.28s", (unsigned)instance_of(device)->id, gpu_of(device)->uuid + 12);
    return give_text(text, out, size);
}

int nvmlDeviceGetName(Device *device, char *out, unsigned size) {
    char text[96];
    TRY(enter(device, CHEAP));
    if (device->slot < 0) return give_text(control->model, out, size);
    snprintf(text, sizeof text, "%s MIG %s", control->model, instance_of(device)->profile);
    return give_text(text, out, size);
}

int nvmlDeviceGetSerial(Device *device, char *out, unsigned size) {
    char text[32];
    TRY(enter(device, CHEAP));
    snprintf(text, sizeof text, "%013d", 1 + device->gpu);
    return give_text(text, out, size);
}

/* Minor numbers run against the index, since nothing promises that the two agree. */
int nvmlDeviceGetMinorNumber(Device *device, unsigned *out) {
    TRY(enter(device, CHEAP));
    return *out = (unsigned)(control->gpu_count - 1 - device->gpu), OK;
}

int nvmlDeviceGetPciInfo_v3(Device *device, Pci *out) {
    TRY(enter(device, CHEAP));
    *out = (Pci){.bus = (0x1B + 0x0E * device->gpu) & 0xFF, .id = 0x233010DE};
    snprintf(out->legacy, sizeof out->legacy, "0000:%02X:00.0", out->bus);
    snprintf(out->bus_id, sizeof out->bus_id, "00000000:%02X:00.0", out->bus);
    return OK;
}

int nvmlDeviceGetMigMode(Device *device, unsigned *current, unsigned *pending) {
    TRY(enter(device, CHEAP));
    return *current = *pending = (unsigned)gpu_of(device)->mig, OK;
}

int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *out) {
    TRY(enter(device, CHEAP));
    return *out = INSTANCES_MAX, OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned slot, Device **out) {
    TRY(enter(device, CHEAP));
    if (slot >= gpu_of(device)->instance_count) return NOT_FOUND;
    return *out = &devices[device->gpu][slot + 1], OK;
}

int nvmlDeviceGetGpuInstanceId(Device *device, unsigned *out) {
    TRY(enter(device, CHEAP));
    return device->slot < 0 ? UNSUPPORTED : (*out = (unsigned)instance_of(device)->id, OK);
}

/* Readings */

int nvmlDeviceGetUtilizationRates(Device *device, Utilization *out) {
    double memory;
    TRY(get_u32(device, GPU_UTIL, CHEAP, &out->gpu));
    if (gpu_of(device)->mig) return UNSUPPORTED;
    TRY(value_at(device, MEM_UTIL, second(), &memory));
    return out->memory = (unsigned)whole(memory), OK;
}

static unsigned list_processes(Device *device, Running *out) {
    unsigned count = 0;
    for (Process *each = gpu_of(device)->processes; each < gpu_of(device)->processes + PROCESSES_MAX; each++)
        if (LOAD(each->pid) && (device->slot < 0 || each->instance == instance_of(device)->id))
            out[count++] = (Running){each->pid, CONTEXT_BYTES, each->instance, UINT_MAX};
    return count;
}

int nvmlDeviceGetComputeRunningProcesses_v2(Device *device, unsigned *count, Running *out) {
    Running found[PROCESSES_MAX];
    TRY(enter(device, ASSUMED));
    ADD(gpu_of(device)->listings, 1);
    TRY((int)gpu_of(device)->list_fault);
    unsigned room = *count;
    if ((*count = list_processes(device, found)) > room) return TOO_SMALL;
    return memcpy(out, found, *count * sizeof *out), OK;
}

static int get_memory(Device *device, Memory2 *out) {
    double used, total;
    Running running[PROCESSES_MAX];
    TRY(enter(device, CHEAP));
    TRY(value_at(device, MEM_USED, second(), &used));
    TRY(value_at(device, MEM_TOTAL, second(), &total));
    double share = device->slot < 0 ? 1 : (instance_of(device)->memory_mib << 20) / total;
    out->total = whole(total * share);
    out->used = whole(used * share) + list_processes(device, running) * CONTEXT_BYTES;
    out->reserved = device->slot < 0 ? RESERVED_BYTES : 0;
    out->free = out->total - out->used - out->reserved;
    return OK;
}

int nvmlDeviceGetMemoryInfo(Device *device, Memory *out) {
    Memory2 memory;
    TRY(get_memory(device, &memory));
    return *out = (Memory){memory.total, memory.free, memory.used + memory.reserved}, OK;
}

int nvmlDeviceGetPowerUsage(Device *device, unsigned *out) { return get_u32(device, POWER, CHEAP, out); }

int nvmlDeviceGetEnforcedPowerLimit(Device *device, unsigned *out) {
    return get_u32(device, POWER_LIMIT, ASSUMED, out);
}

int nvmlDeviceGetTotalEnergyConsumption(Device *device, unsigned long long *out) {
    return get_u64(device, ENERGY, ENERGY_US, out);
}

int nvmlDeviceGetTemperature(Device *device, int sensor, unsigned *out) {
    return sensor ? INVALID : get_u32(device, TEMP, CHEAP, out);
}

int nvmlDeviceGetClockInfo(Device *device, int clock, unsigned *out) {
    return get_u32(device, clock == 2 ? MEM_CLOCK : SM_CLOCK, CHEAP, out);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Device *device, unsigned long long *out) {
    return get_u64(device, THROTTLE, CHEAP, out);
}

int nvmlDeviceGetPcieThroughput(Device *device, int counter, unsigned *out) {
    TRY(get_u32(device, counter ? PCIE_RX : PCIE_TX, PCIE_US, out));
    return *out *= 1024, OK;
}

static int get_field(Device *device, Field *field) {
    enum Reading reading;
    int latency = ASSUMED, wide = 1, old_links = control->first_link_error_field == 161;
    double value, share = 1;
    switch (field->id) {
    case 5: reading = ECC_CORRECTED; break;
    case 6: reading = ECC_UNCORRECTED; break;
    case 82: reading = MEM_TEMP, latency = MEM_TEMP_US, wide = 0; break;
    case 83: reading = ENERGY, latency = ENERGY_US; break;
    case 91: return field->type = 1, field->value.u32 = (unsigned)control->links, OK;
    case 94: reading = PCIE_REPLAYS, wide = 0; break;
    case 138: case 139:
        if (!control->links) return UNSUPPORTED;
        reading = field->id == 138 ? NVLINK_TX_KIB : NVLINK_RX_KIB;
        if (field->scope != UINT_MAX) share = 1.0 / control->links;
        break;
    case 142 ... 145: reading = REMAP_CORRECTED + (field->id - 142), wide = 0; break;
    case 161 ... 163: case 206 ... 215:
        if (field->scope >= control->links || old_links != (field->id < 206)) return UNSUPPORTED;
        reading = NVLINK_ERRORS; /* each counter of each link reads the same */
        break;
    case 230: reading = RESET_REQUIRED, wide = 0; break;
    default: return UNSUPPORTED;
    }
    take_time(gpu_of(device), latency);
    TRY(value_at(device, reading, second(), &value));
    field->type = wide ? 3 : 1;
    field->value.u64 = ULLONG_MAX; /* so that a reader who ignores the type is found out */
    if (wide) field->value.u64 = whole(value * share);
    else field->value.u32 = (unsigned)whole(value);
    return OK;
}

int nvmlDeviceGetFieldValues(Device *device, int count, Field *fields) {
    TRY(enter(device, CHEAP));
    if (count < 1) return INVALID;
    for (int i = 0; i < count; i++) {
        fields[i].timestamp = second() * 1000000;
        fields[i].code = get_field(device, &fields[i]);
    }
    return OK;
}

/* Events */

int nvmlDeviceGetSupportedEventTypes(Device *device, unsigned long long *out) {
    TRY(enter(device, CHEAP));
    return *out = XID_EVENT, OK;
}

int nvmlEventSetCreate(EventSet **out) {
    if (!LOAD(users)) return UNINITIALIZED;
    *out = calloc(1, sizeof **out);
    return (*out)->next = LOAD(control->xid_count), OK;
}

int nvmlEventSetFree(EventSet *set) { return free(set), OK; }

int nvmlDeviceRegisterEvents(Device *device, unsigned long long types, EventSet *set) {
    TRY(enter(device, CHEAP));
    if (types != XID_EVENT) return UNSUPPORTED;
    return __atomic_or_fetch(&set->gpus, 1ULL << device->gpu, __ATOMIC_RELEASE), OK;
}

int nvmlEventSetWait_v2(EventSet *set, Event *out, unsigned timeout_ms) {
    if (!LOAD(users)) return UNINITIALIZED;
    struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L};
    syscall(SYS_futex, &control->xid_count, FUTEX_WAIT, (int)set->next, &timeout, NULL, 0);
    while (set->next < LOAD(control->xid_count)) {
        Xid xid = control->xids[set->next++ % XIDS_MAX];
        if (LOAD(set->gpus) >> xid.gpu & 1)
            return *out = (Event){devices[xid.gpu], XID_EVENT, xid.xid, UINT_MAX, UINT_MAX}, OK;
    }
    return TIMEOUT;
}

/* Not NVML's: the Python side calls it on its own mapping of the control file. */
void standin_raise_xid(Control *mapped, int gpu, int xid) {
    mapped->xids[mapped->xid_count % XIDS_MAX] = (Xid){gpu, xid};
    __atomic_add_fetch(&mapped->xid_count, 1, __ATOMIC_RELEASE);
    syscall(SYS_futex, &mapped->xid_count, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

size_t standin_control_size(void) { return sizeof(Control); }

#ifndef OLD /* what older drivers lack */

int nvmlDeviceGetMemoryInfo_v2(Device *device, Memory2 *out) {
    return out->version == (sizeof *out | 2 << 24) ? get_memory(device, out) : BAD_VERSION;
}

int nvmlDeviceGetTemperatureV(Device *device, Temperature *out) {
    if (out->version != (sizeof *out | 1 << 24)) return BAD_VERSION;
    return nvmlDeviceGetTemperature(device, out->sensor, (unsigned *)&out->temperature);
}

int nvmlDeviceGetCurrentClocksEventReasons(Device *device, unsigned long long *out) {
    return get_u64(device, THROTTLE, CHEAP, out);
}

int nvmlGpmQueryDeviceSupport(Device *device, unsigned *support) {
    TRY(enter(device, CHEAP));
    return support[0] == 1 ? (support[1] = (unsigned)control->has_gpm, OK) : BAD_VERSION;
}

int nvmlGpmSampleAlloc(GpmSample **out) { return *out = calloc(1, sizeof **out), OK; }
int nvmlGpmSampleFree(GpmSample *sample) { return free(sample), OK; }

static int gpm_sample(Device *device, int instance, GpmSample *out) {
    TRY(enter(device, ASSUMED));
    TRY((int)gpu_of(device)->gpm_fault);
    if (!control->has_gpm || (gpu_of(device)->mig && instance < 0)) return UNSUPPORTED;
    return *out = (GpmSample){device, instance, second()}, OK;
}

int nvmlGpmSampleGet(Device *device, GpmSample *out) { return gpm_sample(device, -1, out); }

int nvmlGpmMigSampleGet(Device *device, unsigned id, GpmSample *out) {
    for (int slot = 0; device->slot < 0 && slot < gpu_of(device)->instance_count; slot++)
        if (gpu_of(device)->instances[slot].id == id) return gpm_sample(device, slot, out);
    return INVALID;
}

static int gpm_metric(GpmSample *sample, GpmMetric *metric) {
    enum Reading reading;
    switch (metric->id) {
    case 1: reading = GPU_UTIL; break;
    case 2: reading = SM_ACTIVE; break;
    case 3: reading = SM_OCCUPANCY; break;
    case 5: reading = TENSOR_ACTIVE; break;
    case 10: reading = DRAM_ACTIVE; break;
    case 11 ... 13: reading = FP64_ACTIVE + (metric->id - 11); break;
    case 20: reading = PCIE_TX; break;
    case 21: reading = PCIE_RX; break;
    case 60: reading = NVLINK_RX; break;
    case 61: reading = NVLINK_TX; break;
    default: return UNSUPPORTED;
    }
    if (sample->instance >= 0 && metric->id >= 20) return UNSUPPORTED;
    TRY(value_at(sample->device, reading, sample->second, &metric->value));
    /* Instances of different sizes read differently, so that a mix-up shows. */
    if (sample->instance >= 0)
        metric->value *= gpu_of(sample->device)->instances[sample->instance].slices / 8.0;
    return OK;
}

int nvmlGpmMetricsGet(GpmGet *get) {
    if (get->version != 1) return BAD_VERSION;
    GpmSample *first = get->first, *second = get->second;
    if (!first || !second || !first->device || first->device != second->device) return INVALID;
    if (first->instance != second->instance || first->second > second->second) return INVALID;
    TRY(enter(second->device, CHEAP));
    for (unsigned i = 0; i < get->count; i++) get->metrics[i].code = gpm_metric(second, &get->metrics[i]);
    return OK;
}

#endif
