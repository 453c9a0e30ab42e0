"""How far each tier reaches and what it takes on disk."""

from pathlib import Path

from fastcol_server.core.storage.embedded.chunks import ChunkReader
from fastcol_server.core.storage.embedded.partitions import Environments
from fastcol_server.core.storage.interface import TierUse
from fastcol_server.core.storage.tiers import TIER_NAMES, first_time

COLD = "cold"  # its name among the tiers


def file_bytes(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # a running server has just removed it
        return 0


def tier_use(environments: Environments) -> dict[str, TierUse]:
    use = {}
    manifest = environments.manifest.read()
    cold = manifest.days if manifest else {}
    with ChunkReader(environments, cold=False) as chunks:
        for tier, name in TIER_NAMES.items():
            partitions = environments.partitions(tier)
            whole = (one for one in partitions if tier > 1 or one.start not in cold)
            places = (place for partition in whole for place in chunks.listing(partition))
            oldest = ((start, chunks.get(tier, start, entity)) for start, entity in places)
            sizes = (file_bytes(environments.folder / str(partition)) for partition in partitions)
            use[name] = TierUse(first_time(tier, oldest), sum(sizes))
            if tier == 1 and manifest:
                first = min((day.first for day in cold.values() if day.first), default=None)
                use[COLD] = TierUse(first, sum(day.size for day in cold.values()))
    return use
