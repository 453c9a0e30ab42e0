"""What NVIDIA's header calls each of our numbers and structs."""


def _each(prefix, pairs):
    """From words such as `ours=THEIRS`, or `BOTH`."""
    split = (word.partition("=") for word in pairs.split())
    return {ours: prefix + (theirs or ours) for ours, _, theirs in split}


# fmt: off
CONSTANTS = {
    "SUCCESS": "NVML_SUCCESS",
    **_each("NVML_ERROR_", """INVALID_ARGUMENT NOT_SUPPORTED NO_PERMISSION TIMEOUT GPU_IS_LOST
        FUNCTION_NOT_FOUND RESET_REQUIRED BLOCKED=OPERATING_SYSTEM REMOVED=DEPRECATED UNKNOWN
        VERSION_MISMATCH=ARGUMENT_VERSION_MISMATCH"""),
    **_each("NVML_", """CLOCK_SM CLOCK_MEMORY=CLOCK_MEM SENSOR_GPU=TEMPERATURE_GPU
        GPM_V1=GPM_METRICS_GET_VERSION"""),
    **_each("nvml", "MEMORY_V2=Memory_v2 TEMPERATURE_V1=Temperature_v1"),
    **_each("NVML_FI_DEV_", """FIELD_ECC_CORRECTED=ECC_SBE_AGG_TOTAL FIELD_MEMORY_TEMP=MEMORY_TEMP
        FIELD_ECC_UNCORRECTED=ECC_DBE_AGG_TOTAL FIELD_LINK_COUNT=NVLINK_LINK_COUNT
        FIELD_LINK_TX_KIB=NVLINK_THROUGHPUT_DATA_TX FIELD_LINK_RX_KIB=NVLINK_THROUGHPUT_DATA_RX
        FIELD_RECOVERY_ACTION=GET_GPU_RECOVERY_ACTION"""),
    **_each("NVML_VALUE_TYPE_", """AS_DOUBLE=DOUBLE AS_U32=UNSIGNED_INT AS_I64=SIGNED_LONG_LONG
        AS_I32=SIGNED_INT AS_U16=UNSIGNED_SHORT"""),
    **_each("NVML_GPU_RECOVERY_ACTION_", "ACTION_NONE=NONE ACTION_DRAIN_PEERS=DRAIN_P2P"),
}
CAPACITIES = {"GPM_CAPACITY": "NVML_GPM_METRIC_MAX", "LINKS_MAX": "NVML_NVLINK_MAX_LINKS"}
# Newer than the header of CUDA 13.2, so held against pynvml.
NEWER = {"ACTION_RECOVER_IMEX": "NVML_GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN"}

ERRORS = _each("NVML_ERROR_", """INVALID_ARGUMENT NOT_SUPPORTED NO_PERMISSION TIMEOUT GPU_IS_LOST
    NO_DRIVER=DRIVER_NOT_LOADED NO_FUNCTION=FUNCTION_NOT_FOUND RESET_REQUIRED
    BLOCKED=OPERATING_SYSTEM VERSIONS_DIFFER=LIB_RM_VERSION_MISMATCH""")
GPM_METRICS = _each("NVML_GPM_METRIC_", """engine_active=GRAPHICS_UTIL sm_active=SM_UTIL
    sm_occupancy=SM_OCCUPANCY tensor_active=ANY_TENSOR_UTIL dram_active=DRAM_BW_UTIL
    fp64_active=FP64_UTIL fp32_active=FP32_UTIL fp16_active=FP16_UTIL pcie_tx=PCIE_TX_PER_SEC
    pcie_rx=PCIE_RX_PER_SEC nvlink_tx=NVLINK_TOTAL_TX_PER_SEC nvlink_rx=NVLINK_TOTAL_RX_PER_SEC""")
FIELDS = _each("NVML_FI_DEV_", """energy=TOTAL_ENERGY_CONSUMPTION mem_temp=MEMORY_TEMP
    ecc_corrected=ECC_SBE_AGG_TOTAL ecc_uncorrected=ECC_DBE_AGG_TOTAL remap_corrected=REMAPPED_COR
    remap_uncorrected=REMAPPED_UNC remap_pending=REMAPPED_PENDING remap_failed=REMAPPED_FAILURE
    reset_required=GET_GPU_RECOVERY_ACTION pcie_replays=PCIE_REPLAY_COUNTER""")
LINK_ERRORS = list(_each("NVML_FI_DEV_NVLINK_", """ERROR_DL_REPLAY ERROR_DL_RECOVERY ERROR_DL_CRC
    COUNT_RCV_ERRORS COUNT_LOCAL_LINK_INTEGRITY_ERRORS COUNT_LINK_RECOVERY_EVENTS""").values())
SLOWDOWNS = """nvmlClocksEventReasonSwPowerCap | nvmlClocksThrottleReasonHwSlowdown
    | nvmlClocksEventReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown
    | nvmlClocksThrottleReasonHwPowerBrakeSlowdown"""

_FIELD = "id=fieldId scope=scopeId value "
_METRIC = "id=metricId code=nvmlReturn value names=metricInfo"
_SUPPORT = "version supported=isSupportedDevice"
STRUCTS = {
    "Utilization": ("nvmlUtilization_t", _each("", "gpu memory")),
    "MemoryV1": ("nvmlMemory_t", _each("", "total free used")),
    "MemoryV2": ("nvmlMemory_v2_t", _each("", "version total reserved free used")),
    "Temperature": (
        "nvmlTemperature_t", _each("", "version sensor=sensorType celsius=temperature")),
    "Value": (
        "nvmlValue_t", _each("", "f64=dVal u32=uiVal u64=ullVal i64=sllVal i32=siVal u16=usVal")),
    "Field": ("nvmlFieldValue_t", _each("", _FIELD + """timestamp_us=timestamp
        latency_us=latencyUsec value_type=valueType code=nvmlReturn""")),
    "ProcessEntry": ("nvmlProcessInfo_t", _each("", """pid memory=usedGpuMemory
        gpu_instance=gpuInstanceId compute_instance=computeInstanceId""")),
    "GpmSupport": ("nvmlGpmSupport_t", _each("", _SUPPORT)),
    "GpmMetric": ("nvmlGpmMetric_t", _each("", _METRIC)),
    "GpmRequest": ("nvmlGpmMetricsGet_t", _each("", """version count=numMetrics earlier=sample1
        later=sample2 metrics[0]""")),
}

STANDIN_CONSTANTS = {
    "OK": "NVML_SUCCESS",
    "XID_EVENT": "nvmlEventTypeXidCriticalError",
    **_each("NVML_ERROR_", """UNINITIALIZED INVALID=INVALID_ARGUMENT UNSUPPORTED=NOT_SUPPORTED
        NOT_FOUND TOO_SMALL=INSUFFICIENT_SIZE NO_DRIVER=DRIVER_NOT_LOADED TIMEOUT
        MISMATCH=LIB_RM_VERSION_MISMATCH BAD_VERSION=ARGUMENT_VERSION_MISMATCH"""),
    **_each("NVML_", """GPU_SENSOR=TEMPERATURE_GPU MEMORY_CLOCK=CLOCK_MEM
        PCIE_TX_COUNTER=PCIE_UTIL_TX_BYTES GPM_VERSION=GPM_SUPPORT_VERSION"""),
    **_each("NVML_VALUE_TYPE_", "AS_DOUBLE=DOUBLE AS_U32=UNSIGNED_INT AS_U64=UNSIGNED_LONG_LONG"),
    **{f"F_{name.upper()}": field for name, field in FIELDS.items() if name != "reset_required"},
    "F_RECOVERY_ACTION": FIELDS["reset_required"],
    **_each("NVML_FI_DEV_NVLINK_", """F_LINKS=LINK_COUNT F_LINK_TX=THROUGHPUT_DATA_TX
        F_LINK_RX=THROUGHPUT_DATA_RX F_LINK_REPLAY=ERROR_DL_REPLAY F_LINK_CRC=ERROR_DL_CRC
        F_LINK_MALFORMED=COUNT_MALFORMED_PACKET_ERRORS F_LINK_RECEIVE=COUNT_RCV_ERRORS
        F_LINK_RECOVERIES=COUNT_LINK_RECOVERY_EVENTS"""),
    **{ours: GPM_METRICS[metric] for ours, metric in _each("", """G_ENGINE=engine_active
        G_SM=sm_active G_OCCUPANCY=sm_occupancy G_TENSOR=tensor_active G_DRAM=dram_active
        G_FP64=fp64_active G_FP32=fp32_active G_FP16=fp16_active G_PCIE_TX=pcie_tx
        G_PCIE_RX=pcie_rx G_LINK_RX=nvlink_rx G_LINK_TX=nvlink_tx""").items()},
}
STANDIN_STRUCTS = {
    "Utilization": STRUCTS["Utilization"],
    "Memory": STRUCTS["MemoryV1"],
    "Memory2": STRUCTS["MemoryV2"],
    "Temperature": ("nvmlTemperature_t", _each("", "version sensor=sensorType temperature")),
    "Pci": ("nvmlPciInfo_t", _each("", """legacy=busIdLegacy domain bus device id=pciDeviceId
        subsystem=pciSubSystemId bus_id=busId""")),
    "Event": ("nvmlEventData_t", _each("", """device type=eventType data=eventData
        instance=gpuInstanceId compute=computeInstanceId""")),
    "Running": ("nvmlProcessInfo_t", _each("", """pid memory=usedGpuMemory instance=gpuInstanceId
        compute=computeInstanceId""")),
    "GpmSupport": STRUCTS["GpmSupport"],
    "GpmMetric": STRUCTS["GpmMetric"],
    "GpmGet": ("nvmlGpmMetricsGet_t", _each("", """version count=numMetrics first=sample1
        second=sample2 metrics[0]""")),
    "Field": ("nvmlFieldValue_t", _each("", _FIELD + """timestamp latency=latencyUsec type=valueType
        code=nvmlReturn""")),
}
STANDIN_HANDLES = {"Device", "GpmSample", "EventSet"}  # opaque in NVIDIA's header
# fmt: on
