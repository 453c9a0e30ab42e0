from collections.abc import Iterable

from fastcol._ringbuf import Ring
from fastcol.metrics import Metric

def delay_ticks(seconds: float) -> None:
    """Make every sampler of this process read that long after each whole second."""

class Channel(Ring):
    """Two minutes of one entity's rows: a time, then a value for each metric."""

    def __init__(self, names: Iterable[str], interval: int) -> None: ...
    @property
    def metrics(self) -> tuple[Metric, ...]: ...
    @property
    def interval(self) -> int: ...

class Sampler:
    """One thread samples; any thread may call `stop` and read the properties here."""

    def sample(self, now: int) -> bool:
        """Read once, for the second that ends at `now`. True if the source's state changed."""
    def run(self, ticks: int) -> None:
        """Sample on wall-clock seconds without the GIL, until `ticks`, a change or `stop`."""
    def stop(self) -> None: ...
    @property
    def busy_s(self) -> float:
        """How long the present reading has taken; 0 between readings."""
    @property
    def rejected(self) -> int:
        """Readings that were blank or out of range."""
