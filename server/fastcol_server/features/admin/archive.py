"""Copies a data folder, in use or not, to a backup and back."""

import json
import os
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fastcol import __version__
from fastcol.disk import sync_path
from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.db.database import Database
from fastcol_server.core.folder.folder import BACKUP_MANIFEST, CATALOG, Folder
from fastcol_server.core.storage.embedded import changelog, journal
from fastcol_server.core.storage.embedded.cold import late
from fastcol_server.core.storage.embedded.cold import manifest as cold_manifest
from fastcol_server.core.storage.embedded.cold.files import digest
from fastcol_server.core.storage.embedded.cold.manifest import ColdDay, Manifest, ManifestFile
from fastcol_server.core.storage.embedded.partitions import Environments
from fastcol_server.core.storage.tiers import TIER_NAMES
from fastcol_server.core.util.feature import Features
from fastcol_server.features.admin.staging import Staging, staging

VERSION = 1
COLD = "cold"  # the folder of the cold tier's days, in a backup and by default after a restore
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
    """Gives the manifest. The backup has all that was acknowledged before it began."""
    require_embedded(folder, "back it up")
    earlier = read_manifest(since)["files"] if since else {}
    files: dict[str, dict[str, Any]] = {}
    manifest: dict[str, Any] = {
        "format": VERSION,
        "software": __version__,
        "time": int(time.time()),
        "files": files,
    }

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
            sync_path(path)
            size, checksum = digest(path)
            files[name] = {"stamp": stamp, "bytes": size, "checksum": checksum}

    with closing(folder.open_catalog()) as catalog, ExitStack() as stack:
        parts = [kind(catalog) for kind in folder.features.load("backup")]
        for part in parts:
            stack.enter_context(part.hold())
        work = stack.enter_context(staging(target, BACKUP_MANIFEST))
        # While the journal is held, it has whatever gets sealed during the copy. Each step copies
        # what the ones before it rest on: finer tiers, then the journal, then the entities.
        environments = Environments(folder.path, writable=False)
        with journal.held(folder.path / "journal"), closing(environments):
            for name in map(late.name_of, late.days(environments)):  # before it is sealed
                add(name, partial(environments.copy, name))
            for tier in sorted(TIER_NAMES, reverse=True):
                for name in map(str, environments.partitions(tier)):
                    add(name, partial(environments.copy, name), _stamp(folder.path / name))
            if (cold := ManifestFile(folder.path).read()) is not None:
                place = folder.path.absolute() / cold.place
                for day in cold.days.values() if with_cold else ():
                    copy = partial(_copy_cold_day, day, place / day.name)
                    add(_name_of(day), copy, [day.size, int(day.checksum[:15], 16)])
                encoded = replace(cold, place=str(place)).encode()
                add(cold_manifest.FILE, partial(Path.write_bytes, data=encoded))
            for path in journal.segments(folder.path / "journal"):
                add(f"journal/{path.name}", partial(shutil.copyfile, path))
            for part in parts:
                for name, write in part.files().items():
                    add(name, write)
            add(CATALOG, catalog.database.copy)
            add(changelog.FILE, partial(environments.copy, changelog.FILE))
        for part in parts:
            manifest[part.NAME] = part.back_up_chunks(work.draft, since, not with_artefacts)
            for name in (CATALOG, part.INDEX):  # which that step has written to
                add(name, lambda _: None)
        (work.draft / BACKUP_MANIFEST).write_text(json.dumps(manifest, indent=1))
    return manifest


def restore(
    backup: Path, target: Path, cold: Path | None = None, *, features: Features
) -> dict[str, Any]:
    """Gives the backup's manifest, with the `tokens` that now wait to be confirmed."""
    manifest = read_manifest(backup)
    if skipped := _unknown_parts(manifest, features):
        raise BadInput(skipped[0])
    files = manifest["files"]
    cold_days = {name for name in files if name.startswith(f"{COLD}/")}
    with staging(target, CATALOG) as work:
        for name in sorted(files.keys() - cold_days):
            (work.draft / name).parent.mkdir(exist_ok=True)
            _copy_checked(backup / name, work.draft / name, files[name]["checksum"])
        _restore_cold(backup, bool(cold_days), work, cold)
        for part in features.load("backup"):
            part.restore_chunks(backup, work.draft)
        with closing(Database(work.draft / CATALOG)) as database:
            (tokens := Tokens(database)).suspend()  # any of them may have been revoked since
            return {**manifest, "tokens": tokens.find(int(time.time()))}


def _restore_cold(backup: Path, has_days: bool, work: Staging, place: Path | None) -> None:
    """The folder gets a tag of its own, since the one that was backed up may still be in use."""
    if (old := ManifestFile(backup).read()) is None:
        return
    new = Manifest(str(place or old.place), old.kept_s, cold_manifest.new_tag(), days=old.days)
    if has_days:
        own = (place or work.draft / COLD) / new.tag
        if place:
            work.will_make(own.absolute())
        own.parent.mkdir(exist_ok=True)
        own.mkdir(0o700)
        days = {}
        for start, day in old.days.items():
            days[start] = day._replace(name=f"{new.tag}/{Path(day.name).name}")
            _copy_cold_day(day, backup / _name_of(day), own.parent / days[start].name)
        sync_path(own)
        sync_path(own.parent)
        new = replace(new, place=str(place or COLD), has_folder=True, days=days)
    ManifestFile(work.draft).save(new)


def check(backup: Path, *, features: Features) -> list[str]:
    manifest = read_manifest(backup)
    problems = _unknown_parts(manifest, features)
    for name, entry in manifest["files"].items():
        if not (backup / name).is_file():
            problems.append(f"{name} is missing")
        elif digest(backup / name)[1] != entry["checksum"]:
            problems.append(f"{name} is damaged: its checksum is wrong")
    for part in features.load("backup"):
        problems += part.backup_problems(backup)
    return problems


def _unknown_parts(manifest: dict[str, Any], features: Features) -> list[str]:
    known = {"files", *(part.NAME for part in features.load("backup"))}
    return [
        f"the backup holds {name}, and this server is built without the feature that reads them"
        for name, report in manifest.items()
        if name not in known and isinstance(report, dict) and report.get("chunks")
    ]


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


def _name_of(day: ColdDay) -> str:
    return f"{COLD}/{Path(day.name).name}"


def _copy_cold_day(day: ColdDay, source: Path, destination: Path) -> None:
    try:
        _copy_checked(source, destination, day.checksum)
    except FileNotFoundError:
        raise Unavailable(f"the cold day {source} is not there; is it mounted?") from None


def _copy_checked(source: Path, destination: Path, checksum: str) -> None:
    shutil.copyfile(source, destination)
    sync_path(destination)
    if digest(destination)[1] != checksum:
        raise BadInput(f"{source} is damaged: its checksum is wrong")
