"""What a simulated host's sensors read, as samples or as rollups."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from fastcol.metrics import BY_NAME, MISSING
from fastcol.wire._packed import pack
from fastcol.wire.records import Event, Record, Rollups, Samples
from fastcol_server.demo.fleet import Host
from fastcol_server.demo.scheduler import GPUS_IN_HOST
from fastcol_server.demo.workflows import IDLE

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

# The long past has fewer metrics, which keeps the demo's start short.
HISTORY = (
    *("gpu_util", "sm_active", "tensor_active", "fp64_active", "dram_active"),
    *("mem_used", "mem_total", "power", "power_limit", "temp"),
    *("pcie_tx", "pcie_rx", "nvlink_tx", "nvlink_rx"),
)
_JITTER = {"gpu_util": 0.5, "sm_active": 0.5, "tensor_active": 0.5, "power": 0.3, "temp": 0.06}
_XID_EVERY_S = 40 * 86_400


class Sensors:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._rng = np.random.default_rng(host.number)
        self._energy: Integers | None = None

    def samples(self, start: int, end: int) -> list[Record]:
        """Calls must follow each other in time, since energy counts on."""
        readings = self._read(np.arange(start, end), pauses=True)
        cpu = readings.pop("cpu_util").mean(0)
        scaled = {name: _stored(name, values) for name, values in readings.items()}
        joules = scaled["power"] // 100
        first = self._energy is None
        before = np.full((GPUS_IN_HOST, 1), start) if self._energy is None else self._energy
        scaled["energy"] = before + joules.cumsum(1) - joules
        self._energy = before + joules.sum(1, keepdims=True)
        if first:  # no increase is to be derived from another run's last reading
            scaled["energy"][:, 0] = MISSING
        usage = {"cpu_util": cpu, "host_mem_used": 20_000 + 4 * readings["mem_used"][0]}
        host = {name: _stored(name, values) for name, values in usage.items()}

        def record(kind: str, entity: str, columns: Mapping[str, Integers]) -> Samples:
            values = pack(np.concatenate(list(columns.values())).data, end - start)
            return Samples(kind, entity, start, 1, end - start, _ids(columns), values)

        gpus = (
            record("gpu", uuid, {name: values[index] for name, values in scaled.items()})
            for index, uuid in enumerate(self.host.uuids)
        )
        return [*gpus, record("host", self.host.name, host), *self._events(start, end)]

    def rollups(self, start: int, end: int, width: int) -> list[Record]:
        rows, looks = (end - start) // width, 1 if width == 30 else 3
        readings = self._read(np.arange(start, end, width // looks), pauses=False)
        names = [name for name in HISTORY if name in readings]
        table = np.empty((GPUS_IN_HOST, len(names), 5, rows), np.int64)
        table[:, :, 0], table[:, :, 4] = width, MISSING
        for place, name in enumerate(names):
            stored = _stored(name, readings[name])
            values = np.stack([stored[:, look::looks] for look in range(looks)])
            low, high, jitter = values.min(0), values.max(0), _JITTER.get(name, 0)
            table[:, place, 1] = low * (1 - jitter)
            table[:, place, 2] = np.minimum(high * (1 + jitter / 8), BY_NAME[name].high)
            table[:, place, 3] = values.sum(0) * (width // looks)
        ids = _ids(names)
        return [
            *(
                Rollups("gpu", uuid, start, 1, width, rows, ids, pack(columns.ravel().data, rows))
                for uuid, columns in zip(self.host.uuids, table, strict=True)
            ),
            *self._events(start, end),
        ]

    def _events(self, start: int, end: int) -> list[Record]:
        number = self.host.number
        first = start + (number**3 * 1_234_577 - start) % _XID_EVERY_S
        xid = {"xid": (13, 31, 43, 63, 94)[number % 5]}
        uuid = self.host.uuids[number % GPUS_IN_HOST]
        return [Event("gpu", uuid, t, "xid", "", xid) for t in range(first, end, _XID_EVERY_S)]

    def _read(self, times: Integers, pauses: bool) -> dict[str, Floats]:
        """Each metric by GPU and time, in its unit."""
        model, shape = self.host.model, (GPUS_IN_HOST, len(times))
        loads = np.empty((len(IDLE), *shape), np.float32)
        loads[:] = np.array(IDLE)[:, None, None]
        for work in self.host.work(int(times[0]), int(times[-1]) + 1):
            first, last = np.searchsorted(times, (work.start, work.busy_until))
            busy = list(work.places[self.host.number][: work.busy_gpus])
            load = work.workflow.load if len(busy) > 1 else work.workflow.load._replace(link=0)
            loads[:, busy, first:last] = np.array(load)[:, None, None]
        util, sm, tensor, fp64, dram, memory, link, cpu, period = loads
        noise = self._rng.random((2, *shape), np.float32)
        throughput = 1 - (0.12 if pauses else 0.03) * noise[0]
        if pauses:
            throughput *= np.where((times + 17 * self.host.number) % period < 3, 0.05, 1)
        else:
            throughput *= 0.955 - 2.7 / period  # the mean of what the seconds would show
        effort = (0.75 * sm + 0.61 * tensor + 0.4 * fp64) * throughput
        power = model.idle_w + (model.limit_w - model.idle_w) * effort + 2 * noise[1]
        readings = {
            "gpu_util": np.rint(100 * util * np.minimum(1, 1.08 * throughput)),
            "mem_util": np.rint(100 * dram * throughput),
            "mem_used": 4 + memory * model.memory_mib,
            "mem_total": np.full(shape, model.memory_mib),
            "power": power,
            "power_limit": np.full(shape, model.limit_w),
            "cpu_util": 100 * cpu,
            "temp": 29 + np.arange(GPUS_IN_HOST)[:, None] % 3 * 2 + 46 * sm + 1.3 * noise[1],
            "sm_clock": np.where(util > 0, model.boost_mhz - 105 * (effort > 0.96), 345),
            "throttle": np.where(util > 0, 4 * (effort > 0.96), 1),
        }
        if model.has_activity:
            readings["sm_active"] = 100 * sm * throughput
            readings["tensor_active"] = 100 * tensor * throughput
            readings["dram_active"] = 100 * dram * throughput
            readings["fp64_active"] = 100 * fp64 * throughput
            # Steady traffic is quicker to store than noise.
            readings["nvlink_tx"] = readings["nvlink_rx"] = 120_000 * link
            readings["pcie_tx"], readings["pcie_rx"] = 300 * util, 2000 * util
        return readings


def _stored(name: str, values: Floats) -> Integers:
    scaled: Floats = np.rint(values * BY_NAME[name].scale)
    return scaled.astype(np.int64)


def _ids(names: Iterable[str]) -> list[int]:
    return [BY_NAME[name].id for name in names]
