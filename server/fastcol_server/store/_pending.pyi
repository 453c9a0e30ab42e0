from collections.abc import Callable

from fastcol_server.store._layout import Wanted
from fastcol_server.store.interface import Series

class Pending:
    size: int  # bytes of memory
    def export(self, wanted: Wanted | None = None) -> bytes:
        """A copy to merge or to hand to another process."""

def route(series: Series, open_chunk: Callable[[int, int, int], Pending]) -> None:
    """Add a series to each chunk that it touches; `open_chunk` takes length, start and entity."""
