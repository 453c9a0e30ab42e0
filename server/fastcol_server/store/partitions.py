"""Each tier is cut by time into LMDB files, so that expiry can give space back."""

import logging
import os
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import lmdb

from fastcol.disk import sync_path
from fastcol.errors import Unavailable
from fastcol_server.store import probe
from fastcol_server.store._layout import DAY_S
from fastcol_server.store.cold.files import DayFile
from fastcol_server.store.cold.ledger import LedgerFile
from fastcol_server.store.cold.patience import Patience

log = logging.getLogger(__name__)

# A tier is known by its resolution in seconds. Finer partitions lie within coarser ones.
TIER_NAMES = {1: "1s", 30: "30s", 3600: "1h"}
PARTITION_S = {1: DAY_S, 30: 8 * DAY_S, 3600: 64 * DAY_S}
IDLE_OPEN_MAX = 32
DAMAGE_ERRORS = (lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.InvalidError)


class Partition(NamedTuple):
    tier: int
    start: int

    @classmethod
    def holding(cls, tier: int, time: int) -> "Partition":
        return cls(tier, time - time % PARTITION_S[tier])

    @property
    def end(self) -> int:
        return self.start + PARTITION_S[self.tier]

    @property
    def date(self) -> str:
        return f"{datetime.fromtimestamp(self.start, UTC):%Y-%m-%d}"

    def __str__(self) -> str:
        return f"{TIER_NAMES[self.tier]}/{self.date}.mdb"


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


class Environments:
    """The open LMDB files under a folder. A process may open each only once."""

    def __init__(self, folder: Path, writable: bool) -> None:
        self.folder = folder
        self.writable = writable
        self.unreadable: dict[str, str] = {}  # the files that did not open, each with the cause
        self.salvaged: list[str] = []  # for the writer to take and report
        self.ledger = LedgerFile(folder)
        self._patience = Patience()
        self._refused: dict[str, int | None] = {}  # their inodes, so as not to try them again
        self._open: dict[str, _Handle] = {}
        self._lock = threading.Lock()

    def partitions(self, tier: int) -> list[Partition]:
        days = (path.stem for path in self.folder.glob(f"{TIER_NAMES[tier]}/????-??-??.mdb"))
        starts = (datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() for day in days)
        return sorted(Partition(tier, int(start)) for start in starts)

    def with_cold(self, tier: int) -> list[Partition]:
        """The partitions that are local, cold or both."""
        local = self.partitions(tier)  # first, since a day is listed as cold before it leaves
        return sorted({*local, *(Partition(1, day) for day in self.ledger.days() if tier == 1)})

    def cold_file(self, start: int) -> DayFile | None:
        ledger = self.ledger.read()
        if ledger is None or (day := ledger.days.get(start)) is None:
            return None
        return DayFile(self.folder / ledger.place / day.name, start, day.size, self._patience)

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
        """A file that turns out damaged is salvaged, so that the next try succeeds."""
        try:
            with self._using(str(name), create=True) as environment:
                assert environment is not None
                environment.reader_check()  # a killed reader would keep pages from being reused
                with environment.begin(write=True) as transaction:
                    yield transaction
        except Unavailable as error:
            if isinstance(error.__cause__, (*DAMAGE_ERRORS, lmdb.BadTxnError)):
                self.salvage(name)
            raise

    def is_sound(self, name: Partition | str) -> bool:
        """Check the file's own structure, which has no checksums, before walking all of it."""
        path = self.folder / str(name)
        if not probe.is_sound(path) and path.exists():
            self.unreadable[str(name)] = "its pages are damaged, or it is cut short"
        return str(name) not in self.unreadable

    def copy(self, name: str, destination: Path) -> None:
        with self._using(name, create=False) as environment:
            if name in self.unreadable:
                raise Unavailable(f"{name} is damaged ({self.unreadable[name]})")
            if environment is None:
                raise FileNotFoundError(name)
            environment.copy(str(destination), compact=True)

    def salvage(self, name: Partition | str) -> None:
        """Put in a damaged file's place what can be read of it from either end."""
        path, draft = self.folder / str(name), (self.folder / str(name)).with_suffix(".saved")
        self._create(draft)
        size = 2 * path.stat().st_size + (1 << 24)
        with (
            lmdb.open(str(draft), size, subdir=False, lock=False) as fresh,
            fresh.begin(write=True) as new,
        ):
            for direction in ("forward", "backward"):
                for key, value in probe.readable_entries(path, direction):
                    if 0 < len(key) <= fresh.max_key_size() and not new.put(
                        key, value, overwrite=False
                    ):
                        break
        kept = Path("damaged", f"{int(time.time())}-{str(name).replace('/', '-')}")
        (self.folder / "damaged").mkdir(exist_ok=True)
        with suppress(FileExistsError):
            os.link(path, self.folder / kept)
        Path(f"{path}-lock").unlink(missing_ok=True)
        draft.rename(path)
        self.close_removed()
        self.unreadable.pop(str(name), None)
        self.salvaged.append(f"{name} was damaged, and has been rewritten; a copy is in {kept}")

    def remove(self, partition: Partition | str) -> None:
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
            if not create and self._refused.get(name) == inode:
                return None
            try:
                handle = _Handle(self._connect(path), path.stat().st_ino)
            except DAMAGE_ERRORS as error:
                log.error("damaged data in %s: %s", name, error)
                self.unreadable[name], self._refused[name] = str(error), inode
                if create:
                    raise
                return None
            self.unreadable.pop(name, None)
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
        sync_path(path.parent)
        sync_path(self.folder)

    def _connect(self, path: Path) -> lmdb.Environment:
        if not path.stat().st_size:
            raise lmdb.InvalidError("the file is empty")
        environment = lmdb.open(
            str(path),
            subdir=False,
            create=False,
            readonly=not self.writable,
            map_size=max(_map_bytes(), 2 * path.stat().st_size),
            readahead=False,
            mode=0o666,
        )
        # Reading past the end of a cut file would kill the process. A sound one may be short too,
        # if its last pages were freed before they were ever written.
        size = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
        if path.stat().st_size < size and not probe.is_sound(path):
            environment.close()
            raise lmdb.InvalidError("the file is cut short")
        return environment
