"""Polls `sacct` for all that has happened since the last time."""

import logging
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any

from fastcol.errors import BadInput
from fastcol.wire.records import Batch, Job, Source
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.stamps import DAY_S
from fastcol_server.core.importer.files.text import TextFile
from fastcol_server.core.util.command import Command, TooMuch
from fastcol_server.core.util.text import quote
from fastcol_server.features.jobs.readers.columns import SACCT_FIELDS
from fastcol_server.features.jobs.readers.reading import JobFile, find_jobs, job_batches

log = logging.getLogger(__name__)

OVERLAP_S = 900  # records reach Slurm's database a while after the fact
# After its own outage the database gets records that are much older, so look further now and then.
DEEP_OVERLAP_S = DAY_S
DEEP_EVERY_S = 3600
NARROWEST_S = 600


class SacctPoller:
    """`state` is to be saved after each step, and given back at the next start."""

    def __init__(
        self,
        command: Command,
        options: Options,
        history_s: int,
        state: Mapping[str, Any],
        clock: Callable[[], float],
    ) -> None:
        self._command = command
        self._options = options
        self._clock = clock
        now = int(clock())
        # What has been fetched without a gap. A longer history than before is fetched anew.
        self._since = min(int(state.get("since", now)), now - history_s)
        if "until" in state and self._since == state["since"]:
            self._until = min(int(state["until"]), now)
        else:
            self._until = self._since
        self._width_s = DAY_S
        self._resume: int | None = None
        self._deep_at = 0

    @property
    def state(self) -> dict[str, Any]:
        return {"since": self._since, "until": self._until}

    def step(self, send: Callable[[Batch], None]) -> bool:
        """Fetches one window of time. True if that did not reach the present."""
        now = int(self._clock())
        start = self._resume
        if start is None:
            deep = abs(now - self._deep_at) >= DEEP_EVERY_S
            start = min(self._until, now) - (DEEP_OVERLAP_S if deep else OVERLAP_S)
            start = self._resume = max(start, min(self._since, now))
            self._deep_at = now if deep else self._deep_at
        end = min(start + self._width_s, now)
        try:
            for batch in job_batches("sacct", Source.SCRAPE, self._fetch(start, end, now)):
                send(batch)
        except TooMuch:
            self._width_s = max((end - start) // 4, NARROWEST_S)
            raise
        self._width_s = min(self._width_s * 5 // 4, DAY_S)
        self._until = max(self._until, end)
        self._resume = end if end < now else None
        return end < now

    def _fetch(self, start: int, end: int, now: int) -> Iterator[Job]:
        # Times are relative, so that the zone in which sacct runs does not matter. It reads its
        # clock a little later than `now`, which moves both edges; the start allows for that.
        window = [f"--starttime=now-{now - start + 60}"]
        window += [f"--endtime=now-{now - end}"] * (end < now)
        with self._command.run(
            *("--allusers", "--allocations", "--duplicates", "--noconvert", "--parsable2"),
            # Users choose their jobs' names and comments, and cannot guess this.
            f"--delimiter=@{secrets.randbelow(10**12)}@",
            f"--format={SACCT_FIELDS}",
            *window,
        ) as output:
            if not os.fstat(output.fileno()).st_size:
                raise BadInput("sacct printed nothing, not even a header")
            # Stated, so that the bytes in one user's job name cannot change how others' are read.
            file = TextFile("sacct", output, encoding="utf_8")
            options = replace(self._options, now=self._clock())
            table = find_jobs(file, options)
            if not table:
                raise BadInput(f"sacct printed no table of jobs, but {quote(file.head[0][1])}")
            with TemporaryFile() as spool:
                read = JobFile(table, options, spool)
                # All is true as of now: a late end must win over an earlier poll's "running".
                yield from (job._replace(time=max(now, job.time)) for job in read.jobs())
                for cause in read.summary.skipped.describe():
                    log.warning("rows of sacct's were skipped: %s", cause)
