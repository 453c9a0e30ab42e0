"""Artefacts' part in backup, restore and verify."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from fastcol.disk import sync_path
from fastcol.errors import BadInput, FastcolError
from fastcol_server.core.db.database import Database
from fastcol_server.features.runs.artefacts.backend import FolderBackend
from fastcol_server.features.runs.artefacts.chunk_store import ChunkStore, Damaged, held
from fastcol_server.features.runs.artefacts.copies import Copy
from fastcol_server.features.runs.artefacts.tables import Artefacts

INDEX = "artefacts.index"  # a backup's chunks, one a line: too many for its manifest
THREADS = 4


def _chunks(folder: Path) -> FolderBackend:
    return FolderBackend(folder / "artefacts", must_exist=False)


def back_up(data: Path, catalog: Path, since: Path | None, with_chunks: bool) -> dict[str, Any]:
    """Puts the chunks beside a backup's `catalog`, and points it at them. Call it in `held`."""
    target = _chunks(catalog.parent)

    def fetch(copy: Copy) -> str | Damaged:
        name = copy._replace(suffix="").name
        target.make_folder((target.root / name).parent)
        if since and _sound_chunk(_chunks(since), name) is not None:
            with suppress(OSError):  # on another file system, it is copied instead
                os.link(_chunks(since).root / name, target.root / name)
                return name
        try:
            target.put(name, vault.read_copy(copy))
        except Damaged as error:  # all else is still worth having
            return error
        return name

    with closing(Database(catalog)) as database, ThreadPoolExecutor(THREADS) as threads:
        vault, tally = ChunkStore(Artefacts(database, data)), _Tally()
        if not with_chunks:
            with database.transaction():
                vault.copies.borrow()
            return tally.report(vault.artefacts)
        for page in vault.copies.all_live():
            with open(catalog.parent / INDEX, "a") as index:
                for copy, result in zip(page, threads.map(fetch, page), strict=True):
                    tally.add(copy, None if isinstance(result, str) else result)
                    index.writelines([f"{result}\n"] if isinstance(result, str) else [])
        for folder in target.root.glob("*"):
            sync_path(folder)
        vault.artefacts.gather()
        return tally.report(vault.artefacts)


def restore(backup: Path, data: Path) -> None:
    """The index has been copied to `data` and checked, if the backup has one."""
    source, target = _chunks(backup), _chunks(data)
    for name in _listed(data):
        if (chunk := _sound_chunk(source, name)) is None:
            raise BadInput(f"{source.root / name} is missing or damaged")
        target.put(name, chunk)
    (data / INDEX).unlink(missing_ok=True)


def check_backup(backup: Path) -> list[str]:
    source = _chunks(backup)
    bad = (name for name in _listed(backup) if _sound_chunk(source, name) is None)
    return [f"artefacts/{name} is missing or damaged" for name in bad]


def check(artefacts: Artefacts) -> dict[str, Any]:
    """Reads every chunk of a data folder's artefacts, wherever it lies."""
    vault, tally = ChunkStore(artefacts), _Tally()
    unreachable: dict[int, str] = {}

    def examine(copy: Copy) -> Damaged | None:
        try:
            if copy.store not in unreachable:
                vault.read_copy(copy)
        except Damaged as error:
            return error
        except FastcolError as error:
            unreachable[copy.store] = f"some artefacts were not checked: {error}"
        return None

    with held(vault.data), ThreadPoolExecutor(THREADS) as threads:
        for page in vault.copies.all_live():
            for copy, damage in zip(page, threads.map(examine, page), strict=True):
                tally.add(copy, damage)
    report = tally.report(artefacts)
    report["problems"] += unreachable.values()
    return report


class _Tally:
    def __init__(self) -> None:
        self._chunks = self._bytes = 0
        self._damage: dict[bytes, str] = {}

    def add(self, copy: Copy, damage: Damaged | None) -> None:
        self._chunks, self._bytes = self._chunks + 1, self._bytes + copy.bytes
        if damage:
            self._damage[copy.hash] = str(damage)

    def report(self, artefacts: Artefacts) -> dict[str, Any]:
        found = defaultdict(list)
        for hash, damage in self._damage.items():
            for holder in artefacts.holders(hash):
                found[f"artefact {holder.id} ('{holder.name}' of run {holder.run})"].append(damage)
        problems = [
            f"{whose} is damaged: {first}" + (f", and {len(rest)} more are bad" if rest else "")
            for whose, (first, *rest) in found.items()
        ]
        return {"chunks": self._chunks, "bytes": self._bytes, "problems": problems}


def _listed(folder: Path) -> Iterator[str]:
    with suppress(FileNotFoundError), open(folder / INDEX, errors="replace") as index:
        # A line that is no name has been damaged, which the index's own checksum shows.
        yield from (line[:-1] for line in index if re.fullmatch(r"[\da-f]{2}/[\da-f]{64}\n", line))


def _sound_chunk(source: FolderBackend, name: str) -> bytes | None:
    data = source.get(name)
    return data if data is not None and sha256(data).hexdigest() == name[3:] else None
