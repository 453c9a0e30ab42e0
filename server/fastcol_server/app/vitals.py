"""`/api/v1/server`: the server's own load and disk use."""

import os
import shutil
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastcol_server.app import retention_options
from fastcol_server.app.leading import LEAD_NOTE
from fastcol_server.catalog.scope import Scope
from fastcol_server.outputs import forwarding
from fastcol_server.query.answers import Json
from fastcol_server.query.planner import Planner
from fastcol_server.query.request import Parameters
from fastcol_server.store.inventory import COLD, file_bytes

LOAD_OVER_S = 30
_COUNTS = ("batches", "refused", "rejected")
_OWN = (
    "http_process",
    "analysis_process",
    "app.alerting",
    "app.polling",
    "app.members",
    "app.forwarding",
    "app.upkeep",
    "app.scraping",
    "app.switches",
)  # not an agent


class Vitals:
    """Runs in the HTTP process, whose parent is the ingest process."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._folder, self._settings = folder, settings
        self._readings = deque([(time.monotonic(), _usage()[0])], maxlen=LOAD_OVER_S + 1)

    def answer(self, planner: Planner, scope: Scope, parameters: Parameters) -> Json:
        now, (cpu_s, memory_bytes) = time.monotonic(), _usage()
        old = [reading for reading in list(self._readings) if reading[0] <= now - LOAD_OVER_S]
        then, cpu_s_then = old[-1] if old else self._readings[0]
        if now - self._readings[-1][0] >= 1:
            self._readings.append((now, cpu_s))
        senders = planner.catalog.senders.find(scope)
        notes, kept_s = planner.catalog.notes, self._settings["kept_s"]
        if planner.catalog.is_shared and (site := retention_options.remembered(notes)):
            kept_s = retention_options.by_tier(site.retention(is_shared=True))
        use, starts = planner.store.tier_use(), planner.view(scope).directory.start
        # A rollup, or a cold day's block, may begin before the first sample in it.
        first = int(starts.min()) if len(starts) else 0
        journal = sum(map(file_bytes, self._folder.glob("journal/*")))
        catalog = sum(map(file_bytes, self._folder.glob("*.db*")))
        local = () if planner.catalog.is_shared else use.keys() - {COLD}
        return {
            "listen": self._settings["listen"],
            "lead": notes.get(LEAD_NOTE) if planner.catalog.is_shared else None,
            "started": self._settings["started"],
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
            "forwarding": forwarding.status(notes) if self._settings["forwards"] else None,
            "free_bytes": shutil.disk_usage(self._folder).free,
        }


def _processes() -> Iterator[Path]:
    parent = os.getppid()
    yield Path(f"/proc/{parent}")
    with suppress(OSError):
        for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
            if any(name in Path(f"/proc/{child}/cmdline").read_text() for name in _OWN):
                yield Path(f"/proc/{child}")


def _usage() -> tuple[float, int]:
    """CPU seconds, and memory without the mapped files, which the kernel can take back."""
    ticks = pages = 0
    for process in _processes():
        with suppress(OSError):
            ticks += sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:13]))
            _, resident, shared = map(int, (process / "statm").read_text().split()[:3])
            pages += resident - shared
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE")
