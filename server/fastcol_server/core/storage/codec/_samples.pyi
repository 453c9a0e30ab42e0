from fastcol_server.core.storage.codec._layout import Wanted

class SampleTable:
    start: int
    def __init__(self, start: int, chunk: bytes | None = None, wanted: Wanted | None = None):
        """Raises ValueError for a chunk that does not decode."""

    def encode(self) -> bytes: ...
    def rows(self) -> list[tuple[int, int, int, list[tuple[int, int, int]]]]:
        """Each column's metric, interval, source and samples (time, seconds, value)."""

    def summary(self) -> tuple[list[int], int, int, int]:
        """The metrics, the samples that start in the block, and the range that those cover."""
