"""Each metric as pynvml reads it, to compare the sampler with."""

import pynvml as nv

MIB = 2**20
GPM = {
    "sm_active": nv.NVML_GPM_METRIC_SM_UTIL,
    "sm_occupancy": nv.NVML_GPM_METRIC_SM_OCCUPANCY,
    "tensor_active": nv.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "dram_active": nv.NVML_GPM_METRIC_DRAM_BW_UTIL,
    "fp64_active": nv.NVML_GPM_METRIC_FP64_UTIL,
    "fp32_active": nv.NVML_GPM_METRIC_FP32_UTIL,
    "fp16_active": nv.NVML_GPM_METRIC_FP16_UTIL,
    "pcie_tx": nv.NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    "pcie_rx": nv.NVML_GPM_METRIC_PCIE_RX_PER_SEC,
    "nvlink_tx": nv.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC,
    "nvlink_rx": nv.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC,
}
FIELDS = {
    "mem_temp": nv.NVML_FI_DEV_MEMORY_TEMP,
    "ecc_corrected": nv.NVML_FI_DEV_ECC_SBE_AGG_TOTAL,
    "ecc_uncorrected": nv.NVML_FI_DEV_ECC_DBE_AGG_TOTAL,
    "remap_corrected": nv.NVML_FI_DEV_REMAPPED_COR,
    "remap_uncorrected": nv.NVML_FI_DEV_REMAPPED_UNC,
    "remap_pending": nv.NVML_FI_DEV_REMAPPED_PENDING,
    "remap_failed": nv.NVML_FI_DEV_REMAPPED_FAILURE,
    "pcie_replays": nv.NVML_FI_DEV_PCIE_REPLAY_COUNTER,
}
GETTERS = {
    "gpu_util": lambda gpu: nv.nvmlDeviceGetUtilizationRates(gpu).gpu,
    "mem_util": lambda gpu: nv.nvmlDeviceGetUtilizationRates(gpu).memory,
    "mem_used": lambda gpu: nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2).used / MIB,
    "mem_total": lambda gpu: nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2).total / MIB,
    "power": lambda gpu: nv.nvmlDeviceGetPowerUsage(gpu) / 1000,
    "power_limit": lambda gpu: nv.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
    "energy": lambda gpu: nv.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000,
    "temp": lambda gpu: nv.nvmlDeviceGetTemperature(gpu, nv.NVML_TEMPERATURE_GPU),
    "sm_clock": lambda gpu: nv.nvmlDeviceGetClockInfo(gpu, nv.NVML_CLOCK_SM),
    "mem_clock": lambda gpu: nv.nvmlDeviceGetClockInfo(gpu, nv.NVML_CLOCK_MEM),
    "throttle": nv.nvmlDeviceGetCurrentClocksEventReasons,
}


def read(gpu, between_gpm_samples):
    """Values in table units; what the GPU does not offer is left out."""
    values = {}
    for name, getter in GETTERS.items():
        try:
            values[name] = getter(gpu)
        except nv.NVMLError:
            continue
    fields = nv.nvmlDeviceGetFieldValues(gpu, list(FIELDS.values()))
    for name, field in zip(FIELDS, fields, strict=True):
        if field.nvmlReturn == nv.NVML_SUCCESS:
            is_narrow = field.valueType == nv.NVML_VALUE_TYPE_UNSIGNED_INT
            values[name] = field.value.uiVal if is_narrow else field.value.ullVal
    try:
        return values | _read_gpm(gpu, between_gpm_samples)
    except nv.NVMLError:
        return values


def _read_gpm(gpu, between):
    request = nv.c_nvmlGpmMetricsGet_t()
    request.version, request.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, len(GPM)
    request.sample1 = nv.nvmlGpmSampleGet(gpu, nv.nvmlGpmSampleAlloc())
    between()
    request.sample2 = nv.nvmlGpmSampleGet(gpu, nv.nvmlGpmSampleAlloc())
    for metric, number in zip(request.metrics, GPM.values(), strict=False):
        metric.metricId = number
    nv.nvmlGpmMetricsGet(request)
    answers = zip(GPM, request.metrics, strict=False)
    return {name: metric.value for name, metric in answers if metric.nvmlReturn == nv.NVML_SUCCESS}
