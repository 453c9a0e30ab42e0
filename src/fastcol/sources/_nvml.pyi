from collections.abc import Sequence

from fastcol.sources._sampler import Channel, Sampler

GPM_IDS: dict[str, int]
FIELD_IDS: dict[str, int]
INSTANCE_METRICS: tuple[str, ...]
FAST_METRICS: tuple[str, ...]
SLOW_METRICS: tuple[str, ...]
LINK_ERROR_IDS: tuple[int, ...]

def driver_seconds() -> float:
    """How long all of this process's samplers have spent reading, without waits for each other."""

class GpuSampler(Sampler):
    """Only the sampling thread may use what is added here, but for draining the channels."""

    def __init__(self, library: int, device: int, driver: str) -> None:
        """`library` is a dlopen handle, which must stay open until `close` has returned."""
    @property
    def fast(self) -> Channel: ...
    @property
    def slow(self) -> Channel: ...
    @property
    def traffic(self) -> Channel:
        """NVLink rates at 30 s, for a GPU without GPM."""
    @property
    def lost(self) -> int:
        """The NVML error that keeps the GPU from being read, else 0."""
    @property
    def suspect(self) -> bool: ...
    @property
    def has_gpm(self) -> bool: ...
    def set_instances(self, instances: Sequence[tuple[int, int, Channel]]) -> None:
        """Each MIG instance's handle, its id, and a channel of INSTANCE_METRICS."""
    def processes(self, slot: int) -> frozenset[int] | None:
        """The pids on the instance in that place, or with -1 on the whole GPU; None if unknown."""
    def code(self, name: str) -> int:
        """NVML's last return code for a metric of the whole GPU."""
    def close(self) -> None: ...
