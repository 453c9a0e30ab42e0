from fastcol_server.core.storage.codec._layout import Wanted

class Grid:
    start: int
    width: int
    def __init__(
        self, start: int, width: int, chunk: bytes | None = None, wanted: Wanted | None = None
    ):
        """Raises ValueError for a chunk that does not decode."""

    def encode(self) -> bytes: ...
    def underived(self) -> list[tuple[int, int, int, int, tuple[int, ...]]]:
        """Metric, interval, source, time and rollup of the cells with no finer data behind."""

    def summary(self) -> tuple[list[int], int, int, int]:
        """The metrics, the number of rollups, and the range that they cover."""
