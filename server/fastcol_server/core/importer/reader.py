"""What a format of `fastcol import` provides, and what it is handed."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from copy import copy
from enum import IntEnum
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

from tqdm import tqdm

from fastcol.batching import batched
from fastcol.sources import files
from fastcol.wire.records import EARLIEST, Batch, Record, Source
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.text import TextFile, open_text
from fastcol_server.core.importer.summary import ImportSummary

RECORDS_IN_BATCH = 256
_NAMELESS = {"", "localhost"}


class Input(ExitStack):
    """One file or URL. Its reader gives `send` the batches, and fills in `summary`."""

    def __init__(
        self, path: str, options: Options, send: Callable[[Batch], None], args: Namespace
    ) -> None:
        super().__init__()
        self.path, self.options, self.send = path, options, send
        self.args = args  # for the options that a reader's `configure` adds
        self.is_url = path.startswith(("http://", "https://"))
        self.summary = ImportSummary()
        self._doing = ""

    @cached_property
    def file(self) -> TextFile:
        return self.enter_context(open_text(self.path, self.progress))

    @cached_property
    def _bar(self) -> "tqdm[Any]":
        return self.enter_context(tqdm(unit="B", unit_scale=True, leave=False, disable=None))

    def progress(self, doing: str, done: int, total: int) -> None:
        """Shows only on a terminal."""
        if doing != self._doing or done < self._bar.n:  # the next stage, or a second pass
            self._doing = doing
            self._bar.set_description(f"{doing} {PurePath(self.path).name}", refresh=False)
            self._bar.reset(total)
        self._bar.update(done - self._bar.n)

    def for_preview(self) -> "Input":
        """For a first pass whose skipped lines and notes the real pass will count again."""
        preview = copy(self)
        preview.summary = ImportSummary()
        return preview

    def store(self, host: str, records: Iterable[Record]) -> None:
        for some in batched(records, lambda _: 1, RECORDS_IN_BATCH):
            self.send(Batch(host, Source.FILE, some))

    def default_host(self) -> str:
        """For records that name no host."""
        if self.options.host:
            return self.options.host
        stem = PurePath(self.file.name).name.partition(".")[0]
        host = files.text(stem.encode(errors="replace"))[:64] or "log"
        self.summary.note(f"the host is named {host} after the file; --host names it")
        return host

    def host_names(self, named: Collection[str]) -> Callable[[str], str]:
        """Turns the file's names for hosts into those to store. --host renames an only one."""
        is_single = len(set(named) - _NAMELESS) <= 1
        if self.options.host and not is_single:
            self.summary.note("the file names several hosts, so --host is not used for them")
        is_renamed = is_single and self.options.host
        return lambda name: self.default_host() if is_renamed or name in _NAMELESS else name

    def default_time(self) -> int:
        """For records that state no time."""
        if self.options.start is not None:
            return self.options.start
        self.summary.note("what states no time is dated by the file's last change; --start sets it")
        return int(max(EARLIEST, min(self.file.modified, self.options.now)))


class Evidence(IntEnum):
    """What a format is recognised by. The surer evidence is tried first."""

    URL = 0
    SIGNATURE = 1  # text that only one tool prints, perhaps within a system log
    LOG_LINES = 2  # the general shape of a system log's lines
    COMMON_WORDS = 3  # column names such as `host` and `start`
    NONE = 4  # takes whatever is left


class Reader(NamedTuple):
    format: str
    recognises: Callable[[Input], object]  # asked of every input, so it must be quick and sure
    read: Callable[[Input], None]
    evidence: Evidence = Evidence.SIGNATURE
    configure: Callable[[ArgumentParser], None] | None = None  # adds options of its own
    knows_columns: Callable[[Sequence[str]], object] | None = None  # if it takes --columns
