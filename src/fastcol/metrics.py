"""The one metric table. A metric's id and scale are on the wire and on disk: never change them."""

from collections.abc import Mapping
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple

MISSING = -(2**63)  # stands for "no value" in columns of 64-bit integers
FIRST_CUSTOM_ID = 1024
WINDOW_S = 30
ENTITY_KINDS = ("gpu", "mig", "host", "nic", "port", "queue")

MIB = 2**20
COUNTER_MAX = 2**46  # just under DCGM's blank double, 2**47
COUNT_MAX = 2**31 - 17  # just under DCGM's blank 32-bit integers
# Power cap, hardware slowdown, software and hardware thermal, power brake.
SLOWDOWN_BITS = 0x04 | 0x08 | 0x20 | 0x40 | 0x80
# Profiling counters overshoot at full load: a reading of up to this many times 100% is 100%.
ACTIVITY_OVERSHOOT = 1.5
ACTIVITIES = frozenset(
    {"sm_active", "sm_occupancy", "tensor_active", "dram_active", "engine_active"}
    | {"fp64_active", "fp32_active", "fp16_active"}
)
# What a counter can rise by in a second, by its unit: 10 kW, 4 Tb/s, and 16 classes all paused.
INCREASE_MAX = {"J": 10_000, "MiB": 2**19, "µs": 16_000_000, "": 2**33}
# Of NVML's recovery actions: none, draining peers' traffic, and recovering the IMEX domain.
RECOVERIES_WITHOUT_RESET = frozenset({0, 3, 5})
ZERO_IS_MISSING = frozenset({"mem_temp"})  # other tools give 0 for a GPU that has no such sensor

_NONE: Mapping[str, float] = MappingProxyType({})


class Kind(IntEnum):
    GAUGE = 0
    COUNTER = 1
    MASK = 2
    FLOAT = 3  # a gauge outside the table, kept as float64


class Metric(NamedTuple):
    """`low` and `high` are stored integers: the value in `unit` times `scale`.

    `dcgm`, `smi` and `otel` map a foreign name to the factor that turns its values into `unit`.
    Where a source gives several of a metric's names, the earlier one is preferred.
    """

    id: int
    name: str
    title: str
    unit: str
    kind: Kind
    scale: int
    low: int
    high: int
    nvml: str = ""
    dcgm: Mapping[str, float] = _NONE
    smi: Mapping[str, float] = _NONE
    otel: Mapping[str, float] = _NONE
    alarm_bits: int = 0  # a mask's mean is the share of time with one of these set
    entities: tuple[str, ...] = ("gpu", "mig")


_PERCENT = ("%", Kind.GAUGE, 100, 0, 100_00)
_MIB = ("MiB", Kind.GAUGE, 1, 0, 2**28)
_WATT = ("W", Kind.GAUGE, 100, 0, 10_000_00)
_CELSIUS = ("°C", Kind.GAUGE, 1, -50, 200)
_MHZ = ("MHz", Kind.GAUGE, 1, 0, 50_000)
_RATE = ("MiB/s", Kind.GAUGE, 1, 0, 2**24)
_COUNT = ("", Kind.COUNTER, 1, 0, COUNT_MAX)
_FLAG = ("", Kind.GAUGE, 1, 0, 1)
_MANY = ("", Kind.COUNTER, 1, 0, COUNTER_MAX)
_TRAFFIC = ("MiB", Kind.COUNTER, 1, 0, COUNTER_MAX)
_PAUSED = ("µs", Kind.COUNTER, 1, 0, COUNTER_MAX)
_BUFFER = ("KiB", Kind.GAUGE, 1, 0, 2**28)
_NIC, _QUEUE, _LINK = ("nic",), ("queue",), ("nic", "port")
_ANY_PORT = ("nic", "port", "queue")

# fmt: off
METRICS: tuple[Metric, ...] = (
    Metric(1, "gpu_util", "GPU utilisation", *_PERCENT, "GetUtilizationRates",
           {"DCGM_FI_DEV_GPU_UTIL": 1, "DCGM_FI_DEV_GPU_UTIL_RATIO": 100}, {"utilization.gpu": 1},
           {"hw.gpu.utilization": 100, "gpu.dcgm.utilization": 100, "nvml.gpu.utilization": 100}),
    Metric(2, "mem_util", "Memory utilisation", *_PERCENT, "GetUtilizationRates",
           {"DCGM_FI_DEV_MEM_COPY_UTIL": 1, "DCGM_FI_DEV_MEMORY_UTIL_RATIO": 100},
           {"utilization.memory": 1}),
    Metric(3, "sm_active", "SM activity", *_PERCENT, "GPM 2",
           {"DCGM_FI_PROF_SM_ACTIVE": 100, "DCGM_FI_PROF_SM_UTIL_RATIO": 100},
           otel={"gpu.dcgm.sm.utilization": 100}),
    Metric(4, "sm_occupancy", "SM occupancy", *_PERCENT, "GPM 3",
           {"DCGM_FI_PROF_SM_OCCUPANCY": 100, "DCGM_FI_PROF_SM_OCCUPANCY_RATIO": 100},
           otel={"gpu.dcgm.sm.occupancy": 100}),
    Metric(5, "tensor_active", "Tensor activity", *_PERCENT, "GPM 5",
           {"DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": 100, "DCGM_FI_PROF_TENSOR_UTIL_RATIO": 100}),
    Metric(6, "dram_active", "Memory bandwidth in use", *_PERCENT, "GPM 10",
           {"DCGM_FI_PROF_DRAM_ACTIVE": 100, "DCGM_FI_PROF_DRAM_UTIL_RATIO": 100}),
    Metric(7, "fp64_active", "FP64 activity", *_PERCENT, "GPM 11",
           {"DCGM_FI_PROF_PIPE_FP64_ACTIVE": 100, "DCGM_FI_PROF_FP64_UTIL_RATIO": 100}),
    Metric(8, "fp32_active", "FP32 activity", *_PERCENT, "GPM 12",
           {"DCGM_FI_PROF_PIPE_FP32_ACTIVE": 100, "DCGM_FI_PROF_FP32_UTIL_RATIO": 100}),
    Metric(9, "fp16_active", "FP16 activity", *_PERCENT, "GPM 13",
           {"DCGM_FI_PROF_PIPE_FP16_ACTIVE": 100, "DCGM_FI_PROF_FP16_UTIL_RATIO": 100}),
    Metric(10, "mem_used", "Memory used", *_MIB, "GetMemoryInfo_v2",
           {"DCGM_FI_DEV_FB_USED": 1, "DCGM_FI_DEV_FB_USED_BYTES": 1 / MIB},
           {"memory.used": 1}, {"hw.gpu.memory.usage": 1 / MIB}),
    Metric(11, "mem_total", "Memory size", *_MIB, "GetMemoryInfo_v2",
           {"DCGM_FI_DEV_FB_TOTAL": 1, "DCGM_FI_DEV_FB_CAPACITY_BYTES": 1 / MIB},
           {"memory.total": 1}, {"hw.gpu.memory.limit": 1 / MIB}),
    Metric(12, "power", "Power", *_WATT, "GetPowerUsage",
           {"DCGM_FI_DEV_POWER_USAGE": 1, "DCGM_FI_DEV_BOARD_POWER_WATTS": 1,
            "DCGM_FI_DEV_POWER_USAGE_INSTANT": 1, "DCGM_FI_DEV_BOARD_POWER_RAW_WATTS": 1},
           {"power.draw": 1, "power.draw.average": 1, "gpu.power.draw.average": 1,
            "power.draw.instant": 1, "gpu.power.draw.instant": 1}, {"hw.power": 1}),
    Metric(13, "power_limit", "Power limit", *_WATT, "GetEnforcedPowerLimit",
           {"DCGM_FI_DEV_ENFORCED_POWER_LIMIT": 1,
            "DCGM_FI_DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS": 1,
            "DCGM_FI_DEV_POWER_MGMT_LIMIT": 1, "DCGM_FI_DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS": 1},
           {"enforced.power.limit": 1, "gpu.power.current_limit": 1,
            "power.limit": 1, "gpu.power.requested_limit": 1}),
    Metric(14, "energy", "Energy", "J", Kind.COUNTER, 1, 0, COUNTER_MAX, "field 83",
           {"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": 0.001,
            "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL": 1},
           otel={"hw.energy": 1, "gpu.dcgm.energy_consumption": 1}),
    Metric(15, "temp", "Temperature", *_CELSIUS, "GetTemperature",
           {"DCGM_FI_DEV_GPU_TEMP": 1, "DCGM_FI_DEV_GPU_TEMP_CELSIUS": 1}, {"temperature.gpu": 1},
           {"hw.temperature": 1, "gpu.dcgm.temperature": 1}),
    Metric(16, "mem_temp", "Memory temperature", *_CELSIUS, "field 82",
           {"DCGM_FI_DEV_MEMORY_TEMP": 1, "DCGM_FI_DEV_MEMORY_TEMP_CELSIUS": 1},
           {"temperature.memory": 1}),
    Metric(17, "sm_clock", "SM clock", *_MHZ, "GetClockInfo",
           {"DCGM_FI_DEV_SM_CLOCK": 1, "DCGM_FI_DEV_SM_CLOCK_HERTZ": 1e-6},
           {"clocks.current.sm": 1, "clocks.sm": 1}),
    Metric(18, "mem_clock", "Memory clock", *_MHZ, "GetClockInfo",
           {"DCGM_FI_DEV_MEM_CLOCK": 1, "DCGM_FI_DEV_MEMORY_CLOCK_HERTZ": 1e-6},
           {"clocks.current.memory": 1, "clocks.mem": 1}),
    Metric(19, "pcie_tx", "PCIe sent", *_RATE, "GPM 20", {"DCGM_FI_PROF_PCIE_TX_BYTES": 1 / MIB}),
    Metric(20, "pcie_rx", "PCIe received", *_RATE, "GPM 21",
           {"DCGM_FI_PROF_PCIE_RX_BYTES": 1 / MIB}),
    Metric(21, "nvlink_tx", "NVLink sent", *_RATE, "GPM 61, else field 138",
           {"DCGM_FI_PROF_NVLINK_TX_BYTES": 1 / MIB}),
    Metric(22, "nvlink_rx", "NVLink received", *_RATE, "GPM 60, else field 139",
           {"DCGM_FI_PROF_NVLINK_RX_BYTES": 1 / MIB}),
    Metric(23, "throttle", "Clock-event reasons", "", Kind.MASK, 1, 0, 2**24 - 1,
           "GetCurrentClocksEventReasons",
           {"DCGM_FI_DEV_CLOCKS_EVENT_REASONS": 1, "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS": 1},
           {"clocks_event_reasons.active": 1, "clocks_throttle_reasons.active": 1},
           alarm_bits=SLOWDOWN_BITS),
    Metric(24, "ecc_corrected", "Corrected ECC errors", *_COUNT, "field 5",
           {"DCGM_FI_DEV_ECC_SBE_AGG_TOTAL": 1}, {"ecc.errors.corrected.aggregate.total": 1}),
    Metric(25, "ecc_uncorrected", "Uncorrected ECC errors", *_COUNT, "field 6",
           {"DCGM_FI_DEV_ECC_DBE_AGG_TOTAL": 1}, {"ecc.errors.uncorrected.aggregate.total": 1}),
    Metric(26, "remap_corrected", "Rows remapped, correctable", *_COUNT, "field 142",
           {"DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS": 1,
            "DCGM_FI_DEV_ROW_REMAP_CORRECTABLE_TOTAL": 1},
           {"remapped_rows.correctable": 1, "remapped_rows.sbe": 1}),
    Metric(27, "remap_uncorrected", "Rows remapped, uncorrectable", *_COUNT, "field 143",
           {"DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": 1,
            "DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL": 1},
           {"remapped_rows.uncorrectable": 1, "remapped_rows.dbe": 1}),
    Metric(28, "remap_pending", "Row remap pending", *_FLAG, "field 144",
           {"DCGM_FI_DEV_ROW_REMAP_PENDING": 1}, {"remapped_rows.pending": 1}),
    Metric(29, "remap_failed", "Row remap failed", *_FLAG, "field 145",
           {"DCGM_FI_DEV_ROW_REMAP_FAILURE": 1, "DCGM_FI_DEV_ROW_REMAP_FAILED": 1},
           {"remapped_rows.failure": 1}),
    Metric(30, "reset_required", "Reset required", *_FLAG, "field 230"),
    Metric(31, "pcie_replays", "PCIe replays", *_COUNT, "field 94",
           {"DCGM_FI_DEV_PCIE_REPLAY_COUNTER": 1, "DCGM_FI_DEV_PCIE_REPLAY_TOTAL": 1}),
    Metric(32, "nvlink_errors", "NVLink errors", *_COUNT, "fields 161 to 163"),
    Metric(33, "cpu_util", "CPU utilisation", *_PERCENT, entities=("host",)),
    Metric(34, "host_mem_used", "Host memory used", *_MIB, entities=("host",)),
    Metric(35, "host_mem_total", "Host memory size", *_MIB, entities=("host",)),
    Metric(36, "io_pressure", "Time stalled on I/O", *_PERCENT, entities=("host",)),
    Metric(37, "nccl_time", "Time in a collective", "ms", Kind.GAUGE, 1000, 0, 2**40,
           entities=("gpu",)),
    Metric(38, "nccl_busbw", "Bus bandwidth of collectives", "GB/s", Kind.GAUGE, 100, 0, 2**24,
           entities=("gpu",)),
    Metric(39, "nccl_ops", "Collectives", *_MANY, entities=("gpu",)),
    Metric(40, "net_tx", "Sent", *_TRAFFIC, entities=_ANY_PORT),
    Metric(41, "net_rx", "Received", *_TRAFFIC, entities=_LINK),
    Metric(42, "link_up", "Link up", *_FLAG, entities=_LINK),
    Metric(43, "link_rate", "Link rate", "Gb/s", Kind.GAUGE, 10, 0, 2**20, entities=_LINK),
    Metric(44, "link_downs", "Times that the link went down", *_MANY, entities=_LINK),
    Metric(45, "link_recoveries", "Link recoveries", *_MANY, entities=_LINK),
    Metric(46, "symbol_errors", "Symbol errors", *_MANY, entities=_LINK),
    Metric(47, "rx_errors", "Packets received with errors", *_MANY, entities=_LINK),
    Metric(48, "rx_discards", "Received packets dropped", *_MANY, entities=_LINK),
    Metric(49, "tx_discards", "Packets dropped before sending", *_MANY, entities=_ANY_PORT),
    Metric(50, "xmit_wait", "Ticks spent waiting to send", *_MANY, entities=_LINK),
    Metric(51, "ecn_marked", "Packets marked by ECN", *_MANY, entities=_ANY_PORT),
    Metric(52, "cnp_sent", "Congestion notices sent", *_MANY, entities=_NIC),
    Metric(53, "cnp_handled", "Congestion notices obeyed", *_MANY, entities=_NIC),
    Metric(54, "out_of_sequence", "Packets out of sequence", *_MANY, entities=_NIC),
    Metric(55, "sequence_errors", "Sequence errors reported by peers", *_MANY, entities=_NIC),
    Metric(56, "ack_timeouts", "Acknowledgement timeouts", *_MANY, entities=_NIC),
    Metric(57, "rnr_retries", "Receiver-not-ready errors", *_MANY, entities=_NIC),
    Metric(58, "out_of_buffer", "Drops for want of a receive buffer", *_MANY, entities=_NIC),
    Metric(59, "retransmits", "Adaptive retransmissions", *_MANY, entities=_NIC),
    Metric(60, "pause_rx", "Pause frames received", *_MANY, entities=_ANY_PORT),
    Metric(61, "pause_tx", "Pause frames sent", *_MANY, entities=_ANY_PORT),
    Metric(62, "pause_rx_time", "Time paused by the peer", *_PAUSED, entities=_ANY_PORT),
    Metric(63, "pause_tx_time", "Time that it paused the peer", *_PAUSED, entities=_ANY_PORT),
    Metric(64, "queue_peak", "Egress buffer watermark", *_BUFFER, entities=_QUEUE),
    Metric(65, "ingress_peak", "Ingress buffer watermark", *_BUFFER, entities=_QUEUE),
    Metric(66, "headroom_peak", "Headroom watermark", *_BUFFER, entities=_QUEUE),
    Metric(67, "watchdog_storms", "Stalls found by the PFC watchdog", *_MANY, entities=_QUEUE),
    Metric(68, "watchdog_restores", "Stalls ended by the PFC watchdog", *_MANY, entities=_QUEUE),
    Metric(69, "watchdog_stormed", "Held stalled by the PFC watchdog", *_FLAG, entities=_QUEUE),
    Metric(70, "engine_active", "Graphics engine activity", *_PERCENT, "GPM 1, of MIG instances",
           {"DCGM_FI_PROF_GR_ENGINE_ACTIVE": 100, "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO": 100}),
)
# fmt: on

BY_NAME: Mapping[str, Metric] = {metric.name: metric for metric in METRICS}
BY_ID: Mapping[int, Metric] = {metric.id: metric for metric in METRICS}


def highest_reading(metric: Metric) -> float:
    """In stored units. A reading between `high` and this is stored as `high`."""
    return metric.high * (ACTIVITY_OVERSHOOT if metric.name in ACTIVITIES else 1)


def highest_increase(metric: Metric) -> int:
    """In stored units a second. A counter that rises faster was misread, or has been replaced."""
    return INCREASE_MAX[metric.unit] * metric.scale if metric.kind == Kind.COUNTER else 0


def custom_metric(metric_id: int, name: str) -> Metric:
    """A series that the table does not know."""
    return Metric(
        metric_id, name, name, "", Kind.FLOAT, 1, MISSING + 1, 2**63 - 1, entities=ENTITY_KINDS
    )
