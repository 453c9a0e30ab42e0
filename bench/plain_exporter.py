"""The exporter that sites write themselves, as a baseline: pynvml and prometheus_client.

Each scrape reads what the agent reads each second. It prints its port.
"""

import signal

import pynvml
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily

GPM_IDS = (2, 3, 5, 10, 11, 12, 13, 20, 21, 60, 61)


class Gpu:
    def __init__(self, index):
        self.handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self.uuid = pynvml.nvmlDeviceGetUUID(self.handle)
        self.samples = None
        if pynvml.nvmlGpmQueryDeviceSupport(self.handle).isSupportedDevice:
            self.samples = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
            pynvml.nvmlGpmSampleGet(self.handle, self.samples[0])

    def read(self):
        handle = self.handle
        rates = pynvml.nvmlDeviceGetUtilizationRates(handle)
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        yield from (("util", rates.gpu), ("mem_util", rates.memory))
        yield from (("mem_used", memory.used), ("mem_total", memory.total))
        yield "power", pynvml.nvmlDeviceGetPowerUsage(handle)
        yield "temp", pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU)
        yield "sm_clock", pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
        yield "mem_clock", pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM)
        yield "throttle", pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        if self.samples:
            pynvml.nvmlGpmSampleGet(handle, self.samples[1])
            request = pynvml.c_nvmlGpmMetricsGet_t()
            request.version, request.numMetrics = 1, len(GPM_IDS)
            request.sample1, request.sample2 = self.samples
            for place, metric in enumerate(GPM_IDS):
                request.metrics[place].metricId = metric
            pynvml.nvmlGpmMetricsGet(request)
            self.samples.reverse()
            yield from ((f"gpm_{n}", request.metrics[i].value) for i, n in enumerate(GPM_IDS))


class Collector:
    def __init__(self):
        self.gpus = [Gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]

    def collect(self):
        families = {}
        for gpu in self.gpus:
            for name, value in gpu.read():
                if name not in families:
                    families[name] = GaugeMetricFamily(f"gpu_{name}", name, labels=["uuid"])
                families[name].add_metric([gpu.uuid], value)
        return families.values()


if __name__ == "__main__":
    pynvml.nvmlInit()
    registry = CollectorRegistry()
    registry.register(Collector())
    print(start_http_server(0, "127.0.0.1", registry)[0].server_port, flush=True)
    signal.pause()
