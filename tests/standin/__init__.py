"""A stand-in for NVIDIA's libnvidia-ml.so.1, so that the agent runs without a GPU."""

import ctypes
import math
import mmap
import os
import shutil
import time
import uuid
from array import array
from pathlib import Path
from typing import NamedTuple

from tests.standin.build import DRIVER, build
from tests.standin.control import HANG, READINGS, TO_NVML, Control, Instance, Process
from tests.standin.frames import simulated

__all__ = ["DRIVER", "GPU_IS_LOST", "HANG", "NOT_SUPPORTED", "NO_PERMISSION", "StandIn"]

NOT_SUPPORTED = 3
NO_PERMISSION = 4
DRIVER_NOT_LOADED = 9
GPU_IS_LOST = 15
BLOCKED = 17
UNKNOWN = 999


class Profile(NamedTuple):
    model: str
    memory_mib: int
    limit_w: int
    has_gpm: bool
    links: int
    first_link_error_field: int = 161


PROFILES = {
    "a100": Profile("NVIDIA A100-SXM4-80GB", 81920, 400, False, 12),
    "h100": Profile("NVIDIA H100 80GB HBM3", 81559, 700, True, 18),
    "mig": Profile("NVIDIA H100 80GB HBM3", 81559, 700, True, 18),
    "b200": Profile("NVIDIA B200", 183359, 1000, True, 18, 206),
}
INSTANCE_MIB = {1: 9984, 2: 20096, 3: 40448, 4: 40448, 7: 81152}


class StandIn:
    """A simulated host in `folder`. Changes reach every process that has loaded its library.

    `instances` has the GPU, id and profile of each MIG instance that follows the GPUs in a frame.
    """

    def __init__(
        self,
        folder,
        profile="h100",
        gpus=8,
        *,
        frames=None,
        instances=(),
        latencies=False,
        quirks=(),
    ):
        self.folder = Path(folder).absolute()
        self.library = self.folder / "libnvidia-ml.so.1"
        kind = PROFILES[profile]
        self.frames = frames or simulated(gpus, kind.memory_mib, kind.limit_w)
        count = len(self.frames[0]) - len(instances)
        self.uuids = [
            f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'{self.folder}/{gpu}')}" for gpu in range(count)
        ]
        (self.folder / "dev").mkdir(parents=True)
        header = Control(
            model=f"{kind.model} (stand-in)".encode(),
            gpu_count=count,
            has_gpm=kind.has_gpm,
            links=kind.links,
            first_link_error_field=kind.first_link_error_field,
            latencies=latencies,
            start=int(time.time()),
            frame_count=len(self.frames),
            unit_count=len(self.frames[0]),
        )
        for gpu, name in enumerate(self.uuids):
            header.gpus[gpu].uuid = name.encode()
            (self.folder / "dev" / f"nvidia{gpu}").touch()
        with open(self.folder / "control", "w+b") as file:
            file.write(bytes(header) + _in_nvml_units(self.frames).tobytes())
            file.flush()
            self.control = Control.from_buffer(mmap.mmap(file.fileno(), 0))
        self._helpers = ctypes.CDLL(str(build()))
        assert self._helpers.standin_control_size() == ctypes.sizeof(Control)
        self.install(quirks=quirks)
        if profile == "mig":
            self.partition(0, {2: "3g.40gb", 3: "2g.20gb", 9: "1g.10gb", 10: "1g.10gb"})
        for unit, (gpu, instance, name) in enumerate(instances, count):
            state = self.control.gpus[gpu]
            state.instances[state.instance_count] = Instance(instance, 0, 0, unit, name.encode())
            state.mig, state.instance_count = True, state.instance_count + 1

    @property
    def environ(self):
        """The environment in which a child process finds this library."""
        return {**os.environ, "LD_LIBRARY_PATH": str(self.folder)}

    def install(self, driver=DRIVER, quirks=()):
        """Replace the library file, as a package manager does."""
        Path(shutil.copy(build(driver, quirks), self.folder / "new")).replace(self.library)

    def pin(self, gpu, **values):
        """Hold readings at values in table units; None plays the frames again."""
        for name, value in values.items():
            self.pin_raw(gpu, name, value and value * TO_NVML.get(name, 1))

    def pin_raw(self, gpu, name, value):
        self.control.gpus[gpu].pinned[READINGS.index(name)] = value or 0
        self.control.gpus[gpu].is_pinned[READINGS.index(name)] = value is not None

    def fail(self, gpu, code, reading=None):
        """Make one reading, or every call, return `code` (or HANG). 0 mends it."""
        if reading:
            self.control.gpus[gpu].errors[READINGS.index(reading)] = code
        else:
            self.control.gpus[gpu].fault = code

    def raise_xid(self, gpu, xid):
        self._helpers.standin_raise_xid(ctypes.byref(self.control), gpu, xid)

    def partition(self, gpu, profiles):
        """Set MIG instances, as {id: "1g.10gb"} or pairs; None turns MIG off."""
        state = self.control.gpus[gpu]
        pairs = list(profiles.items() if isinstance(profiles, dict) else profiles or ())
        state.instance_count = 0
        for slot, (instance, profile) in enumerate(pairs):
            slices = int(profile[profile.index("g") - 1])
            state.instances[slot] = Instance(
                instance, slices, INSTANCE_MIB[slices], 0, profile.encode()
            )
        state.mig, state.instance_count = profiles is not None, len(pairs)

    def run(self, gpu, pid, instance=-1):
        """Show a process on a GPU, or on one of its MIG instances."""
        state = self.control.gpus[gpu]
        place = next(at for at, process in enumerate(state.processes) if not process.pid)
        state.processes[place] = Process(pid, instance)
        state.process_places = max(state.process_places, place + 1)

    def exit(self, pid):
        for gpu in self.control.gpus:
            for process in gpu.processes[: gpu.process_places]:
                if process.pid == pid:
                    process.pid = 0

    def mig_uuid(self, gpu, instance):
        return f"MIG-{instance:08x}{self.uuids[gpu][12:]}"

    def asked(self, gpu, reading):
        return self.control.gpus[gpu].asked[READINGS.index(reading)]

    @property
    def calls(self):
        return sum(gpu.calls for gpu in self.control.gpus)

    @property
    def driver_s(self):
        """Time spent in simulated latencies."""
        return sum(gpu.driver_ns for gpu in self.control.gpus) / 1e9

    def open_devices(self, pid):
        links = (os.path.realpath(link) for link in Path(f"/proc/{pid}/fd").iterdir())
        return [link for link in links if link.startswith(f"{self.folder.resolve()}/dev/")]


def _in_nvml_units(frames):
    values = array("d")
    totals = [dict.fromkeys(READINGS[-3:], 0.0) for _ in frames[0]]
    for second in frames:
        for frame, total in zip(second, totals, strict=True):
            total["energy"] += frame.get("power", 0)
            total["nvlink_tx_kib"] += frame.get("nvlink_tx", 0) * 1024
            total["nvlink_rx_kib"] += frame.get("nvlink_rx", 0) * 1024
            readings = frame | total
            values.extend(readings.get(name, math.nan) * TO_NVML.get(name, 1) for name in READINGS)
    return values
