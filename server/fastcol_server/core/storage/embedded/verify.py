"""Checks every chunk and journal entry, and counts what each tier holds."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._samples import SampleTable
from fastcol_server.core.storage.codec.self_check import require_sound_codec
from fastcol_server.core.storage.embedded import journal
from fastcol_server.core.storage.embedded.chunks import (
    HEADER,
    WHOLE_FILE,
    ChunkReader,
    sealed_value,
)
from fastcol_server.core.storage.embedded.cold import late
from fastcol_server.core.storage.embedded.cold.files import ColdAway, DayFile
from fastcol_server.core.storage.embedded.inventory import COLD, file_bytes
from fastcol_server.core.storage.embedded.partitions import REMOVED, Environments, Partition
from fastcol_server.core.storage.tiers import TIER_NAMES, decode


@dataclass
class TierReport:
    start: int | None = None
    end: int | None = None
    metrics: set[int] = field(default_factory=set)
    samples: int = 0  # rollups, in the 30 s and 1 h tiers
    chunks: int = 0
    chunk_bytes: int = 0
    file_bytes: int = 0


@dataclass
class VerifyReport:
    tiers: dict[str, TierReport]
    journal_bytes: int
    problems: list[str]


def verify_store(folder: Path, with_cold: bool = True) -> VerifyReport:
    require_sound_codec()
    report = VerifyReport({}, 0, [])

    def on_damage(path: Path, offset: int) -> None:
        report.problems.append(f"journal/{path.name}: the entry at byte {offset} is damaged")

    for path in journal.segments(folder / "journal"):
        report.journal_bytes += file_bytes(path)
        for _ in journal.replay(path, on_damage):
            pass
    with (
        closing(Environments(folder, writable=False)) as environments,
        ChunkReader(environments, cold=False) as chunks,
    ):
        for tier, name in TIER_NAMES.items():
            counted = report.tiers[name] = TierReport()
            for partition in environments.partitions(tier):
                counted.file_bytes += file_bytes(folder / str(partition))
                for place in chunks.listing(partition) if environments.is_sound(partition) else ():
                    if found := read_chunk(chunks, tier, *place):
                        _count(counted, *found)
        report.problems += map(str, chunks.damage)
        report.problems += (f"{one}: {REMOVED}" for one in environments.find_removed())
        report.problems += _late_problems(environments)
        if with_cold and environments.manifest.read():
            report.tiers[COLD] = _count_cold(environments, report.problems)
        report.problems += map(": ".join, environments.unreadable.items())
    return report


def _late_problems(environments: Environments) -> Iterator[str]:
    for day in late.days(environments):
        name = late.name_of(day)
        entries = late.entries(environments, day) if environments.is_sound(name) else ()
        yield from (f"{name}: an entry is damaged" for one in entries if not late.decode(*one))


def _count_cold(environments: Environments, problems: list[str]) -> TierReport:
    counted = TierReport()
    for start, day in sorted(environments.manifest.days().items()):
        counted.file_bytes += day.size
        file = environments.cold_file(start)
        try:
            for (block, _), chunk in checked_chunks(file, problems) if file else ():
                _count(counted, SampleTable(block, chunk), len(chunk))
        except ColdAway as error:
            problems.append(str(error))
    return counted


def checked_chunks(file: DayFile, problems: list[str]) -> Iterator[tuple[tuple[int, int], bytes]]:
    """A cold day's sound chunks, each with its start and entity. It closes the file."""
    with closing(file):
        for start in file.blocks:
            try:
                for entity in file.entities(start):
                    value = file.get(start, entity) or b""
                    if value == sealed_value(start, entity, value[HEADER.size :]):
                        yield (start, entity), value[HEADER.size :]
                    else:
                        place = f"the chunk of entity {entity} at {start}"
                        problems.append(f"{file.path}: {place}: its checksum is wrong")
            except ValueError as error:
                if (problem := f"{file.path}: {error}") not in problems:
                    problems.append(problem)


def read_chunk(
    chunks: ChunkReader, tier: int, start: int, entity: int
) -> tuple[SampleTable | Grid, int] | None:
    """A chunk that is listed, decoded and with its size; or None, and its damage is reported."""
    chunk = chunks.get(tier, start, entity)
    if chunk is None:
        places = (tier, start, entity), (*Partition.holding(tier, start), WHOLE_FILE)
        if not chunks.damage or chunks.damage[-1][:3] not in places:
            chunks.report_damage(tier, start, entity, "its first part is missing")
        return None
    try:
        return decode(tier, start, chunk), len(chunk)
    except ValueError as error:
        chunks.report_damage(tier, start, entity, str(error))
        return None


def _count(counted: TierReport, decoded: SampleTable | Grid, size: int) -> None:
    metrics, samples, first, end = decoded.summary()
    counted.chunks += 1
    counted.chunk_bytes += HEADER.size + size
    counted.metrics.update(metrics)
    counted.samples += samples
    if samples:
        counted.start = first if counted.start is None else min(counted.start, first)
        counted.end = max(counted.end or 0, end)
