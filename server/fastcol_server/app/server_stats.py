"""`/api/v1/server`: the server's own load and disk use."""

import os
import shutil
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fastcol_server.app.leader_election import LEAD_NOTE
from fastcol_server.core.folder import retention_options
from fastcol_server.core.folder.service import Status
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.endpoints import Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.storage.embedded.inventory import COLD, file_bytes
from fastcol_server.core.util.children import worker_name

LOAD_OVER_S = 30
_COUNTS = ("batches", "refused", "rejected")


class StartInfo(NamedTuple):
    """What the main process knows at its start."""

    listen: str
    started: int
    kept_s: Mapping[str, int | None]
    of_features: Mapping[str, Status | None]
    workers: Collection[str]  # the names of the children that count; agents do not


class ServerStats:
    """Runs in the HTTP process, whose parent is the ingest process."""

    def __init__(self, folder: Path, info: StartInfo) -> None:
        self._folder, self._info = folder, info
        self._readings = deque(
            [(time.monotonic(), _usage(info.workers)[0])], maxlen=LOAD_OVER_S + 1
        )

    def answer(self, planner: Planner, scope: Scope, parameters: Parameters) -> Json:
        now, (cpu_s, memory_bytes) = time.monotonic(), _usage(self._info.workers)
        old = [reading for reading in list(self._readings) if reading[0] <= now - LOAD_OVER_S]
        then, cpu_s_then = old[-1] if old else self._readings[0]
        if now - self._readings[-1][0] >= 1:
            self._readings.append((now, cpu_s))
        senders = planner.catalog.senders.find(scope)
        notes, kept_s = planner.catalog.notes, self._info.kept_s
        if planner.catalog.is_shared and (site := retention_options.remembered(notes)):
            kept_s = retention_options.by_tier(site.retention(is_shared=True))
        use, starts = planner.store.tier_use(), planner.view(scope).label_index.start
        # A rollup, or a cold day's block, may begin before the first sample in it.
        first = int(starts.min()) if len(starts) else 0
        journal = sum(map(file_bytes, self._folder.glob("journal/*")))
        catalog = sum(map(file_bytes, self._folder.glob("*.db*")))
        local = () if planner.catalog.is_shared else use.keys() - {COLD}
        return {
            "listen": self._info.listen,
            "lead": notes.get(LEAD_NOTE) if planner.catalog.is_shared else None,
            "started": self._info.started,
            "cpu_percent": max(0, 100 * (cpu_s - cpu_s_then) / (now - then)),
            "cpu_over_s": round(now - then),
            "memory_bytes": memory_bytes,
            "tiers": {
                name: {
                    "from": start and max(start, first),
                    "file_bytes": size,
                    "kept_s": kept_s[name],
                }
                for name, (start, size) in use.items()
            },
            **{count: sum(sender[count] for sender in senders) for count in _COUNTS},
            "journal_bytes": journal,
            "catalog_bytes": catalog,
            "used_bytes": journal + catalog + sum(use[name].file_bytes for name in local),
            **{name: read and read(notes) for name, read in self._info.of_features.items()},
            "free_bytes": shutil.disk_usage(self._folder).free,
        }


def _processes(workers: Collection[str]) -> Iterator[Path]:
    parent = os.getppid()
    yield Path(f"/proc/{parent}")
    with suppress(OSError):
        children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
        yield from (Path(f"/proc/{pid}") for pid in children if worker_name(int(pid)) in workers)


def _usage(workers: Collection[str]) -> tuple[float, int]:
    """CPU seconds, and memory without the mapped files, which the kernel can take back."""
    ticks = pages = 0
    for process in _processes(workers):
        with suppress(OSError):
            ticks += sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:13]))
            _, resident, shared = map(int, (process / "statm").read_text().split()[:3])
            pages += resident - shared
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE")
