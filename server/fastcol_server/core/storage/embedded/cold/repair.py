"""Finds damage in cold days, and brings back what is left of them."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from fastcol.errors import Unavailable
from fastcol_server.core.storage.codec._layout import BLOCK_S, DAY_S
from fastcol_server.core.storage.embedded.chunks import (
    HEADER,
    ChunkReader,
    sealed_value,
    write_chunks,
)
from fastcol_server.core.storage.embedded.cold import late
from fastcol_server.core.storage.embedded.cold.files import DayFile
from fastcol_server.core.storage.embedded.cold.manifest import ColdDay
from fastcol_server.core.storage.embedded.cold.tiering import TieringManager
from fastcol_server.core.storage.embedded.cold.timeouts import TimeoutRunner
from fastcol_server.core.storage.embedded.partitions import Environments
from fastcol_server.core.storage.embedded.sealing import SetAside

CHUNKS_AT_ONCE = 4096


def checked_chunks(file: DayFile, problems: list[str]) -> Iterator[tuple[int, int, bytes]]:
    """The start, entity and content of those that are sound. It closes the file."""
    with closing(file):
        for start in range(file.start, file.start + DAY_S, BLOCK_S):
            try:
                for entity in file.entities(start):
                    value = file.get(start, entity) or b""
                    if value == sealed_value(start, entity, value[HEADER.size :]):
                        yield start, entity, value[HEADER.size :]
                    else:
                        place = f"the chunk of entity {entity} at {start}"
                        problems.append(f"{file.path}: {place}: its checksum is wrong")
            except ValueError as error:
                if (problem := f"{file.path}: {error}") not in problems:
                    problems.append(problem)


def mend(environments: Environments, keeper: TieringManager, set_aside: SetAside) -> None:
    """A damaged day becomes local again, and a server then moves it anew."""
    for start in late.days(environments):
        if not environments.is_sound(late.name_of(start)):
            environments.salvage(late.name_of(start))
    ledger, patience = environments.ledger.read(), TimeoutRunner()
    for start, day in sorted(ledger.days.items()) if ledger else ():
        assert ledger
        path, problems = environments.folder / ledger.place / day.name, list[str]()
        try:
            if not patience.call(path.parent.is_dir):
                raise OSError(f"{path.parent} is not there; is it mounted?")
            is_there = patience.call(path.exists)
        except OSError as error:
            raise Unavailable(f"the repair needs the cold folder: {error}") from None
        if is_there:
            for _ in checked_chunks(DayFile(path, start, None, patience), problems):
                pass
            if not problems and patience.call(path.stat).st_size == day.size:
                continue
            _bring_back(environments, DayFile(path, start, None, patience), day)
        # The file stays where it is, as the copy of what was damaged.
        keeper.list_day(start, None, keep_file=True)
        cause = f"{path} is damaged, and no longer used" if is_there else f"{path} is missing"
        set_aside(f"cold-{path.stem}.txt", "\n".join([cause, *problems, ""]).encode(), cause)


def _bring_back(environments: Environments, file: DayFile, day: ColdDay) -> None:
    sound = checked_chunks(file, [])
    while some := list(islice(sound, CHUNKS_AT_ONCE)):
        with ChunkReader(environments, cold=False) as local:
            new = {(start, e): chunk for start, e, chunk in some if not local.has(1, start, e)}
        write_chunks(environments, 1, new, day.arrival)
