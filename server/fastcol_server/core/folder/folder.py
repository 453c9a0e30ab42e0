"""The data folder: its lock, its sockets, and the store and catalog that it holds or names."""

import fcntl
import json
import os
import socket
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.folder.databases import Databases, require_no_open_migration
from fastcol_server.core.folder.filesystems import require_local
from fastcol_server.core.ingest.client import IngestClient
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.query.damage import DamageLog
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.preaggregates import Preaggregates
from fastcol_server.core.storage.embedded.head_socket import RemoteHead
from fastcol_server.core.storage.embedded.store import EmbeddedStore, open_reader
from fastcol_server.core.storage.interface import Store, StoreReader
from fastcol_server.core.util.feature import Features

CATALOG = "catalog.db"
CACHE = "cache.db"
DATABASES = "databases.json"
BACKUP_MANIFEST = "backup.json"
UNFINISHED = "fastcol-unfinished"  # while a backup or a restore writes there
HEAD_SOCKET = "head.sock"
INGEST_SOCKET = "ingest.sock"
SOCKET_TIMEOUT_S = 120


def default_path() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "fastcol"


class Folder:
    """With `databases` it holds only caches, and their addresses for the server's children and
    for commands that take `--data`."""

    def __init__(
        self, path: Path | str, features: Features, databases: Databases | None = None
    ) -> None:
        self.path, self.features = Path(path).expanduser(), features
        self._catalog = self.path / CATALOG
        named = self._read_addresses()
        self.databases = databases or (Databases(*named[:2]) if named else None)

    @property
    def has_data(self) -> bool:
        return bool(self.databases) or self._catalog.exists()

    @property
    def is_backup(self) -> bool:
        return (self.path / BACKUP_MANIFEST).exists()

    def open_catalog(self) -> Catalog:
        self._refuse_backup()
        self._refuse_two_stores()
        if self.databases:
            return self.databases.open_catalog(self.path, self.features)
        if not self.has_data:
            raise BadInput(f"{self.path} is not a fastcol data folder: it has no catalog.db")
        return Catalog(self._catalog, self.features)

    @contextmanager
    def writing(self, role: str) -> Iterator[tuple[Catalog, Store]]:
        """`role` is what another process is told when it finds the folder in use."""
        if self.path.exists() and not self.path.is_dir():
            raise BadInput(f"{self.path} is a file, and the data needs a folder")
        self._refuse_backup()
        self._refuse_two_stores()
        require_local(self.path)
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        self._make_private()
        with self.try_lock(role) as is_locked:
            if not is_locked:
                holder = (self.path / "lock").read_text() or "another process"
                raise Unavailable(f"{self.path} is in use by {holder}")
            if self.databases:
                with self.databases.writing(self.path, self.features) as (catalog, shared):
                    require_no_open_migration(catalog)
                    self._save_addresses(self.databases, catalog.identity)
                    yield catalog, shared
                return
            series = chain(self.path.glob("journal/*.log"), self.path.glob("*/*.mdb"))
            if not self.has_data and any(series):
                raise BadInput(
                    f"{self.path} has series but no catalog.db, which says whose they are"
                )
            with (
                closing(Catalog(self._catalog, self.features)) as catalog,
                closing(EmbeddedStore(self.path)) as store,
            ):
                yield catalog, store
                DamageLog(catalog, store, time.time).save_all()

    def _read_addresses(self) -> tuple[str, str, str] | None:
        """The databases' addresses, and the identity of the catalog that the caches rest on."""
        try:
            named = json.loads((self.path / DATABASES).read_bytes())
            return str(named["clickhouse"]), str(named["postgres"]), str(named["catalog"])
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError, KeyError):
            raise BadInput(
                f"{self.path / DATABASES} is damaged: remove it, and start the server with "
                "--clickhouse and --postgres"
            ) from None

    def _save_addresses(self, databases: Databases, identity: str) -> None:
        if (named := self._read_addresses()) == (*databases, identity):
            return
        if not named or named[2] != identity:
            for path in self.path.glob(f"{CACHE}*"):
                path.unlink()
        draft = self.path / f"{DATABASES}.new"
        with open(draft, "w", opener=partial(os.open, mode=0o600)) as file:
            json.dump({**databases._asdict(), "catalog": identity}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path / DATABASES)

    def _refuse_backup(self) -> None:
        if (self.path / UNFINISHED).exists():
            raise BadInput(f"a restore or a backup into {self.path} has not finished: run it again")
        if self.is_backup:  # opening it would change files that other backups may share
            raise BadInput(f"{self.path} is a backup: `fastcol restore` makes a data folder of it")

    def _refuse_two_stores(self) -> None:
        if self.databases and self._catalog.exists():
            raise BadInput(
                f"{self.path} holds a store of its own, so it cannot go with --clickhouse and "
                "--postgres: `fastcol migrate` moves it there, and they then need another --data"
            )

    def _make_private(self) -> None:
        """Whoever can enter the folder can read everything, and write through its sockets."""
        if not (mode := self.path.stat().st_mode) & 0o077:
            return
        advice = f"give the data a folder of its own, such as {self.path / 'fastcol'}"
        others = {path.name for path in self.path.iterdir()} - {"lost+found"}
        if mode & stat.S_ISVTX or (others and not self._catalog.exists() and "lock" not in others):
            raise BadInput(f"{self.path} holds other files, and other users can enter it; {advice}")
        try:
            self.path.chmod(0o700)
        except PermissionError:
            raise BadInput(f"{self.path} is another user's, and open to others; {advice}") from None

    @contextmanager
    def try_lock(self, role: str) -> Iterator[bool]:
        """Keeps other writers off the folder. False if one has it already."""
        with open(self.path / "lock", "a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.describe_holder(role)
                is_locked = True
            except BlockingIOError:
                is_locked = False
            yield is_locked

    def describe_holder(self, role: str) -> None:
        (self.path / "lock").write_text(role)

    @contextmanager
    def reading(self, need_server: bool = False) -> Iterator[Planner]:
        with ExitStack() as stack:
            catalog = stack.enter_context(closing(self.open_catalog()))
            store = stack.enter_context(closing(self._open_reader(need_server)))
            cache = Preaggregates(self.path / CACHE, store)
            stack.callback(cache.close)
            planner = Planner(catalog, store, cache)
            stack.callback(planner.damage.save_all)
            yield planner

    def _open_reader(self, need_server: bool) -> StoreReader:
        if self.databases:
            return self.databases.open_reader()
        try:
            self.connect(HEAD_SOCKET).close()
        except OSError:
            if not need_server:
                return open_reader(self.path)
        return open_reader(self.path, RemoteHead(partial(self.connect, HEAD_SOCKET)))

    def ingest_client(self) -> IngestClient:
        return IngestClient(partial(self.connect, INGEST_SOCKET))

    def listen(self, name: str) -> socket.socket:
        (self.path / name).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with self._short_path(name) as path:
            listener.bind(path)
            os.chmod(path, 0o600)
        listener.listen(socket.SOMAXCONN)
        return listener

    def connect(self, name: str) -> socket.socket:
        with ExitStack() as on_error, self._short_path(name) as path:
            connection = on_error.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(SOCKET_TIMEOUT_S)
            connection.connect(path)
            on_error.pop_all()
        return connection

    @contextmanager
    def _short_path(self, name: str) -> Iterator[str]:
        """A socket's path may have only 107 bytes, and a folder's is often longer."""
        descriptor = os.open(self.path, os.O_PATH)
        try:
            yield f"/proc/self/fd/{descriptor}/{name}"
        finally:
            os.close(descriptor)
