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

#include "abi.h"
#include "control.h"

/* Latencies in microseconds; docs/standin.md says which are reported and which assumed. */
enum { CHEAP = 3, ASSUMED = 300, MEM_TEMP_US = 1200, ENERGY_US = 2600, PCIE_US = 21000 };

#define TRY(call) do { int code_ = (call); if (code_) return code_; } while (0)
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define ADD(place, amount) __atomic_add_fetch(&(place), amount, __ATOMIC_RELAXED)

static const unsigned long long RESERVED_BYTES = 480ULL << 20, CONTEXT_BYTES = 300ULL << 20;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Control *control;
static size_t control_bytes;
static int gpm_callers, field_callers;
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

static int has_own_frames(Device *device) { return device->slot >= 0 && instance_of(device)->unit; }

static double recorded(Device *device, int64_t frame, enum Reading reading) {
    int64_t unit = has_own_frames(device) ? instance_of(device)->unit : device->gpu;
    return control->frames[(frame * control->unit_count + unit) * READINGS + reading];
}

/* A reading at some second tells of the second before, as a real GPU's does. */
static int value_at(Device *device, enum Reading reading, int64_t when, double *out) {
    Gpu *gpu = gpu_of(device);
    int64_t count = control->frame_count, played = when - 1 - control->start;
    if (played < 0) played = 0;
    ADD(gpu->asked[reading], 1);
    TRY((int)gpu->errors[reading]);
    if (gpu->is_pinned[reading]) return *out = gpu->pinned[reading], OK;
    *out = recorded(device, played % count, reading);
    if (reading >= ENERGY) *out += played / count * recorded(device, count - 1, reading);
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

static int runs_on(Device *device, Process *process) {
    return LOAD(process->pid) && (device->slot < 0 || process->instance == instance_of(device)->id);
}

static unsigned count_processes(Device *device) {
    unsigned count = 0;
    for (int i = 0; i < gpu_of(device)->process_places; i++) count += runs_on(device, &gpu_of(device)->processes[i]);
    return count;
}

static int list_processes(Device *device, unsigned *count, void *out, size_t entry_bytes) {
    TRY(enter(device, ASSUMED));
    Gpu *gpu = gpu_of(device);
    ADD(gpu->listings, 1);
    TRY((int)gpu->list_fault);
    unsigned room = *count, given = 0;
    if ((*count = count_processes(device)) > room) return TOO_SMALL;
    for (Process *each = gpu->processes; each < gpu->processes + gpu->process_places && given < room; each++)
        if (runs_on(device, each))
            *(Running *)((char *)out + given++ * entry_bytes) = (Running){each->pid, CONTEXT_BYTES, each->instance, UINT_MAX};
    return *count = given, OK;
}

int nvmlDeviceGetComputeRunningProcesses_v2(Device *device, unsigned *count, Running *out) {
#ifdef V3_ONLY
    return (void)device, (void)count, (void)out, UNSUPPORTED;
#endif
    return list_processes(device, count, out, sizeof *out);
}

static int get_memory(Device *device, Memory2 *out) {
    double used, total;
    TRY(enter(device, CHEAP));
    TRY(value_at(device, MEM_USED, second(), &used));
    TRY(value_at(device, MEM_TOTAL, second(), &total));
    double share = device->slot < 0 || has_own_frames(device) ? 1 : (instance_of(device)->memory_mib << 20) / total;
    out->total = whole(total * share);
    out->used = whole(used * share) + count_processes(device) * CONTEXT_BYTES;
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
    return sensor != GPU_SENSOR ? INVALID : get_u32(device, TEMP, CHEAP, out);
}

int nvmlDeviceGetClockInfo(Device *device, int clock, unsigned *out) {
    return get_u32(device, clock == MEMORY_CLOCK ? MEM_CLOCK : SM_CLOCK, CHEAP, out);
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Device *device, unsigned long long *out) {
    return get_u64(device, THROTTLE, CHEAP, out);
}

int nvmlDeviceGetPcieThroughput(Device *device, int counter, unsigned *out) {
    TRY(get_u32(device, counter == PCIE_TX_COUNTER ? PCIE_TX : PCIE_RX, PCIE_US, out));
    return *out *= 1024, OK;
}

static int get_field(Device *device, Field *field) {
    enum Reading reading;
    int latency = ASSUMED, type = AS_U64, old_links = control->first_link_error_field == F_LINK_REPLAY;
    double value, share = 1;
    switch (field->id) {
    case F_ECC_CORRECTED: reading = ECC_CORRECTED; break;
    case F_ECC_UNCORRECTED: reading = ECC_UNCORRECTED; break;
    case F_MEM_TEMP: reading = MEM_TEMP, latency = MEM_TEMP_US, type = AS_U32; break;
    case F_ENERGY: reading = ENERGY, latency = ENERGY_US; break;
    case F_LINKS: return field->type = AS_U32, field->value.u32 = (unsigned)control->links, OK;
    case F_PCIE_REPLAYS: reading = PCIE_REPLAYS, type = AS_U32; break;
    case F_LINK_TX: case F_LINK_RX:
        if (!control->links) return UNSUPPORTED;
        reading = field->id == F_LINK_TX ? NVLINK_TX_KIB : NVLINK_RX_KIB;
        if (field->scope != UINT_MAX) share = 1.0 / control->links;
        break;
    case F_REMAP_CORRECTED: reading = REMAP_CORRECTED, type = AS_U32; break;
    case F_REMAP_UNCORRECTED: reading = REMAP_UNCORRECTED, type = AS_U32; break;
    case F_REMAP_PENDING: reading = REMAP_PENDING, type = AS_U32; break;
    case F_REMAP_FAILED: reading = REMAP_FAILED, type = AS_U32; break;
    case F_LINK_REPLAY ... F_LINK_CRC: case F_LINK_MALFORMED ... F_LINK_RECOVERIES:
        if (field->scope >= control->links || old_links != (field->id < F_LINK_MALFORMED)) return UNSUPPORTED;
        reading = NVLINK_ERRORS;
        /* Each counter of each link reads a pinned value. A played one is their sum. */
        if (!gpu_of(device)->is_pinned[reading])
            share = !field->scope && field->id == (old_links ? F_LINK_REPLAY : F_LINK_RECEIVE);
        break;
    case F_RECOVERY_ACTION: reading = RESET_REQUIRED, type = AS_U32; break;
    default: return UNSUPPORTED;
    }
    take_time(gpu_of(device), latency);
    TRY(value_at(device, reading, second(), &value));
    field->value.u64 = ULLONG_MAX; /* so that a reader who takes the wrong width is found out */
    if (type == AS_U64) field->value.u64 = whole(value * share);
    else field->value.u32 = (unsigned)whole(value);
    /* NVML leaves these types unset; DCGM works round both. */
    int is_unset = reading == ECC_CORRECTED || reading == ECC_UNCORRECTED;
    is_unset |= reading == MEM_TEMP && atoi(DRIVER) == 545;
    return field->type = is_unset ? AS_DOUBLE : type, OK;
}

static int get_fields(Device *device, int count, Field *fields) {
    TRY(suffer(&gpu_of(device)->field_fault));
    for (Field *field = fields; field < fields + count; field++) {
        if (gpu_of(device)->ecc_off && (field->id == F_ECC_CORRECTED || field->id == F_ECC_UNCORRECTED)) {
            field->code = OK; /* and nothing else is filled in */
            continue;
        }
        field->timestamp = second() * 1000000;
        field->code = get_field(device, field);
        /* Calls that overlap have been seen to make links look unsupported. */
        if (LOAD(field_callers) > 1 && field->id >= F_LINK_REPLAY) field->code = UNSUPPORTED;
    }
    return OK;
}

int nvmlDeviceGetFieldValues(Device *device, int count, Field *fields) {
    TRY(enter(device, CHEAP));
    if (count < 1) return INVALID;
    if (ADD(field_callers, 1) > 1) ADD(control->field_overlaps, 1);
    int code = get_fields(device, count, fields);
    return ADD(field_callers, -1), code;
}

/* Events */

int nvmlDeviceGetSupportedEventTypes(Device *device, unsigned long long *out) {
    TRY(enter(device, CHEAP));
    return *out = XID_EVENT, OK;
}

int nvmlEventSetCreate(EventSet **out) {
    if (!LOAD(users)) return UNINITIALIZED;
    TRY((int)control->event_set_fault);
    *out = calloc(1, sizeof **out);
    return (*out)->next = LOAD(control->xid_count), OK;
}

int nvmlEventSetFree(EventSet *set) { return free(set), OK; }

int nvmlDeviceRegisterEvents(Device *device, unsigned long long types, EventSet *set) {
    TRY(enter(device, CHEAP));
    ADD(gpu_of(device)->registrations, 1);
    TRY((int)gpu_of(device)->register_fault);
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

int nvmlDeviceGetComputeRunningProcesses_v3(Device *device, unsigned *count, Running *out) {
    /* The first drivers of the 535 branch wrote entries with one more field. */
    return list_processes(device, count, out, sizeof *out + (strcmp(DRIVER, "535.54.03") ? 0 : 8));
}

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

int nvmlGpmQueryDeviceSupport(Device *device, GpmSupport *support) {
    TRY(enter(device, CHEAP));
    return support->version == GPM_VERSION ? (support->supported = (unsigned)control->has_gpm, OK) : BAD_VERSION;
}

int nvmlGpmSampleAlloc(GpmSample **out) { return *out = calloc(1, sizeof **out), OK; }
int nvmlGpmSampleFree(GpmSample *sample) { return free(sample), OK; }

static int gpm_sample(Device *device, int instance, GpmSample *out) {
    /* Calls that overlap, even for different GPUs, crash the real driver. */
    if (ADD(gpm_callers, 1) > 1) ADD(control->gpm_overlaps, 1);
    int code = enter(device, ASSUMED);
    if (!code) code = suffer(&gpu_of(device)->gpm_fault);
    ADD(gpm_callers, -1);
    TRY(code);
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
    case G_ENGINE: reading = GPU_UTIL; break;
    case G_SM: reading = SM_ACTIVE; break;
    case G_OCCUPANCY: reading = SM_OCCUPANCY; break;
    case G_TENSOR: reading = TENSOR_ACTIVE; break;
    case G_DRAM: reading = DRAM_ACTIVE; break;
    case G_FP64: reading = FP64_ACTIVE; break;
    case G_FP32: reading = FP32_ACTIVE; break;
    case G_FP16: reading = FP16_ACTIVE; break;
    case G_PCIE_TX: reading = PCIE_TX; break;
    case G_PCIE_RX: reading = PCIE_RX; break;
    case G_LINK_RX: reading = NVLINK_RX; break;
    case G_LINK_TX: reading = NVLINK_TX; break;
    default: return UNSUPPORTED;
    }
    Device *unit = &devices[sample->device->gpu][sample->instance + 1];
    int is_share = unit->slot >= 0 && !has_own_frames(unit);
    if (is_share && metric->id >= G_PCIE_TX) return UNSUPPORTED;
    TRY(value_at(unit, reading, sample->second, &metric->value));
    /* Instances of different sizes read differently, so that a mix-up shows. */
    if (is_share) metric->value *= instance_of(unit)->slices / 8.0;
    return OK;
}

int nvmlGpmMetricsGet(GpmGet *get) {
    if (get->version != GPM_VERSION) return BAD_VERSION;
    GpmSample *first = get->first, *second = get->second;
    if (!first || !second || !first->device || first->device != second->device) return INVALID;
    if (first->instance != second->instance || first->second > second->second) return INVALID;
    TRY(enter(second->device, CHEAP));
    for (unsigned i = 0; i < get->count; i++) get->metrics[i].code = gpm_metric(second, &get->metrics[i]);
    return OK;
}

#endif
