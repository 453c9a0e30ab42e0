"""What the user says about the files, beyond what they hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo

from fastcol import limits
from fastcol.wire.records import EARLIEST

KnownGpu = tuple[int, int, Mapping[str, str]]  # from, to and labels


@dataclass(frozen=True)
class Options:
    zone: tzinfo
    now: float
    host: str | None = None
    columns: Sequence[str] | None = None
    gpus: int | None = None
    start: int | None = None
    interval_s: float | None = None
    day_first: bool | None = None
    decimal: str | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    gpu_jobs_only: bool = False
    known_gpus: Callable[[str], Sequence[KnownGpu]] = lambda host: ()  # those stored for a host

    def is_storable(self, time: float) -> bool:
        """Neither before 2000 nor in the future."""
        return EARLIEST <= time <= self.now + limits.FUTURE_S
