"""Copies a data folder, in use or not, to a backup and back."""

import json
import os
import shutil
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from fastcol import __version__
from fastcol.errors import BadInput
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.db.database import Database
from fastcol_server.core.folder.folder import BACKUP_MANIFEST, CATALOG, Folder
from fastcol_server.core.storage.embedded import changelog, journal
from fastcol_server.core.storage.embedded.cold import late
from fastcol_server.core.storage.embedded.partitions import TIER_NAMES, Environments
from fastcol_server.features.admin import cold_archive
from fastcol_server.features.admin.filling import filling
from fastcol_server.features.runs.artefacts import archive as artefacts
from fastcol_server.features.runs.artefacts.chunk_store import held
from fastcol_server.features.runs.tables import log
from fastcol_server.features.runs.tables.runs import Runs

VERSION = 1
SETTLED_S = 5  # a file that was written to just now may be so again within its time stamp


def require_embedded(folder: Folder, work: str) -> None:
    if folder.databases:
        raise BadInput(
            f"{folder.path} holds only caches: its data is in ClickHouse and PostgreSQL, whose own "
            f"tools {work}"
        )


def back_up(
    folder: Folder,
    target: Path,
    since: Path | None = None,
    with_artefacts: bool = True,
    with_cold: bool = True,
) -> dict[str, Any]:
    """The backup has all that was acknowledged before it began, and perhaps more."""
    require_embedded(folder, "back it up")
    earlier = read_manifest(since)["files"] if since else {}
    files: dict[str, dict[str, Any]] = {}
    began = time.time()

    def add(name: str, write: Callable[[Path], object], stamp: list[int] | None = None) -> None:
        path = work.draft / name
        path.parent.mkdir(exist_ok=True)
        if since and stamp and earlier.get(name, {}).get("stamp") == stamp:
            with suppress(OSError):  # on another file system, it is copied instead
                os.link(since / name, path)
                files[name] = earlier[name]
                return
        with suppress(FileNotFoundError):  # it has expired meanwhile
            write(path)
            files[name] = {"stamp": stamp, **_digest(path)}

    with (
        closing(folder.open_catalog()) as catalog,
        held(folder.path),
        filling(target, BACKUP_MANIFEST) as work,
    ):
        # While the journal is held, it has whatever gets sealed during the copy. Each step copies
        # what the ones before it rest on: finer tiers, then the journal, then the entities.
        environments = Environments(folder.path, writable=False)
        with journal.held(folder.path / "journal"), closing(environments):
            for name in map(late.name_of, late.days(environments)):  # before it is sealed
                add(name, partial(environments.copy, name))
            for tier in sorted(TIER_NAMES, reverse=True):
                for name in map(str, environments.partitions(tier)):
                    add(name, partial(environments.copy, name), _stamp(folder.path / name))
            cold_archive.back_up(folder.path, add, with_cold)
            for path in journal.segments(folder.path / "journal"):
                add(f"journal/{path.name}", partial(shutil.copyfile, path))
            if catalog[Runs].has_log:
                add(log.FILE, catalog[Runs].log.copy)
            add(CATALOG, catalog.copy)
            add(changelog.FILE, partial(environments.copy, changelog.FILE))
        chunks = artefacts.back_up(folder.path, work.draft / CATALOG, since, with_artefacts)
        for name in (CATALOG, artefacts.INDEX):  # which that step has written to
            add(name, lambda _: None)
        manifest = {"format": VERSION, "software": __version__, "time": int(began), "files": files}
        manifest["artefacts"] = chunks
        (work.draft / BACKUP_MANIFEST).write_text(json.dumps(manifest, indent=1))
    return manifest


def restore(backup: Path, target: Path, cold: Path | None = None) -> dict[str, Any]:
    """Gives the backup's manifest, with the `tokens` that now wait to be confirmed."""
    manifest = read_manifest(backup)

    def copy(name: str, destination: Path) -> None:
        destination.parent.mkdir(exist_ok=True)
        shutil.copyfile(backup / name, destination)
        if _digest(destination)["checksum"] != manifest["files"][name]["checksum"]:
            raise BadInput(f"{backup / name} is damaged: its checksum is wrong")

    cold_days = {name for name in manifest["files"] if name.startswith(f"{cold_archive.FOLDER}/")}
    with filling(target, CATALOG) as work:
        for name in sorted(manifest["files"].keys() - cold_days):
            copy(name, work.draft / name)
        cold_archive.restore(backup, cold_days, work, cold)
        artefacts.restore(backup, work.draft)
        with closing(Database(work.draft / CATALOG)) as database:
            (tokens := Tokens(database)).suspend()  # any of them may have been revoked since
            return {**manifest, "tokens": tokens.find(int(time.time()))}


def check(backup: Path) -> list[str]:
    problems = []
    for name, entry in read_manifest(backup)["files"].items():
        if not (backup / name).is_file():
            problems.append(f"{name} is missing")
        elif _digest(backup / name)["checksum"] != entry["checksum"]:
            problems.append(f"{name} is damaged: its checksum is wrong")
    return problems + artefacts.check_backup(backup)


def read_manifest(backup: Path) -> dict[str, Any]:
    try:
        manifest = dict(json.loads((backup / BACKUP_MANIFEST).read_bytes()))
        if manifest["format"] != VERSION:
            raise BadInput(
                f"{backup} has backup format {manifest['format']}, and this release reads format "
                f"{VERSION}: upgrade fastcol"
            )
        for name, entry in manifest["files"].items():
            if name.startswith("/") or ".." in name or "checksum" not in entry:
                raise ValueError(f"it lists '{name}'")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadInput(f"{backup} is not a finished backup ({BACKUP_MANIFEST}: {error})") from None
    return manifest


def _stamp(path: Path) -> list[int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        if status.st_mtime < time.time() - SETTLED_S:
            return [status.st_ino, status.st_size, status.st_mtime_ns]
    return None


def _digest(path: Path) -> dict[str, Any]:
    """It also syncs the file, which every copy needs before it is listed as done."""
    digest = xxh3_128()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
        with suppress(OSError):  # a backup may lie on read-only media
            os.fsync(file.fileno())
        return {"bytes": file.tell(), "checksum": digest.hexdigest()}
