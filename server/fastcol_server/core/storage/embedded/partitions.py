"""Each tier is cut by time into LMDB files, so that expiry can give space back."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

import lmdb

from fastcol.disk import sync_path
from fastcol.errors import Unavailable
from fastcol_server.core.storage.embedded import probe
from fastcol_server.core.storage.embedded.background import TimeoutRunner
from fastcol_server.core.storage.embedded.cold.files import DayFile
from fastcol_server.core.storage.embedded.cold.manifest import ManifestFile
from fastcol_server.core.storage.embedded.probe import DAMAGE_ERRORS
from fastcol_server.core.storage.interface import Findings, Notice
from fastcol_server.core.storage.tiers import PARTITION_S, TIER_NAMES, date_of

log = logging.getLogger(__name__)

IDLE_OPEN_MAX = 32
REMAP_WITHIN_S = 2
SALVAGED_KEY = b"\0\0"  # in a tier's file for as long as it lacks chunks that can be made anew
REMOVED = "it has been removed"

P = ParamSpec("P")
T = TypeVar("T")


class Outgrown(Unavailable):
    """The file has outgrown its map, and its next use gets a larger one."""


def remapping(use: Callable[P, T]) -> Callable[P, T]:
    """For a use of the files that bears being repeated."""

    @wraps(use)
    def again(*args: P.args, **options: P.kwargs) -> T:
        while True:
            with suppress(Outgrown):
                return use(*args, **options)

    return again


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
        return f"{TIER_NAMES[self.tier]}/{date_of(self.start)}.mdb"


@dataclass
class _Handle:
    environment: lmdb.Environment
    inode: int
    users: int = 0
    next_map_bytes: int = 0  # set once its map has proved too small


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


class Environments:
    """The open LMDB files under a folder, and what has been found wrong with them. A process may
    open each only once."""

    def __init__(self, folder: Path, writable: bool) -> None:
        self.folder = folder
        self.writable = writable
        self.unreadable: dict[str, str] = {}  # the files that did not open, each with the cause
        self.findings = Findings()
        self.notices: list[Notice] = []  # only the writer adds and takes them
        self.removed: list[Partition] = []  # as `find_removed` last saw them
        self.manifest = ManifestFile(folder)
        self._timeouts = TimeoutRunner()
        self._refused: dict[str, int | None] = {}  # their inodes, so as not to try them again
        self._open: dict[str, _Handle] = {}
        self._lock = threading.Condition(threading.Lock())

    def starts_in(self, subfolder: str) -> list[int]:
        """Of the files that are named by a date, in order."""
        dates = (path.stem for path in self.folder.glob(f"{subfolder}/????-??-??.mdb"))
        return sorted(int(datetime.fromisoformat(f"{date}T00Z").timestamp()) for date in dates)

    def partitions(self, tier: int) -> list[Partition]:
        return [Partition(tier, start) for start in self.starts_in(TIER_NAMES[tier])]

    def with_cold(self, tier: int) -> list[Partition]:
        """The partitions that are local, cold or both."""
        local = self.partitions(tier)  # first, since a day is listed as cold before it leaves
        return sorted({*local, *(Partition(1, day) for day in self.manifest.days() if tier == 1)})

    def find_removed(self) -> list[Partition]:
        """The rollups' files that someone else has removed: each is made before the finer ones
        within it, and outlives them."""

        def absent() -> set[Partition]:
            finer = self.with_cold(1)
            windows = {Partition.holding(30, one.start) for one in finer}
            there = self.partitions(30)
            hours = {Partition.holding(3600, one.start) for one in (*finer, *there)}
            return (windows | hours) - {*there, *self.partitions(3600)}

        found = absent()
        self.removed = sorted(found and found & absent())  # twice, as expiry may be at work
        return self.removed

    def cold_file(self, start: int) -> DayFile | None:
        manifest = self.manifest.read()
        if manifest is None or (day := manifest.days.get(start)) is None:
            return None
        return DayFile(self.folder / manifest.place / day.name, start, day.size, self._timeouts)

    @contextmanager
    def reading(self, name: Partition | str) -> Iterator[lmdb.Transaction | None]:
        """A snapshot of the file, or None where there is none."""
        transaction, stack = self._begin(str(name))
        with stack:
            yield transaction

    @remapping
    def _begin(self, name: str) -> tuple[lmdb.Transaction | None, ExitStack]:
        with ExitStack() as stack:
            environment = stack.enter_context(self._using(name, create=False))
            transaction = stack.enter_context(environment.begin()) if environment else None
            return transaction, stack.pop_all()

    @contextmanager
    def writing(self, name: Partition | str) -> Iterator[lmdb.Transaction]:
        """A file that turns out damaged is salvaged, so that the next try succeeds. The caller
        is `remapping`."""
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

    def is_whole(self, partition: Partition) -> bool:
        """False for one that does not open, or that was salvaged and has yet to be filled up."""
        with self.reading(partition) as transaction:
            return self.lack_in(partition, transaction) is None

    def lack_in(self, partition: Partition, transaction: lmdb.Transaction | None) -> str | None:
        """Why a snapshot may lack chunks, if it may."""
        if transaction is None:
            if partition in self.removed:
                return REMOVED
            cause = self.unreadable.get(str(partition)) if self.unreadable else None
            return cause if cause and (self.folder / str(partition)).exists() else None
        try:
            return "it has yet to be filled up again" if transaction.get(SALVAGED_KEY) else None
        except DAMAGE_ERRORS as error:
            return str(error)

    @remapping
    def copy(self, name: str, destination: Path) -> None:
        with self._using(name, create=False) as environment:
            if name in self.unreadable:
                raise Unavailable(f"{name} is damaged ({self.unreadable[name]})")
            if environment is None:
                raise FileNotFoundError(name)
            destination.unlink(missing_ok=True)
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
                    is_valid = 0 < len(key) <= fresh.max_key_size()
                    if is_valid and not new.put(key, value, overwrite=False):
                        break  # the two walks have met
            if isinstance(name, Partition):
                new.put(SALVAGED_KEY, b"1")
        kept = Path("damaged", f"{int(time.time())}-{str(name).replace('/', '-')}")
        (self.folder / "damaged").mkdir(exist_ok=True)
        with suppress(FileExistsError):
            os.link(path, self.folder / kept)
        Path(f"{path}-lock").unlink(missing_ok=True)
        sync_path(self.folder / "damaged")
        draft.rename(path)
        sync_path(path.parent)  # or a power cut could undo this, and all that is sealed into it
        self.close_removed()
        self.unreadable.pop(str(name), None)
        text = f"{name} was damaged, and has been rewritten; a copy is in {kept}"
        self.notices.append(Notice("damaged", text))

    def set_aside(self, name: str, data: bytes, cause: str) -> None:
        """Keep a copy of damaged data, and tell the operator."""
        (self.folder / "damaged").mkdir(exist_ok=True)
        (self.folder / "damaged" / name).write_bytes(data)
        self.notices.append(Notice("damaged", f"{cause}; a copy is in damaged/{name}"))

    @remapping
    def delete(self, name: Partition | str, keys: Sequence[bytes]) -> int:
        """Gives the number of entries that are left."""
        with self.writing(name) as transaction:
            for key in keys:
                transaction.delete(key)
            return int(transaction.stat()["entries"])

    def provide(self, partition: Partition) -> None:
        """An empty file. In place of a removed one, it is marked as lacking its chunks."""
        path = self.folder / str(partition)
        Path(f"{path}-lock").unlink(missing_ok=True)
        try:
            self._create(path, partition not in self.removed)
        except lmdb.Error as error:
            raise Unavailable(f"cannot use {path}: {error}") from error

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
                if not self._lock.wait_for(lambda: self._can_use(name), REMAP_WITHIN_S):
                    raise Unavailable(f"{self.folder / name} is in use, and must be mapped anew")
                if handle := self._find(name, create):
                    handle.users += 1
            yield handle.environment if handle else None
        except (lmdb.MapFullError, lmdb.MapResizedError) as error:
            assert handle
            handle.next_map_bytes = 2 * handle.environment.info()["map_size"]
            raise Outgrown(f"cannot use {self.folder / name}: {error}") from error
        except lmdb.Error as error:
            raise Unavailable(f"cannot use {self.folder / name}: {error}") from error
        finally:
            if handle:
                with self._lock:
                    handle.users -= 1
                    if handle.next_map_bytes:
                        self._lock.notify_all()

    def _can_use(self, name: str) -> bool:
        handle = self._open.get(name)
        return not (handle and handle.next_map_bytes and handle.users)

    def _find(self, name: str, create: bool) -> _Handle | None:
        path = self.folder / name
        inode = _inode(path)
        handle = self._open.pop(name, None)
        map_bytes = handle.next_map_bytes if handle else 0
        if handle and (map_bytes or handle.inode != inode) and not handle.users:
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
                handle = _Handle(self._connect(path, map_bytes), path.stat().st_ino)
            except DAMAGE_ERRORS as error:
                log.error("damaged data in %s: %s", name, error)
                self.unreadable[name], self._refused[name] = str(error), inode
                if create:
                    raise
                return None
            self.unreadable.pop(name, None)
        self._open[name] = handle  # last in the dict is the most recently used
        return handle

    def _create(self, path: Path, is_whole: bool = True) -> None:
        """Made under another name, so that no reader or crash meets half a header."""
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        with lmdb.open(str(draft), subdir=False, lock=False, mode=0o666) as environment:
            if not is_whole:
                with environment.begin(write=True) as transaction:
                    transaction.put(SALVAGED_KEY, b"1")
            environment.sync(True)
        draft.rename(path)
        sync_path(path.parent)
        sync_path(self.folder)

    def _connect(self, path: Path, map_bytes_min: int) -> lmdb.Environment:
        if not path.stat().st_size:
            raise lmdb.InvalidError("the file is empty")
        environment = lmdb.open(
            str(path),
            subdir=False,
            create=False,
            readonly=not self.writable,
            map_size=max(probe.map_bytes(path), map_bytes_min),
            readahead=False,
            mode=0o666,
        )
        # Reading past the end of a cut file would kill the process. A sound one may be short too,
        # if its last pages were freed before they were ever written.
        size = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
        with ExitStack() as on_error:
            on_error.callback(environment.close)
            if path.stat().st_size < size and not probe.is_sound(path):
                raise lmdb.InvalidError("the file is cut short")
            on_error.pop_all()
        return environment
