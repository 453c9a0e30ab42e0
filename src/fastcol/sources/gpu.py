"""One GPU's inventory and MIG instances, and the sampler that reads them."""

import re
from typing import Any, NamedTuple

import pynvml

from fastcol.sources._nvml import INSTANCE_METRICS, GpuSampler
from fastcol.sources._sampler import Channel
from fastcol.sources.jobs.devices import Device
from fastcol.sources.nvml import Library, address_of, optional
from fastcol.sources.sink import Sink, Subject


class _Instance(NamedTuple):
    profile: str
    address: int
    uuids: list[str]  # of its compute instances


class Gpu:
    """Any method may hang in the driver, so each GPU belongs to a thread of its own."""

    def __init__(self, library: Library, index: int, sink: Sink) -> None:
        self.handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        self.subject = Subject("gpu", pynvml.nvmlDeviceGetUUID(self.handle))
        pci = optional(pynvml.nvmlDeviceGetPciInfo, self.handle)
        found = {
            "gpu": index,
            "model": optional(pynvml.nvmlDeviceGetName, self.handle),
            "serial": optional(pynvml.nvmlDeviceGetSerial, self.handle),
            "minor": optional(pynvml.nvmlDeviceGetMinorNumber, self.handle),
            "bus_id": pci and pci.busId,
            "driver": library.driver,
        }
        self._index, self._minor = index, found["minor"]
        self.labels = {name: str(value) for name, value in found.items() if value is not None}
        self.sampler = GpuSampler(library.handle, address_of(self.handle), library.driver)
        self.instances: dict[Subject, Channel] = {}
        self._layout: dict[int, _Instance] | None = None
        self._sink = sink
        channels = (self.sampler.fast, self.sampler.slow, self.sampler.traffic)
        sink.track(self.subject, self.labels, channels)

    @property
    def in_mig_mode(self) -> bool:
        return self._layout is not None

    def devices(self) -> list[Device]:
        """What a job can hold here, with the processes that the last reading found."""
        place, pids = (self._index, self._minor), self.sampler.processes
        if self._layout is None:
            return [Device(self.subject, *place, None, (self.subject.id,), pids(-1))]
        instances = zip(self.instances, self._layout.items(), strict=True)
        return [
            Device(subject, *place, instance, tuple(found.uuids), pids(slot))
            for slot, (subject, (instance, found)) in enumerate(instances)
        ]

    def follow_mig(self) -> bool:
        """Sample the MIG instances that exist now. True if they have changed."""
        layout = self._read_layout()
        if layout == self._layout:
            return False
        self._layout = layout
        former, self.instances = self.instances, {}
        units = []
        for instance, (profile, address, _) in (layout or {}).items():
            subject = Subject("mig", f"{self.subject.id}/{instance}/{profile}")
            channel = former.pop(subject, None)
            if channel is None:
                channel = Channel(INSTANCE_METRICS, 1)
                self._sink.track(subject, self._instance_labels(instance, profile), [channel])
            self.instances[subject] = channel
            units.append((address, instance, channel))
        self.sampler.set_instances(units)
        for subject in former:
            self._sink.untrack(subject)
        return True

    def close(self) -> None:
        self.sampler.close()
        for subject in (self.subject, *self.instances):
            self._sink.untrack(subject)

    def _instance_labels(self, instance: int, profile: str) -> dict[str, str]:
        shared = {name: self.labels[name] for name in ("gpu", "model") if name in self.labels}
        return shared | {"parent": self.subject.id, "instance": str(instance), "profile": profile}

    def _read_layout(self) -> dict[int, _Instance] | None:
        """Each GPU instance by its id; None outside MIG mode."""
        modes = optional(pynvml.nvmlDeviceGetMigMode, self.handle)
        if not modes or not modes[0]:
            return None
        layout: dict[int, _Instance] = {}
        for slot in range(optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, self.handle) or 0):
            device = optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, self.handle, slot)
            instance = optional(pynvml.nvmlDeviceGetGpuInstanceId, device) if device else None
            if instance is not None:
                # Compute instances share their GPU instance's memory and counters: keep one.
                first = _Instance(_profile(device), address_of(device), [])
                uuid = optional(pynvml.nvmlDeviceGetUUID, device)
                layout.setdefault(instance, first).uuids.extend([uuid] if uuid else [])
        return layout


def _profile(device: Any) -> str:
    """The GPU instance's part of a name such as 'NVIDIA H100 80GB HBM3 MIG 1c.3g.40gb'."""
    match = re.search(r"\d+g\.\d+gb\S*", optional(pynvml.nvmlDeviceGetName, device) or "")
    return match[0] if match else "unknown"
