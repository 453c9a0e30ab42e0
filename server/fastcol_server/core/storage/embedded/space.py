"""The embedded store's room: what it takes, and when its disk will be full."""

import json
import statistics
from collections import deque
from itertools import pairwise
from pathlib import Path
from shutil import disk_usage
from typing import NamedTuple

from fastcol_server.core.storage.codec._layout import DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.chunks import ChunkReader, kept_since
from fastcol_server.core.storage.embedded.inventory import file_bytes
from fastcol_server.core.storage.embedded.partitions import Environments, Partition
from fastcol_server.core.storage.interface import Retention
from fastcol_server.core.storage.tiers import PARTITION_S, TIER_NAMES

NOTE = "disk"
WARNING_DAYS = 30
READINGS_MIN = 6
REMEDY = "make room, shorten --keep-1s, or give --cold or --max-size"
_OWN = ("1s/*.mdb", "30s/*.mdb", "1h/*.mdb", "late/*.mdb", "*.mdb", "journal/*", "*.db*")


class Outlook(NamedTuple):
    """For a disk that is full, or soon will be."""

    days_left: float
    summary: str

    def encode(self) -> str:
        return json.dumps(self)

    @classmethod
    def decode(cls, text: str | None) -> "Outlook | None":
        return cls(*json.loads(text)) if text else None


def own_bytes(folder: Path) -> int:
    """Without artefacts, which have a quota, cold days, and copies of damage."""
    return sum(file_bytes(path) for pattern in _OWN for path in folder.glob(pattern))


def shortage(folder: Path, free_bytes_min: int) -> str | None:
    """Why there is no room for more data, if there is none."""
    if disk_usage(folder).free >= free_bytes_min:
        return None
    return f"the server's disk has less than {free_bytes_min >> 20:,} MiB free (--min-free)"


class Forecast:
    """The tiers grow as they lately have, and give back what expires or moves. All else on the disk
    grows as in the median hour of the last day, so one large file sets no trend."""

    def __init__(self, environments: Environments) -> None:
        self._environments = environments
        self._others: deque[tuple[int, int]] = deque(maxlen=25)  # time, bytes

    def outlook(self, retention: Retention, now: int, can_move: bool) -> Outlook | None:
        """`can_move` is False while old seconds wait for a cold folder that does not take them."""
        folder = self._environments.folder
        usage = disk_usage(folder)
        files = {tier: self._environments.partitions(tier) for tier in TIER_NAMES}
        sizes = {one: file_bytes(folder / str(one)) for some in files.values() for one in some}
        if not self._others or abs(now - self._others[-1][0]) >= HOUR_S:
            self._others.append((now, usage.total - usage.free - sum(sizes.values())))
        if cause := shortage(folder, retention.free_bytes_min):
            return Outlook(0, f"senders are told to wait, since {cause}; {REMEDY}")
        kept = retention.samples_s if can_move else 1 << 62, retention.windows_s, retention.hours_s
        growth = [self._others_daily() * day for day in range(WARNING_DAYS + 1)]
        for (tier, partitions), kept_s in zip(files.items(), kept, strict=True):
            changes = self._changes(tier, {one: sizes[one] for one in partitions}, kept_s, now)
            if tier == 1 and retention.bytes_max:
                most = max(0, retention.bytes_max - own_bytes(folder))
                changes = [min(change, most) for change in changes]
            growth = [total + change for total, change in zip(growth, changes, strict=True)]
        room = usage.free - retention.free_bytes_min
        for day, (before, after) in enumerate(pairwise(growth)):
            if after > room:
                left = day + (room - before) / (after - before)
                when = f"{left:.0f} days" if left >= 2 else f"{max(1, left * 24):.0f} h"
                return Outlook(
                    max(0.1, round(left, 1)),  # 0 says that senders wait
                    f"about {when} left until the server's disk is down to --min-free, and "
                    f"senders must wait; {REMEDY}",
                )
        return None

    def _changes(
        self, tier: int, sizes: dict[Partition, int], kept_s: int, now: int
    ) -> list[float]:
        """By how much the tier has grown after each day, from 0 on."""
        daily = max((self._daily(one, sizes[one], now) for one in list(sizes)[-2:]), default=0)
        leaving = [
            (kept_since(self._environments, one) + kept_s, size)
            for one, size in sizes.items()
            if one.end + kept_s <= now + WARNING_DAYS * DAY_S
        ]
        changes = [0.0]
        for time in range(now + DAY_S, now + (WARNING_DAYS + 1) * DAY_S, DAY_S):
            # What is yet to come leaves too, a whole file at a time.
            oldest = max(now, (time - kept_s) // PARTITION_S[tier] * PARTITION_S[tier])
            gone = sum(size for due, size in leaving if due <= time)
            changes.append(daily * (time - oldest) / DAY_S - gone)
        return changes

    def _daily(self, partition: Partition, size: int, now: int) -> float:
        if not partition.start <= now < partition.end + DAY_S:
            return 0
        with ChunkReader(self._environments, cold=False) as chunks:
            first = next((start for start, _ in chunks.listing(partition)), partition.start)
        return size * DAY_S / max(HOUR_S, min(now, partition.end) - first)

    def _others_daily(self) -> float:
        rates = [(b[1] - a[1]) * DAY_S / abs(b[0] - a[0]) for a, b in pairwise(self._others)]
        return max(0, statistics.median(rates)) if len(rates) >= READINGS_MIN else 0
