"""Reads a whole file of jobs, then gives one record for each attempt."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from fastcol.errors import BadInput
from fastcol.wire.records import Batch, Job, Record, Source
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.text import Progress, TextFile
from fastcol_server.features.jobs.readers.columns import SACCT_ADVICE, TIMES
from fastcol_server.features.jobs.readers.rows import BadRow, RowReader
from fastcol_server.features.jobs.readers.sacct_json import JsonTable, is_sacct_json
from fastcol_server.features.jobs.readers.steps import STEP_ID, Steps
from fastcol_server.features.jobs.readers.summary import JobSummary
from fastcol_server.features.jobs.readers.tables import Cells, Table, find_table

BATCH_JOBS = 2000
BATCH_CHARS = 1 << 20
NO_GPUS_HINT = "sacct lists GPUs only where slurm.conf has AccountingStorageTRES=gres/gpu"


def find_jobs(file: TextFile, options: Options) -> Table | None:
    """None if the file holds something else."""
    return JsonTable(file) if is_sacct_json(file) else find_table(file, options.columns)


class JobFile:
    """Its summary is whole once `jobs` is used up. Only the attempts' keys stay in memory."""

    def __init__(self, table: Table, options: Options, spool: IO[bytes]) -> None:
        self.summary = JobSummary(table.format, ignored=table.ignored)
        self._table = table
        self._options = options
        self._spool = spool
        self._reader = RowReader(table, options, self.summary)
        self._steps = Steps()
        self._count = 0
        self._best: dict[tuple[Any, ...], tuple[bool, int, int]] = {}  # ended, time, place
        self._started: set[tuple[Any, ...]] = set()
        self._cut_gpus = self._known_gpus = 0
        for line, cells in table.rows(self.summary.skipped):
            try:
                self._read(line, cells)
                self.summary.rows += 1
            except BadRow as cause:
                self.summary.skipped.add(str(cause), [line])
        self._finish()

    def _read(self, line: int, cells: Cells) -> None:
        from_sacct = self._table.from_sacct
        if from_sacct and (step := STEP_ID.fullmatch(cells["id"])):
            if self._steps.needed(step[1]):
                own = cells | {"id": step[1], "alias": cells.get("alias", "").partition(".")[0]}
                for job in self._reader.jobs(line, own):
                    if "start" in job.fields:
                        self._steps.add(job, ".ex" in step[0])
            self.summary.steps += 1
            return
        for job in self._reader.jobs(line, cells):
            self._keep(job)
            if from_sacct:
                self._steps.saw_job(job.id)
        if from_sacct and any(cells.get(key, "").endswith("+") for key in ("user", "account")):
            self.summary.note(f"names that end in + were cut short by sacct. {SACCT_ADVICE}")
        if "gpus" not in job.fields and cells.get("alloc_tres", "").endswith("+"):
            self.summary.rejected.add("GPU counts lost where AllocTRES is cut short", [line])
            self._cut_gpus += 1

    def _keep(self, job: Job) -> None:
        has_ended = "end" in job.fields  # a later row may then correct even its end
        rank = (has_ended, 0 if has_ended else job.time, self._count)
        attempt = _attempt(job)
        self._best[attempt] = max(rank, self._best.get(attempt, rank))
        if "start" in job.fields:
            self._started.add(_queued(job))
            self._known_gpus += "gpus" in job.fields
        self._count += 1
        times: list[Any] = [job.fields[key] for key in TIMES if key in job.fields]
        summary = self.summary
        summary.start = min(summary.start or times[0], *times)
        # When a job becomes eligible may be known ahead, so that says nothing of the file's age.
        past: list[Any] = [job.fields.get(key, 0) for key in ("submit", "start", "end")]
        summary.end = max(summary.end, job.time, summary.start, *past)
        pickle.dump(tuple(job), self._spool)

    def _finish(self) -> None:
        summary, rowed = self.summary, self._count
        for job in self._steps.jobs():
            self._keep(job)
        if sketched := self._count - rowed:
            summary.note(
                f"{sketched:,} of the jobs had steps but no row of their own, so their user, wait"
                f" and end state are unknown, and their time and GPUs may be more. {SACCT_ADVICE}"
            )
        if self._cut_gpus and not self._known_gpus:
            raise BadInput(f"AllocTRES is cut short, so the GPUs are unknown. {SACCT_ADVICE}")
        if summary.skipped and not self._count:
            advice = f". {SACCT_ADVICE}" * self._table.from_sacct
            raise BadInput(f"no row can be read: {'; '.join(summary.skipped.describe())}{advice}")
        if self._reader.cells.used_zone:
            summary.zone = str(self._options.zone)
        summary.notes += self._table.notes

    def batches(self, progress: Progress) -> Iterator[Batch]:
        if not self._count:
            raise BadInput("the file lists no jobs" + "".join(f"; {n}" for n in self.summary.notes))
        size = self._spool.seek(0, os.SEEK_END)
        for batch in in_batches("import", Source.FILE, self.jobs()):
            progress(self._spool.tell(), size)
            yield batch

    def jobs(self) -> Iterator[Job]:
        self._spool.seek(0)
        summary = self.summary
        for place in range(self._count):
            job = Job(*pickle.load(self._spool))
            waits = "start" not in job.fields and "end" not in job.fields
            if self._best[_attempt(job)][2] != place or (waits and _queued(job) in self._started):
                summary.repeats += 1
            elif job.fields.get("gpus") == 0 and self._options.gpu_jobs_only:
                summary.left_out += 1
            else:
                job = job._replace(time=job.time or summary.end)
                self._tally(job)
                yield job
        if (
            self._table.from_sacct
            and (summary.without_gpus or summary.left_out)
            and not summary.with_gpus
        ):
            summary.note(f"no job has a GPU; {NO_GPUS_HINT}")

    def _tally(self, job: Job) -> None:
        summary = self.summary
        fields: Any = job.fields
        summary.jobs += 1
        summary.states[fields.get("state", "unknown")] += 1
        summary.with_gpus += bool(fields.get("gpus"))
        summary.without_gpus += fields.get("gpus") == 0
        if "start" in fields:
            summary.gpu_hours += fields.get("gpus", 0) * (job.time - fields["start"]) / 3600


def _attempt(job: Job) -> tuple[Any, ...]:
    start = job.fields.get("start")
    return (job.fields.get("cluster"), job.id, start) if start else _queued(job)


def _queued(job: Job) -> tuple[Any, ...]:
    return job.fields.get("cluster"), job.id, job.fields.get("submit"), job.fields.get("attempt")


@contextmanager
def read_jobs(table: Table, options: Options) -> Iterator[JobFile]:
    """Raises BadInput before there is any job, so a file that cannot be read stores nothing."""
    with tempfile.TemporaryFile() as spool:
        yield JobFile(table, options, spool)


def in_batches(sender: str, source: Source, jobs: Iterable[Job]) -> Iterator[Batch]:
    records: list[Record] = []
    size = 0
    for job in jobs:
        records.append(job)
        size += sum(len(text) for text in job.fields.values() if isinstance(text, str))
        size += sum(len(host) + 3 * len(indexes or ()) for host, indexes in job.hosts.items())
        if len(records) == BATCH_JOBS or size > BATCH_CHARS:
            yield Batch(sender, source, records)
            records, size = [], 0
    if records:
        yield Batch(sender, source, records)
