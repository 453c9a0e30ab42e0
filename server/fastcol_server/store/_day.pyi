from collections.abc import Callable, Sequence

from fastcol_server.store._grid import Grid
from fastcol_server.store._layout import Wanted
from fastcol_server.store._samples import SampleTable
from fastcol_server.store.chunks import ChunkReader

class Day:
    entity: int
    start: int
    hours: Grid
    def __init__(
        self, chunks: ChunkReader, entity: int, start: int, wanted: Wanted | None = None
    ) -> None: ...
    def windows(self, block: int) -> Grid: ...
    def samples(self, block: int) -> SampleTable: ...
    def merge(
        self,
        pending: Sequence[tuple[int, int, bytes]],
        on_freeze: Callable[[Grid], None] | None = None,
    ) -> None:
        """Take in unsealed chunks (length, start, export).

        `on_freeze` gets a grid whose finer data turns out to have gone, before new data is in it.
        """
