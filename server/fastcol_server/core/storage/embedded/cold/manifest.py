"""The list of cold days. It lies in the data folder, so it is there when they are not."""

import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from uuid import uuid4

from fastcol.disk import sync_path
from fastcol.errors import BadInput, FastcolError
from fastcol_server.core.storage.embedded.background import TimeoutRunner
from fastcol_server.core.storage.tiers import unknown_format

log = logging.getLogger(__name__)

FILE = "cold.json"
VERSION = 1


class ColdDay(NamedTuple):
    name: str  # TAG/FILE, under the place
    size: int
    checksum: str
    first: int | None  # the start of its oldest chunk
    arrival: int  # when it last got new data


@dataclass(frozen=True)
class Manifest:
    place: str  # absolute, or within the data folder
    kept_s: int
    tag: str  # the folder in the place that this data folder alone writes to and removes from
    home: str = ""  # the data folder that the tag was made for; a copy takes a new one
    has_folder: bool = False  # once it has, a missing one means that the place is not mounted
    days: Mapping[int, ColdDay] = field(default_factory=dict)
    unused: Mapping[str, int] = field(default_factory=dict)  # files, and when each may go

    def owns(self, day: ColdDay) -> bool:
        return day.name.startswith(f"{self.tag}/")

    def encode(self) -> bytes:
        days = {start: day._asdict() for start, day in sorted(self.days.items())}
        return json.dumps({"format": VERSION, **vars(self), "days": days}, indent=1).encode()


def new_tag() -> str:
    return f"fastcol-{uuid4().hex[:12]}"


def decode(data: bytes, path: Path) -> Manifest:
    try:
        fields = json.loads(data)
        if (version := fields.pop("format")) != VERSION:
            raise unknown_format(path, version, VERSION)
        days = {int(start): ColdDay(**day) for start, day in fields.pop("days").items()}
        manifest = Manifest(**fields, days=days)
        for name in (*manifest.unused, *(day.name for day in days.values()), f"{manifest.tag}/a"):
            if len(PurePosixPath(name).parts) != 2 or name.startswith("/") or ".." in name:
                raise ValueError(f"it lists '{name}'")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FastcolError(
            f"{path}, the list of cold days, is damaged ({error}); take it from a backup"
        ) from None
    return manifest


class ManifestFile:
    """Any thread may read; the store's writer saves."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        self._last: tuple[bytes, Manifest] | None = None

    def read(self) -> Manifest | None:
        try:
            data = self._path.read_bytes()
        except FileNotFoundError:
            return None
        last = self._last
        if last is None or last[0] != data:
            last = self._last = data, decode(data, self._path)
        return last[1]

    def days(self) -> Mapping[int, ColdDay]:
        return manifest.days if (manifest := self.read()) else {}

    def save(self, manifest: Manifest) -> None:
        draft = self._path.with_suffix(".new")
        with open(draft, "wb") as file:
            file.write(manifest.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self._path)
        sync_path(self._path.parent)


def settle(folder: Path, place: Path | None, kept_s: int | None, default_s: int) -> Manifest | None:
    """Store a server's options in the manifest, where readers find them. What is not given stays as
    it was. The place is looked at only if it is new, so that a server starts while it is away."""
    file = ManifestFile(folder)
    before = manifest = file.read()
    if manifest is None:
        if place is None:
            return None
        manifest = Manifest("", default_s, new_tag())
    if place and str(place) != manifest.place:
        try:
            manifest = TimeoutRunner().call(partial(_moved, folder, manifest, place))
        except OSError as error:
            raise BadInput(f"--cold {place} cannot be used: {error.strerror or error}") from None
    home = f"{folder.resolve()} {folder.stat().st_ino}"
    if manifest.home and manifest.home != home:
        # The original may still be in use, so its files are read and never removed.
        manifest = replace(manifest, tag=new_tag(), has_folder=False, unused={})
    manifest = replace(manifest, home=home, kept_s=kept_s or manifest.kept_s)
    if manifest != before:
        try:
            file.save(manifest)
        except OSError as error:  # on a full disk the server must still start, and answer
            log.error("the options for the cold tier stay as they were: %s", error)
            return before
    return manifest


def _moved(folder: Path, manifest: Manifest, place: Path) -> Manifest:
    if not place.is_dir():
        raise OSError("it is not a folder; make it, or mount it")
    if place.stat().st_dev == folder.stat().st_dev:
        log.warning("--cold %s is on the data folder's own disk; should it be mounted?", place)
    for day in manifest.days.values():
        if not (place / day.name).is_file() or (place / day.name).stat().st_size != day.size:
            old = (folder / manifest.place / day.name).parent
            raise OSError(f"it lacks {day.name}, or part of it; first move or copy {old} into it")
    if not (place / manifest.tag).is_dir():
        (place / manifest.tag).mkdir(0o700)
    return replace(manifest, place=str(place), has_folder=True)
