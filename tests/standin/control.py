"""The control file's layout, as in control.h."""

from ctypes import Structure, c_char, c_double, c_int64

GPUS_MAX = 16
INSTANCES_MAX = 7
PROCESSES_MAX = 1100
XIDS_MAX = 1024
HANG = -1

# fmt: off
READINGS = (
    "gpu_util", "mem_util", "sm_active", "sm_occupancy", "tensor_active", "dram_active",
    "fp64_active", "fp32_active", "fp16_active", "mem_used", "mem_total", "power", "power_limit",
    "temp", "mem_temp", "sm_clock", "mem_clock", "pcie_tx", "pcie_rx", "nvlink_tx", "nvlink_rx",
    "throttle", "ecc_corrected", "ecc_uncorrected", "remap_corrected", "remap_uncorrected",
    "remap_pending", "remap_failed", "reset_required", "pcie_replays", "nvlink_errors",
    "energy", "nvlink_tx_kib", "nvlink_rx_kib",
)
# fmt: on
# From the metric table's units to NVML's.
TO_NVML = {"mem_used": 2**20, "mem_total": 2**20, "power": 1e3, "power_limit": 1e3, "energy": 1e3}


def _integers(names):
    return [(name, c_int64) for name in names.split()]


class Instance(Structure):
    _fields_ = (*_integers("id slices memory_mib unit"), ("profile", c_char * 24))


class Process(Structure):
    _fields_ = _integers("pid instance")


class Gpu(Structure):
    _fields_ = (
        ("uuid", c_char * 48),
        *_integers("fault gpm_fault field_fault register_fault ecc_off registrations"),
        *_integers("calls driver_ns mig instance_count"),
        ("instances", Instance * INSTANCES_MAX),
        *_integers("list_fault listings process_places"),
        ("processes", Process * PROCESSES_MAX),
        *[(name, c_int64 * len(READINGS)) for name in ("asked", "errors", "is_pinned")],
        ("pinned", c_double * len(READINGS)),
    )


class Control(Structure):
    _fields_ = (
        ("model", c_char * 64),
        ("kernel_driver", c_char * 16),
        *_integers("init_fault gpu_count has_gpm links first_link_error_field latencies"),
        *_integers("start clock event_set_fault gpm_overlaps field_overlaps inits xid_count"),
        ("xids", c_int64 * (2 * XIDS_MAX)),
        ("gpus", Gpu * GPUS_MAX),
        *_integers("frame_count unit_count"),
    )
