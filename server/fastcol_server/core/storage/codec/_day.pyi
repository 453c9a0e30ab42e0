from collections.abc import Callable

from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._layout import Wanted
from fastcol_server.core.storage.codec._samples import SampleTable
from fastcol_server.core.storage.tiers import Pending, StoredChunks

class ChunkSource:
    """Remembers where no entity has a chunk, which spares a fleet's query most look-ups."""

    def __init__(self, chunks: StoredChunks) -> None: ...

class Day:
    entity: int
    start: int
    hours: Grid
    def __init__(
        self, source: ChunkSource, entity: int, start: int, wanted: Wanted | None = None
    ) -> None: ...
    def windows(self, block: int) -> Grid: ...
    def samples(self, block: int) -> SampleTable: ...
    def merge(
        self,
        pending: Pending,
        on_freeze: Callable[[Grid], None] | None = None,
        whole_hours: int = -1,
    ) -> bool:
        """Take in unsealed chunks (length, start, export).

        `on_freeze` gets a grid whose finer data turns out to have gone, before new data is in it.
        `whole_hours` has a bit for each hour of which `pending` has all. The others can be read
        only by their windows; the answer is False, and nothing is merged, if that will not do.
        """
