"""The default store: a journal, its head in memory, and tiers of chunks in LMDB."""

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastcol.errors import Unavailable
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S
from fastcol_server.core.storage.codec.self_check import require_sound_codec
from fastcol_server.core.storage.embedded import journal
from fastcol_server.core.storage.embedded.changelog import record_changes
from fastcol_server.core.storage.embedded.chunks import kept_since
from fastcol_server.core.storage.embedded.cold import late
from fastcol_server.core.storage.embedded.cold.tiering import TieringManager
from fastcol_server.core.storage.embedded.head import Head, HeadReader
from fastcol_server.core.storage.embedded.partitions import Environments
from fastcol_server.core.storage.embedded.reading import Reader
from fastcol_server.core.storage.embedded.rebuilding import replace_removed
from fastcol_server.core.storage.embedded.repair import ChunkRepairer
from fastcol_server.core.storage.embedded.retention import expire
from fastcol_server.core.storage.embedded.sealing import seal
from fastcol_server.core.storage.embedded.space import Forecast, Outlook
from fastcol_server.core.storage.interface import Finding, Loss, Notice, Retention, Series
from fastcol_server.core.storage.tiers import Unsealed

log = logging.getLogger(__name__)

SLICE_CHUNKS = 96  # small enough that acknowledgements do not wait long behind sealing
BULK_CHUNKS = 1024
SEALING_RATE_MIN = 2  # at least so many times as fast as chunks arrive


def _memory_bytes() -> int:
    """This machine's, or this container's."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup", name).read_text()))
    return memory


class EmbeddedStore(Reader):
    """The caller holds the folder's lock."""

    def __init__(self, folder: Path, clock: Callable[[], float] = time.time) -> None:
        require_sound_codec()
        self.head = Head()
        super().__init__(Environments(folder, writable=True), self.head)
        self.folder = folder
        self._clock = clock
        self._head_bytes_max = _memory_bytes() // 3
        self._sliced_at: float | None = None
        self.cold = TieringManager(self._environments, clock)
        self._repairer = ChunkRepairer(self._environments, clock)
        self._forecast = Forecast(self._environments)
        self._environments.manifest.read()  # a damaged one must stop the start, and not each seal
        self._replace_removed()
        self._journal = journal.Journal(folder / "journal")
        for path in journal.segments(folder / "journal"):
            for series in journal.replay(path, self._set_segment_aside):
                self.head.add(series, int(path.stem), clock())

    def write(self, series: Sequence[Series]) -> None:
        while self.head.size_bytes > self._head_bytes_max:
            self._seal(None, BULK_CHUNKS)
        if series:
            now = self._clock()
            self.head.add(series, self._journal.append(series, now), now)

    def maintain(self) -> bool:
        self.head.settle(self._clock(), partial(record_changes, self._environments))
        # Commits and slices alternate, so under long commits a slice must grow to keep up.
        now = time.monotonic()
        waited_s = now - (self._sliced_at or now)
        owed = int(SEALING_RATE_MIN * self.head.entities * waited_s / BLOCK_S)
        has_more = self._seal(self._clock(), min(max(SLICE_CHUNKS, owed), BULK_CHUNKS))
        self._sliced_at = now if has_more else None
        return any([self.cold.step(), self._repairer.step(), has_more])

    def seal_all(self, seconds_max: float = float("inf")) -> None:
        """What the time does not suffice for stays in the journal."""
        deadline = time.monotonic() + seconds_max
        while time.monotonic() < deadline and self._seal(None, BULK_CHUNKS):
            pass

    def request_repair(self, findings: Sequence[Finding]) -> None:
        self._repairer.request(findings)

    def repair(self, known: Sequence[Loss] = ()) -> None:
        """Check everything. `known` has what earlier repairs could not bring back."""
        self._repairer.repair_all(self.cold, known)

    def outlook(self, retention: Retention) -> Outlook | None:
        return self._forecast.outlook(retention, int(self._clock()), not self.cold.is_stuck)

    def expire(self, retention: Retention, now: int | None = None) -> None:
        now = int(self._clock()) if now is None else now
        self._replace_removed()
        for notice in expire(self._environments, retention, now, self.cold):
            self._environments.notices.append(notice)

    def kept_since(self, tier: int) -> int | None:
        partitions = self._environments.partitions(tier)
        return min((kept_since(self._environments, one) for one in partitions), default=None)

    def take_notices(self) -> list[Notice]:
        notices, self._environments.notices = self._environments.notices, []
        return notices

    def close(self) -> None:
        self._journal.close()
        super().close()

    def _replace_removed(self) -> None:
        with suppress(Unavailable, OSError):  # a full disk must not stop a start, or expiry
            replace_removed(self._environments)

    def _seal(self, due_at: float | None, most: int) -> bool:
        unsealed, changed = self.head.due(due_at, most)
        if unsealed:
            cold = self._environments.manifest.days()

            def is_cold(one: Unsealed) -> bool:
                return one[0] == BLOCK_S and one[1] - one[1] % DAY_S in cold

            late.park(self._environments, list(filter(is_cold, unsealed)))
            local = [one for one in unsealed if not is_cold(one)]
            seal(self._environments, local, changed, int(self._clock()))
            self.head.drop(unsealed)
        self._journal.trim(self.head.oldest_segment())
        return len(unsealed) == most

    def _set_segment_aside(self, path: Path, offset: int) -> None:
        cause = f"journal/{path.name}: the entry at byte {offset} fails its checksum"
        name = f"journal-{int(self._clock())}-{path.name}"
        self._environments.set_aside(name, path.read_bytes(), cause)


def open_reader(folder: Path, head: HeadReader | None = None) -> Reader:
    """Read a folder without changing it. With no writer's `head`, the journal is replayed."""
    if head is None:
        require_sound_codec()  # a writer has done so
        head = Head()
        for path in journal.segments(folder / "journal"):
            for series in journal.replay(path, _warn):
                head.add(series, 0, 0)
    environments = Environments(folder, writable=False)
    environments.find_removed()
    return Reader(environments, head)


def _warn(path: Path, offset: int) -> None:
    log.error("damaged data in %s at byte %d was skipped", path, offset)
