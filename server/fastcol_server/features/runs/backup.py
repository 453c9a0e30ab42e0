"""The runs' log and artefacts in backup, restore, verify and migrate."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from hashlib import sha256
from pathlib import Path

from fastcol.disk import sync_path
from fastcol.errors import BadInput, FastcolError
from fastcol_server.core.db.database import Database
from fastcol_server.core.folder.backup_part import BackupPart, ChunkReport
from fastcol_server.core.folder.folder import CATALOG
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.features.runs.artefacts.backend import FolderBackend
from fastcol_server.features.runs.artefacts.chunk_store import ChunkStore, Damaged, removal_lock
from fastcol_server.features.runs.artefacts.copies import OWN_STORE, Copy
from fastcol_server.features.runs.artefacts.tables import Artefacts
from fastcol_server.features.runs.tables import log
from fastcol_server.features.runs.tables.runs import Runs

THREADS = 4


class RunsBackup(BackupPart):
    NAME, INDEX = "artefacts", "artefacts.index"

    def __init__(self, catalog: Catalog) -> None:
        self._data, self._runs, self._artefacts = catalog.folder, catalog[Runs], catalog[Artefacts]

    def hold(self) -> AbstractContextManager[None]:
        return removal_lock(self._data)

    def files(self) -> dict[str, Callable[[Path], object]]:
        return {log.FILE: self._runs.log.copy} if self._runs.has_log else {}

    def back_up_chunks(self, backup: Path, since: Path | None, skip: bool) -> ChunkReport:
        target = _chunks_in(backup)

        def fetch(copy: Copy) -> None:
            name = copy._replace(suffix="").name
            target.make_folder((target.root / name).parent)
            if since and _sound_chunk(since, name) is not None:
                with suppress(OSError):  # on another file system, it is copied instead
                    return os.link(_chunks_in(since).root / name, target.root / name)
            return target.put(name, store.read_copy(copy))

        with closing(Database(backup / CATALOG)) as database:
            store = ChunkStore(Artefacts(database, self._data))
            if skip:
                with database.transaction():
                    store.copies.borrow()
                return {"chunks": 0, "bytes": 0, "problems": []}
            report = _for_each_chunk(store.artefacts, fetch)
            store.artefacts.gather()
        for folder in sorted(target.root.glob("*")):
            sync_path(folder)
            with open(backup / self.INDEX, "a") as index:
                index.writelines(f"{folder.name}/{name}\n" for name in sorted(os.listdir(folder)))
        return report

    @staticmethod
    def restore_chunks(backup: Path, data: Path) -> None:
        target = _chunks_in(data)
        for name in _indexed(data):
            if (chunk := _sound_chunk(backup, name)) is None:
                raise BadInput(f"{_chunks_in(backup).root / name} is missing or damaged")
            target.put(name, chunk)
        (data / RunsBackup.INDEX).unlink(missing_ok=True)

    @staticmethod
    def backup_problems(backup: Path) -> list[str]:
        bad = (name for name in _indexed(backup) if _sound_chunk(backup, name) is None)
        return [f"artefacts/{name} is missing or damaged" for name in bad]

    def file_problems(self) -> list[str]:
        return self._runs.log_problems()

    def verify_chunks(self) -> ChunkReport:
        store, unreachable = ChunkStore(self._artefacts), dict[int, str]()

        def read(copy: Copy) -> None:
            try:
                if copy.store not in unreachable:
                    store.read_copy(copy)
            except Damaged:
                raise
            except FastcolError as error:
                unreachable[copy.store] = f"some artefacts were not checked: {error}"

        with self.hold():
            report = _for_each_chunk(store.artefacts, read)
        report["problems"] += unreachable.values()
        return report

    def repair(self) -> None:
        if self._runs.has_log:
            self._runs.log.repair()

    def steps_after_migration(self) -> Iterator[str]:
        for store in self._artefacts.copies.stores().values():
            if store.bytes and store.id == OWN_STORE:
                yield (
                    "Artefacts were not moved. Give all servers --artefacts PLACE, and copy "
                    f"{shlex.quote(str(self._data / store.tag))} to PLACE/{store.tag}."
                )
            elif store.bytes:
                yield f"All servers must reach the artefacts in {store.location}."


def _for_each_chunk(artefacts: Artefacts, work: Callable[[Copy], None]) -> ChunkReport:
    """A damaged chunk is reported and does not stop the work: the others are still worth having."""

    def damage_of(copy: Copy) -> str | None:
        try:
            work(copy)
        except Damaged as error:
            return str(error)
        return None

    chunks = size = 0
    damage = defaultdict[str, list[str]](list)
    with ThreadPoolExecutor(THREADS) as threads:
        for page in artefacts.copies.all_live():
            for copy, error in zip(page, threads.map(damage_of, page), strict=True):
                chunks, size = chunks + 1, size + copy.bytes
                if error:
                    for one in artefacts.holders(copy.hash):
                        damage[f"artefact {one.id} ('{one.name}' of run {one.run})"].append(error)
    problems = [
        f"{whose} is damaged: {first}" + (f", and {len(rest)} more are bad" if rest else "")
        for whose, (first, *rest) in damage.items()
    ]
    return {"chunks": chunks, "bytes": size, "problems": problems}


def _chunks_in(folder: Path) -> FolderBackend:
    return FolderBackend(folder / "artefacts", must_exist=False)


def _indexed(folder: Path) -> Iterator[str]:
    with suppress(FileNotFoundError), open(folder / RunsBackup.INDEX, errors="replace") as index:
        # A line that is no name has been damaged, which the index's own checksum shows.
        yield from (line[:-1] for line in index if re.fullmatch(r"[\da-f]{2}/[\da-f]{64}\n", line))


def _sound_chunk(folder: Path, name: str) -> bytes | None:
    data = _chunks_in(folder).get(name)
    return data if data is not None and sha256(data).hexdigest() == name[3:] else None
