"""Decides whether the quota and the disk allow more chunks."""

import shutil
from pathlib import Path

from fastcol.errors import BadInput
from fastcol_server.core.storage.embedded.inventory import file_bytes
from fastcol_server.core.storage.interface import Retention
from fastcol_server.core.storage.tiers import PARTITION_S, TIER_NAMES
from fastcol_server.features.runs.artefacts.copies import Copies


class NoSpace(BadInput):
    pass


def shown_size(size: int) -> str:
    for unit, shift in ("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10):
        if size >> shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return f"{size} B"


def telemetry_needs(data: Path, retention: Retention) -> int:
    """The free bytes that let every tier grow to its retention, clear of `--min-free`."""
    growth = 0
    kept = {1: retention.samples_s, 30: retention.windows_s, 3600: retention.hours_s}
    for tier, kept_s in kept.items():
        sizes = [file_bytes(path) for path in sorted((data / TIER_NAMES[tier]).glob("*.mdb"))]
        # The newest is still filling, and both ends of the retention lie within a partition.
        full = max(sizes[-3:], default=0) * (kept_s // PARTITION_S[tier] + 2)
        growth += max(0, full - sum(sizes))
    return 2 * retention.free_bytes_min + growth  # the journal and the catalog grow too


def require_quota(copies: Copies, more: int) -> None:
    settings = copies.settings()
    used = counted_bytes(copies)
    if used + more > settings.quota_bytes:
        raise NoSpace(
            f"artefacts would take {shown_size(used + more)}, over their quota of "
            f"{shown_size(settings.quota_bytes)}; delete some, or raise the server's "
            "--artefact-quota"
        )


def counted_bytes(copies: Copies) -> int:
    cold = copies.settings().cold_store
    return sum(s.bytes for s in copies.stores().values() if s.id != cold and not s.borrowed)


def require_disk(copies: Copies, data: Path, root: Path, more: int) -> None:
    """`root` is where the chunks would go. It is no concern of telemetry's on another disk."""
    if root.is_dir() and root.stat().st_dev != data.stat().st_dev:
        free, needs = shutil.disk_usage(root).free, 0
    else:
        free = shutil.disk_usage(data).free
        needs = telemetry_needs(data, Retention(*copies.settings().retention))
    if free - copies.bytes_being_written() - more < needs:
        kept = f", and {shown_size(needs)} are kept for telemetry and --min-free" if needs else ""
        raise NoSpace(
            f"the artefacts' disk has {shown_size(free)} free{kept}; delete some artefacts, or "
            "give them more room with the server's --artefacts"
        )
