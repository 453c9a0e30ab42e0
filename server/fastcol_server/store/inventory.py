"""How far each tier reaches and what it takes on disk, found without reading any chunk."""

from pathlib import Path

from fastcol_server.store.chunks import ChunkReader
from fastcol_server.store.interface import TierUse
from fastcol_server.store.partitions import TIER_NAMES, Environments

COLD = "cold"  # its name among the tiers


def file_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # a running server has just removed it
        return 0


def tier_use(environments: Environments) -> dict[str, TierUse]:
    use = {}
    ledger = environments.ledger.read()
    cold = ledger.days if ledger else {}
    with ChunkReader(environments, cold=False) as chunks:
        for tier, name in TIER_NAMES.items():
            partitions = environments.partitions(tier)
            whole = (one for one in partitions if tier > 1 or one.start not in cold)
            starts = (start for partition in whole for start, _ in chunks.listing(partition))
            sizes = (file_bytes(environments.folder / str(partition)) for partition in partitions)
            use[name] = TierUse(next(starts, None), sum(sizes))
            if tier == 1 and ledger:
                first = min((day.first for day in cold.values() if day.first), default=None)
                use[COLD] = TierUse(first, sum(day.size for day in cold.values()))
    return use
