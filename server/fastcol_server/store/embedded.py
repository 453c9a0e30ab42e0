"""The default store: a journal, its head in memory, and tiers of chunks in LMDB."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from fastcol_server.store import journal
from fastcol_server.store.head import Head, HeadReader
from fastcol_server.store.interface import Notice, Retention, Series
from fastcol_server.store.partitions import Environments
from fastcol_server.store.reading import Reader
from fastcol_server.store.retention import expire
from fastcol_server.store.sealing import seal

log = logging.getLogger(__name__)

HEAD_BYTES_MAX = 2 << 30
SLICE_CHUNKS = 128  # small enough that acknowledgements do not wait long behind sealing
BULK_CHUNKS = 4096


class EmbeddedStore(Reader):
    """The caller holds the folder's lock."""

    def __init__(
        self,
        folder: Path,
        clock: Callable[[], float] = time.time,
        head_bytes_max: int = HEAD_BYTES_MAX,
    ) -> None:
        self.head = Head()
        super().__init__(Environments(folder, writable=True), self.head)
        self._folder = folder
        self._clock = clock
        self._head_bytes_max = head_bytes_max
        self._notices: list[Notice] = []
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
        return self._seal(self._clock(), SLICE_CHUNKS)

    def seal_all(self, seconds_max: float = float("inf")) -> None:
        """What the time does not suffice for stays in the journal."""
        deadline = time.monotonic() + seconds_max
        while time.monotonic() < deadline and self._seal(None, BULK_CHUNKS):
            pass

    def expire(self, retention: Retention) -> None:
        for notice in expire(self._environments, retention, int(self._clock())):
            self._notices.append(notice)

    def take_notices(self) -> list[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def close(self) -> None:
        self._journal.close()
        super().close()

    def _seal(self, due_at: float | None, most: int) -> bool:
        unsealed = self.head.due(due_at, most)
        if unsealed:
            seal(self._environments, unsealed, int(self._clock()), self._set_aside)
            self.head.drop(unsealed)
        self._journal.trim(self.head.oldest_segment())
        return len(unsealed) == most

    def _set_segment_aside(self, path: Path, offset: int) -> None:
        cause = f"journal/{path.name}: the entry at byte {offset} fails its checksum"
        self._set_aside(f"journal-{int(self._clock())}-{path.name}", path.read_bytes(), cause)

    def _set_aside(self, name: str, data: bytes, cause: str) -> None:
        (self._folder / "damaged").mkdir(exist_ok=True)
        (self._folder / "damaged" / name).write_bytes(data)
        self._notices.append(Notice("damaged", f"{cause}; a copy is in damaged/{name}"))


def open_reader(folder: Path, head: HeadReader | None = None) -> Reader:
    """Read a folder without changing it. With no writer's `head`, the journal is replayed."""
    if head is None:
        head = Head()
        for path in journal.segments(folder / "journal"):
            for series in journal.replay(path, _warn):
                head.add(series, 0, 0)
    return Reader(Environments(folder, writable=False), head)


def _warn(path: Path, offset: int) -> None:
    log.error("damaged data in %s at byte %d was skipped", path, offset)
