"""The work in the cold folder. It may take any time, so it runs beside the store's writer, and
changes nothing in the data folder."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from xxhash import xxh3_128

from fastcol.disk import sync_path
from fastcol.errors import FastcolError
from fastcol_server.core.storage.embedded.chunks import (
    WHOLE_FILE,
    ChunkReader,
    Chunks,
    last_arrival,
    sealed_value,
)
from fastcol_server.core.storage.embedded.cold import files
from fastcol_server.core.storage.embedded.cold.manifest import ColdDay, Manifest
from fastcol_server.core.storage.embedded.partitions import Environments, Partition

Stamp = tuple[int, int] | None
Progress = Callable[[], None]


class Unsound(FastcolError):
    """The day is damaged, which says nothing against the cold folder."""


def stamp_of(environments: Environments, partition: Partition) -> Stamp:
    """It changes with any write."""
    with environments.reading(partition) as transaction:
        if transaction is None:
            return None
        return (environments.folder / str(partition)).stat().st_ino, transaction.id()


def provide_folder(place: Path, manifest: Manifest) -> None:
    """Make this data folder's own folder, but never in a mount point that stands empty."""
    own = place / manifest.tag
    known = {(place / day.name).parent for day in manifest.days.values()}
    if not own.is_dir():
        if manifest.has_folder or (known and not any(map(Path.is_dir, known))):
            lacking = own if manifest.has_folder else min(known)
            raise OSError(f"{lacking} is not there; is it mounted?")
        own.mkdir(0o700)
        sync_path(place)
    os.statvfs(own)  # which no cache answers


def sweep(place: Path, manifest: Manifest, names: Sequence[str]) -> None:
    provide_folder(place, manifest)
    for name in names:
        (place / name).unlink(missing_ok=True)


def copy_day(
    environments: Environments, partition: Partition, place: Path, name: str, progress: Progress
) -> tuple[ColdDay, Stamp]:
    """Write the day, with what the cold folder has of it already, and read it all back.
    The stamp is the local file's, from before it was read."""
    if not environments.is_sound(partition):
        raise Unsound(f"{partition} is damaged")
    stamp, arrival = stamp_of(environments, partition), last_arrival(environments, partition)
    written, found, starts = xxh3_128(), xxh3_128(), set[int]()

    def values() -> Iterator[tuple[int, int, bytes]]:
        for start, entity in chunks.listing(partition):
            if (chunk := chunks.get(1, start, entity)) is not None:
                value = sealed_value(start, entity, chunk)
                written.update(value)
                starts.add(start)
                yield start, entity, value

    with ChunkReader(environments) as chunks:
        files.write_day(place / name, partition.start, values(), progress)
    if damage := chunks.damage:  # the original may be all that a repair can work from
        raise Unsound(str(min(damage, key=lambda one: one.entity != WHOLE_FILE)))
    sync_path((place / name).parent)
    with closing(files.DayFile(place / name, partition.start, None)) as copy:
        try:
            for start in copy.blocks:
                for entity in copy.entities(start):
                    found.update(copy.get(start, entity) or b"")
                    progress()
        except ValueError:
            found.reset()
    if found.digest() != written.digest():
        raise OSError(f"{place / name} does not read back as it was written")
    size, checksum = files.digest(place / name, progress)
    return ColdDay(name, size, checksum, min(starts, default=None), arrival), stamp


def fetch(
    environments: Environments, places: Sequence[tuple[int, int]], progress: Progress
) -> Chunks:
    """The cold chunks, by start and entity, of which there is no local one."""
    found = {}
    with ChunkReader(environments) as chunks, ChunkReader(environments, cold=False) as local:
        for place in places:
            if local.get(1, *place) is None and (chunk := chunks.get(1, *place)):
                found[place] = chunk
            progress()
    return found
