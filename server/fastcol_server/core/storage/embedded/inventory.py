"""How far each tier reaches and what it takes on disk."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S, HOUR_S
from fastcol_server.core.storage.codec._samples import SampleTable
from fastcol_server.core.storage.embedded.chunks import ChunkReader
from fastcol_server.core.storage.embedded.partitions import TIER_NAMES, Environments
from fastcol_server.core.storage.interface import TierUse

COLD = "cold"  # its name among the tiers
CHUNKS_READ = 64  # of a tier's oldest: entities are numbered in the order in which they came


def file_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # a running server has just removed it
        return 0


def first_time(tier: int, oldest: Iterable[tuple[int, bytes | None]]) -> int | None:
    """Of the data in chunks, which come with their starts and in that order."""
    found: list[int] = []
    for start, chunk in islice(oldest, CHUNKS_READ):
        if found and min(found) <= start:
            break
        with suppress(ValueError):  # damage is for the readers to report
            decoded = SampleTable(start, chunk) if tier == 1 else Grid(start, tier, chunk)
            _, count, first, _ = decoded.census()
            found.append(first if count else start + (DAY_S if tier == HOUR_S else BLOCK_S))
    return min(found, default=None)


def tier_use(environments: Environments) -> dict[str, TierUse]:
    use = {}
    ledger = environments.ledger.read()
    cold = ledger.days if ledger else {}
    with ChunkReader(environments, cold=False) as chunks:
        for tier, name in TIER_NAMES.items():
            partitions = environments.partitions(tier)
            whole = (one for one in partitions if tier > 1 or one.start not in cold)
            places = (place for partition in whole for place in chunks.listing(partition))
            oldest = ((start, chunks.get(tier, start, entity)) for start, entity in places)
            sizes = (file_bytes(environments.folder / str(partition)) for partition in partitions)
            use[name] = TierUse(first_time(tier, oldest), sum(sizes))
            if tier == 1 and ledger:
                first = min((day.first for day in cold.values() if day.first), default=None)
                use[COLD] = TierUse(first, sum(day.size for day in cold.values()))
    return use
