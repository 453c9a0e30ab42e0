"""The cold days in a backup."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from fastcol.disk import sync_path
from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.storage.embedded.cold.files import digest
from fastcol_server.core.storage.embedded.cold.manifest import (
    FILE,
    ColdDay,
    Manifest,
    ManifestFile,
    new_tag,
)
from fastcol_server.features.admin.filling import Filling

FOLDER = "cold"

Add = Callable[[str, Callable[[Path], object], list[int] | None], None]


def back_up(folder: Path, add: Add, with_files: bool) -> None:
    if (ledger := ManifestFile(folder).read()) is None:
        return
    for day in ledger.days.values() if with_files else ():
        copy = partial(_copy, folder / ledger.place / day.name, day)
        add(_name(day), copy, [day.size, int(day.checksum[:15], 16)])
    ledger = replace(ledger, place=str(folder.absolute() / ledger.place))
    add(FILE, partial(Path.write_bytes, data=ledger.encode()), None)


def restore(backup: Path, names: set[str], work: Filling, place: Path | None) -> None:
    """The folder gets a tag of its own, since the one that was backed up may still be in use."""
    if (ledger := ManifestFile(backup).read()) is None:
        return
    fresh = Manifest(str(place or ledger.place), ledger.kept_s, new_tag(), days=ledger.days)
    if any(_name(day) in names for day in ledger.days.values()):
        own = (place or work.draft / FOLDER) / fresh.tag
        if place:
            work.will_make(own.absolute())
        own.parent.mkdir(exist_ok=True)
        own.mkdir(0o700)
        days = {}
        for start, day in ledger.days.items():
            days[start] = day._replace(name=f"{fresh.tag}/{Path(day.name).name}")
            _copy(backup / _name(day), day, own.parent / days[start].name)
        sync_path(own)
        sync_path(own.parent)
        fresh = replace(fresh, place=str(place or FOLDER), has_folder=True, days=days)
    ManifestFile(work.draft).save(fresh)


def _name(day: ColdDay) -> str:
    return f"{FOLDER}/{Path(day.name).name}"


def _copy(source: Path, day: ColdDay, destination: Path) -> None:
    try:
        shutil.copyfile(source, destination)
    except FileNotFoundError:
        raise Unavailable(f"the cold day {source} is not there; is it mounted?") from None
    sync_path(destination)
    if digest(destination) != (day.size, day.checksum):
        raise BadInput(f"{source} is damaged: its checksum is wrong")
