"""Reads a whole file of jobs, then gives one record for each attempt."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any

from fastcol.batching import batched
from fastcol.errors import BadInput
from fastcol.wire.records import Batch, Job, Source
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.text import Progress, TextFile
from fastcol_server.core.importer.summary import ImportSummary, listed, plural
from fastcol_server.features.jobs.readers.columns import SACCT_ADVICE, TIMES
from fastcol_server.features.jobs.readers.rows import BadRow, RowReader
from fastcol_server.features.jobs.readers.sacct_json import JsonTable, is_sacct_json
from fastcol_server.features.jobs.readers.steps import STEP_ID, Steps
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
        """Raises BadInput before there is any job, so a file that cannot be read stores nothing."""
        self.summary = ImportSummary(table.format, ignored=table.ignored)
        self._table = table
        self._options = options
        self._spool = spool  # a temporary file
        self._reader = RowReader(table, options, self.summary)
        self._steps = Steps()
        self.count = 0
        self._best: dict[tuple[Any, ...], tuple[bool, int, int]] = {}  # ended, time, place
        self._started: set[tuple[Any, ...]] = set()
        self._cut_gpus = self._known_gpus = self._step_rows = 0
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
            self._step_rows += 1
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
        rank = (has_ended, 0 if has_ended else job.time, self.count)
        attempt = _attempt(job)
        self._best[attempt] = max(rank, self._best.get(attempt, rank))
        if "start" in job.fields:
            self._started.add(_queued(job))
            self._known_gpus += "gpus" in job.fields
        self.count += 1
        times: list[Any] = [job.fields[key] for key in TIMES if key in job.fields]
        # When a job becomes eligible may be known ahead, so that says nothing of the file's age.
        past: list[Any] = [job.fields.get(key, 0) for key in ("submit", "start", "end")]
        self.summary.cover(min(times), max(job.time, self.summary.start or min(times), *past))
        pickle.dump(tuple(job), self._spool)

    def _finish(self) -> None:
        summary, with_rows = self.summary, self.count
        for job in self._steps.jobs():
            self._keep(job)
        if from_steps := self.count - with_rows:
            summary.note(
                f"{from_steps:,} of the jobs had steps but no row of their own, so their user, wait"
                f" and end state are unknown, and their time and GPUs may be more. {SACCT_ADVICE}"
            )
        if self._cut_gpus and not self._known_gpus:
            raise BadInput(f"AllocTRES is cut short, so the GPUs are unknown. {SACCT_ADVICE}")
        if summary.skipped and not self.count:
            advice = f". {SACCT_ADVICE}" * self._table.from_sacct
            raise BadInput(f"no row can be read: {'; '.join(summary.skipped.describe())}{advice}")
        if self._reader.cells.used_zone:
            summary.zone = str(self._options.zone)
        summary.notes += self._table.notes

    def jobs(self, progress: Progress | None = None) -> Iterator[Job]:
        size = self._spool.tell()
        self._spool.seek(0)
        counts, states, gpu_hours = Counter[str](), Counter[str](), 0.0
        for place in range(self.count):
            job = Job(*pickle.load(self._spool))
            fields: Any = job.fields
            if progress and not place % BATCH_JOBS:
                progress("storing", self._spool.tell(), size)
            waits = "start" not in fields and "end" not in fields
            if self._best[_attempt(job)][2] != place or (waits and _queued(job) in self._started):
                counts["repeats"] += 1  # the file has this attempt again, or in a later state
            elif fields.get("gpus") == 0 and self._options.gpu_jobs_only:
                counts["left out"] += 1
            else:
                job = job._replace(time=job.time or self.summary.end or 0)
                states[fields.get("state", "unknown")] += 1
                if "gpus" in fields:
                    counts["with GPUs" if fields["gpus"] else "with none"] += 1
                    gpu_hours += fields["gpus"] * (job.time - fields.get("start", job.time)) / 3600
                yield job
        self._describe(counts, states, gpu_hours)

    def _describe(self, counts: Counter[str], states: Counter[str], gpu_hours: float) -> None:
        with_gpus, without, left_out = counts["with GPUs"], counts["with none"], counts["left out"]
        if self._table.from_sacct and (without or left_out) and not with_gpus:
            self.summary.note(f"no job has a GPU; {NO_GPUS_HINT}")
        self.summary.details = {
            "jobs": states.total(),
            "jobs_with_gpus": with_gpus,
            "jobs_without_gpus": without,
            "jobs_left_out": left_out,
            "steps": self._step_rows,
            "repeats": counts["repeats"],
            "states": dict(states.most_common()),
            "gpu_hours": round(gpu_hours, 3),
        }
        found = f"{plural(states.total(), 'job')}: {with_gpus:,} with GPUs"
        found += f" ({gpu_hours:,.1f} GPU-hours)"
        if without:
            found += f", {without:,} with none (--gpu-jobs-only leaves them out)"
        if unknown := states.total() - with_gpus - without:
            found += f", {unknown:,} whose GPUs the file does not give"
        folded = ((self._step_rows, "step"), (counts["repeats"], "repeated record"))
        self.summary.facts = {
            "found": found,
            "states": listed([f"{count:,} {state}" for state, count in states.most_common()]),
            "folded": " and ".join(plural(count, noun) for count, noun in folded if count),
            "left out": f"{plural(left_out, 'job')} with no GPU" if left_out else "",
        }


def _attempt(job: Job) -> tuple[Any, ...]:
    start = job.fields.get("start")
    return (job.fields.get("cluster"), job.id, start) if start else _queued(job)


def _queued(job: Job) -> tuple[Any, ...]:
    return job.fields.get("cluster"), job.id, job.fields.get("submit"), job.fields.get("attempt")


def job_batches(sender: str, source: Source, jobs: Iterable[Job]) -> Iterator[Batch]:
    def chars(job: Job) -> int:
        texts = sum(len(text) for text in job.fields.values() if isinstance(text, str))
        hosts = sum(len(host) + 3 * len(indexes or ()) for host, indexes in job.hosts.items())
        return texts + hosts

    return (Batch(sender, source, some) for some in batched(jobs, chars, BATCH_CHARS, BATCH_JOBS))
