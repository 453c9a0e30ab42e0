"""Each tier is cut by time into LMDB files, so that expiry can give space back."""

import os
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import lmdb

from fastcol.errors import Unavailable
from fastcol_server.store._layout import DAY_S

# A tier is known by its resolution in seconds. Finer partitions lie within coarser ones.
TIER_NAMES = {1: "1s", 30: "30s", 3600: "1h"}
PARTITION_S = {1: DAY_S, 30: 8 * DAY_S, 3600: 64 * DAY_S}
IDLE_OPEN_MAX = 32


class Partition(NamedTuple):
    tier: int
    start: int

    @classmethod
    def holding(cls, tier: int, time: int) -> "Partition":
        return cls(tier, time - time % PARTITION_S[tier])

    @property
    def end(self) -> int:
        return self.start + PARTITION_S[self.tier]

    def __str__(self) -> str:
        return f"{TIER_NAMES[self.tier]}/{datetime.fromtimestamp(self.start, UTC):%Y-%m-%d}.mdb"


@dataclass
class _Handle:
    environment: lmdb.Environment
    inode: int
    users: int = 0


def _map_bytes() -> int:
    """The map only reserves addresses, but login nodes often cap those with `ulimit -v`."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return 1 << 39 if limit == resource.RLIM_INFINITY else min(1 << 39, limit >> 27 << 20)


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Environments:
    """The open LMDB files under a folder. A process may open each only once."""

    def __init__(self, folder: Path, writable: bool) -> None:
        self.folder = folder
        self.writable = writable
        self._open: dict[str, _Handle] = {}
        self._lock = threading.Lock()

    def partitions(self, tier: int) -> list[Partition]:
        days = (path.stem for path in self.folder.glob(f"{TIER_NAMES[tier]}/????-??-??.mdb"))
        starts = (datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() for day in days)
        return sorted(Partition(tier, int(start)) for start in starts)

    @contextmanager
    def reading(self, name: Partition | str) -> Iterator[lmdb.Transaction | None]:
        """A snapshot of the file, or None where there is none."""
        with self._using(str(name), create=False) as environment:
            if environment is None:
                yield None
            else:
                with environment.begin() as transaction:
                    yield transaction

    @contextmanager
    def writing(self, name: Partition | str) -> Iterator[lmdb.Transaction]:
        with self._using(str(name), create=True) as environment:
            assert environment is not None
            environment.reader_check()  # a killed reader would keep pages from being reused
            with environment.begin(write=True) as transaction:
                yield transaction

    def remove(self, partition: Partition) -> None:
        path = self.folder / str(partition)
        path.unlink(missing_ok=True)
        Path(f"{path}-lock").unlink(missing_ok=True)
        self.close_removed()

    def close_removed(self) -> None:
        """A removed file keeps its disk space for as long as it is open."""
        with self._lock:
            for name, handle in list(self._open.items()):
                if not handle.users and _inode(self.folder / name) != handle.inode:
                    self._open.pop(name).environment.close()

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1].environment.close()

    @contextmanager
    def _using(self, name: str, create: bool) -> Iterator[lmdb.Environment | None]:
        handle = None
        try:
            with self._lock:
                if handle := self._find(name, create):
                    handle.users += 1
            yield handle.environment if handle else None
        except lmdb.Error as error:
            raise Unavailable(f"cannot use {self.folder / name}: {error}") from error
        finally:
            if handle:
                with self._lock:
                    handle.users -= 1

    def _find(self, name: str, create: bool) -> _Handle | None:
        path = self.folder / name
        inode = _inode(path)
        handle = self._open.pop(name, None)
        if handle and handle.inode != inode and not handle.users:
            handle.environment.close()
            handle = None
        if handle is None:
            if inode is None and not create:
                return None
            if inode is None:
                self._create(path)
            idle = [key for key, other in self._open.items() if not other.users]
            for key in idle[:-IDLE_OPEN_MAX]:
                self._open.pop(key).environment.close()
            handle = _Handle(self._connect(path), path.stat().st_ino)
        self._open[name] = handle  # last in the dict is the most recently used
        return handle

    def _create(self, path: Path) -> None:
        """Made under another name, so that no reader or crash meets half a header."""
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        with lmdb.open(str(draft), subdir=False, lock=False, mode=0o666) as environment:
            environment.sync(True)
        draft.rename(path)
        sync_folder(path.parent)
        sync_folder(self.folder)

    def _connect(self, path: Path) -> lmdb.Environment:
        return lmdb.open(
            str(path),
            subdir=False,
            create=False,
            readonly=not self.writable,
            map_size=max(_map_bytes(), 2 * path.stat().st_size),
            readahead=False,
            mode=0o666,
        )
