"""What the readers of a host's files share: its name, the times, and batches."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import PurePath

import numpy as np

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.sources.jobs import files
from fastcol.wire.records import EARLIEST, Batch, Record, Source
from fastcol_server.core.importer.files.clock import Floats, choose_clock
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.text import TextFile
from fastcol_server.core.importer.files.wall_clock import WallClock
from fastcol_server.core.importer.reader import ImportSummary

RECORDS_IN_BATCH = 256
TIMES_SAMPLED = 200
_NAMELESS = {"", "localhost"}
_GPU_HEADER = re.compile(r"utilization\.gpu|power\.draw|memory\.used|DCGM_FI_|^# *(?:gpu|Entity) ")


def is_gpu_log(file: TextFile) -> bool:
    """A job's output may hold one, among all else."""
    return any(_GPU_HEADER.search(text) for _, text in file.head)


def note(account: ImportSummary, text: str) -> None:
    if text not in account.notes:
        account.notes.append(text)


def host_of(file: TextFile, options: Options, account: ImportSummary) -> str:
    if options.host:
        return options.host
    stem = PurePath(file.name).name.partition(".")[0]
    host = files.text(stem.encode(errors="replace"))[:64] or "log"
    note(account, f"the host is named {host} after the file; --host names it")
    return host


class Hosts:
    """The names that a file gives hosts, as they are stored. --host renames an only one."""

    def __init__(
        self, named: Collection[str], file: TextFile, options: Options, account: ImportSummary
    ) -> None:
        self._file, self._options, self._account = file, options, account
        self._is_single = len(set(named) - _NAMELESS) <= 1
        if options.host and not self._is_single:
            note(account, "the file names several hosts, so --host is not used for them")

    def __getitem__(self, name: str) -> str:
        if name in _NAMELESS or (self._is_single and self._options.host):
            return host_of(self._file, self._options, self._account)
        return name


def one_time(file: TextFile, options: Options, account: ImportSummary) -> int:
    """For what states no time of its own."""
    if options.start is not None:
        return options.start
    note(account, "what states no time is dated by the file's last change; --start sets it")
    return int(max(EARLIEST, min(file.modified, options.now)))


def read_times(
    cells: Sequence[str], file: TextFile, options: Options, account: ImportSummary
) -> Floats:
    """Epoch seconds, with NaN for a cell that is no time."""
    sample = cells[:TIMES_SAMPLED]
    clock = choose_clock(sample, lambda: cells, file.modified, options, lambda t: note(account, t))
    if clock.step_s > 1:
        raise BadInput("the times have lost their seconds: import the original file")
    times, is_local = clock.read(cells)
    is_local &= times >= EARLIEST
    if is_local.any():
        note(account, f"the times state no zone, and are read in {options.zone}; --tz sets it")
        series = np.zeros(is_local.sum(), np.int64)
        times[is_local] = WallClock(options.zone, False).to_utc(times[is_local], series)
    is_ahead = times > options.now + limits.FUTURE_S
    if is_ahead.sum() * 2 > len(times):
        raise BadInput("the times lie in the future: give their zone with --tz")
    times[is_ahead | (times < EARLIEST)] = np.nan
    return times


def batches(host: str, records: Iterable[Record]) -> Iterator[Batch]:
    source = iter(records)
    while some := list(islice(source, RECORDS_IN_BATCH)):
        yield Batch(host, Source.FILE, some)
