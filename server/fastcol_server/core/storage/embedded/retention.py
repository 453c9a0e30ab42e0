"""Removes partitions that are too old, or that a budget has no room for."""

from collections.abc import Iterator

from fastcol_server.core.storage.embedded.changelog import record_changes
from fastcol_server.core.storage.embedded.chunks import kept_since
from fastcol_server.core.storage.embedded.cold import late
from fastcol_server.core.storage.embedded.cold.tiering import TieringManager
from fastcol_server.core.storage.embedded.partitions import Environments, Partition
from fastcol_server.core.storage.embedded.space import own_bytes
from fastcol_server.core.storage.interface import Notice, Retention


def expire(
    environments: Environments, retention: Retention, now: int, cold: TieringManager
) -> Iterator[Notice]:
    moving, moves_make_room = cold.plan(retention, now)
    if retention.bytes_max and not moves_make_room:
        yield from _make_room(environments, retention.bytes_max, now)
    cold.expire(now)
    finer = [Partition(1, day) for day in (*environments.manifest.days(), *late.days(environments))]
    tiers = {1: retention.samples_s, 30: retention.windows_s, 3600: retention.hours_s}
    for tier, kept_s in tiers.items():
        # Readers go from coarse to fine, so a partition outlives the finer ones within it.
        needed = {Partition.holding(tier, partition.start) for partition in finer}
        for partition in environments.partitions(tier):
            if (
                partition in needed
                or partition in moving
                or partition.end > now - kept_s
                or kept_since(environments, partition) > now - kept_s
            ):
                finer.append(partition)
            else:
                environments.remove(partition)
                if tier > 1:  # nothing that is cached rests on single seconds
                    record_changes(environments, [(partition.start, partition.end)])
                yield Notice("expired", f"{partition} has passed its retention and was removed")


def _make_room(environments: Environments, bytes_max: int, now: int) -> Iterator[Notice]:
    short = own_bytes(environments.folder) - bytes_max
    for partition in environments.partitions(1):
        if short <= 0 or partition.end > now:
            return
        if partition.start in environments.manifest.days():  # its late data is in no cold file yet
            continue
        short -= (environments.folder / str(partition)).stat().st_size
        environments.remove(partition)
        yield Notice(
            "disk_pressure",
            f"{partition} was removed early, since the store took more than --max-size "
            f"({bytes_max >> 20:,} MiB); its 30 s and hourly rollups remain",
        )
