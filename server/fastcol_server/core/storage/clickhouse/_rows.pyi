from fastcol_server.core.storage.codec._grid import Grid

def put_grid(grid: Grid, entity: int, suffix: bytes) -> bytes:
    """A row for each metric, which ends in `suffix`."""

def get_grids(rows: bytes, width: int) -> dict[tuple[int, int], bytes]:
    """Chunks by start and entity, from rows with no suffix. Raises ValueError for bad rows."""
