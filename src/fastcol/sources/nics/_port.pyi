from fastcol.sources._sampler import Channel, Sampler

SLOW_INTERVAL_S: int

class PortSampler(Sampler):
    is_ethernet: bool
    def __init__(self, folder: str) -> None: ...
    @property
    def fast(self) -> Channel: ...
    @property
    def slow(self) -> Channel: ...
    @property
    def stuck(self) -> list[str]:
        """The metrics whose counters stand at their greatest value, and so are missing."""
