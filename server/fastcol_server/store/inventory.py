"""How far each tier reaches and what it takes on disk, found without reading any chunk."""

from pathlib import Path
from typing import NamedTuple

from fastcol_server.store.chunks import ChunkReader
from fastcol_server.store.partitions import TIER_NAMES, Environments


class TierUse(NamedTuple):
    start: int | None  # of its oldest chunk
    file_bytes: int


def file_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # a running server has just removed it
        return 0


def tier_use(environments: Environments) -> dict[str, TierUse]:
    use = {}
    with ChunkReader(environments) as chunks:
        for tier, name in TIER_NAMES.items():
            partitions = environments.partitions(tier)
            starts = (start for partition in partitions for start, _ in chunks.listing(partition))
            sizes = (file_bytes(environments.folder / str(partition)) for partition in partitions)
            use[name] = TierUse(next(starts, None), sum(sizes))
    return use
