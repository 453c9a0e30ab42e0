"""The list of cold days. It lies in the data folder, so it is there when they are not."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from uuid import uuid4

from fastcol.disk import sync_path
from fastcol.errors import FastcolError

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
            raise FastcolError(
                f"{path} has format {version}, and this release reads format {VERSION}: "
                "upgrade fastcol"
            )
        days = {int(start): ColdDay(**day) for start, day in fields.pop("days").items()}
        ledger = Manifest(**fields, days=days)
        for name in (*ledger.unused, *(day.name for day in days.values()), f"{ledger.tag}/a"):
            if len(PurePosixPath(name).parts) != 2 or name.startswith("/") or ".." in name:
                raise ValueError(f"it lists '{name}'")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FastcolError(
            f"{path}, the list of cold days, is damaged ({error}); take it from a backup"
        ) from None
    return ledger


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
        return ledger.days if (ledger := self.read()) else {}

    def save(self, ledger: Manifest) -> None:
        draft = self._path.with_suffix(".new")
        with open(draft, "wb") as file:
            file.write(ledger.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self._path)
        sync_path(self._path.parent)
