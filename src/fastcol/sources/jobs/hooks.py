"""The files of the shipped Slurm prolog and epilog, and the mapping files that sites have."""

import contextlib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from fastcol.sources import files
from fastcol.sources.boot import boot_time
from fastcol.sources.jobs import schedulers
from fastcol.sources.jobs.processes import variables

LINES_MAX = 64
_HOOK_NAME = re.compile(r"slurm-(\d{1,20})(?:\.(\d{1,12}))?", re.A)
_HOOK_VARIABLES = (
    *schedulers.VARIABLES[schedulers.SLURM],
    *("START", "SLURM_JOB_USER", "SLURM_JOB_RESTART_COUNT", "SLURM_JOB_COMMENT"),
    *("SLURM_CONF", "SLURMD_NODENAME"),
    # slurmd does not tell a prolog these, but a file that has them is believed.
    *("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "SLURM_HET_JOB_ID", "SLURM_HET_JOB_OFFSET"),
)
_MAPPING_LINE = re.compile(rb"\s*(\w[\w.+\[\]-]{0,127})(?:\s+(\d{1,10}))?\s*")


class Hook(NamedTuple):
    job: str  # the raw number
    start: int
    values: dict[str, str]

    @property
    def id(self) -> str:
        for whole, mark, part in [
            ("SLURM_ARRAY_JOB_ID", "_", "SLURM_ARRAY_TASK_ID"),
            ("SLURM_HET_JOB_ID", "+", "SLURM_HET_JOB_OFFSET"),
        ]:
            first, second = (files.number(self.values.get(name)) for name in (whole, part))
            if first and second is not None:
                return f"{first}{mark}{second}"
        return self.job

    @property
    def gpus(self) -> list[str]:
        # A prolog runs outside the job's control group, so its numbers are the host's.
        numbers = self.values.get("SLURM_JOB_GPUS") or self.values.get("CUDA_VISIBLE_DEVICES", "")
        return schedulers.uuids_in(self.values) or numbers.split(",")


class Hooks:
    def __init__(self, folder: str, watcher: files.Watcher) -> None:
        self.folder = folder
        self.running: dict[str, Hook] = {}
        self.ended: dict[str, tuple[str, int]] = {}  # by file name: the job and its end
        self._watcher = watcher
        self._listing: dict[str, int] | None = None
        self._boot_times: dict[tuple[str, int], float] = {}  # when each hook was first seen

    def refresh(self) -> None:
        listing = self._watcher.listing(self.folder, folders=False)
        if listing is self._listing:
            return
        self._listing, self.running, self.ended = listing, {}, {}
        for match in filter(None, map(_HOOK_NAME.fullmatch, listing)):
            if match[2]:
                self.ended[match[0]] = match[1], int(match[2])
            elif hook := self.read(match[0], match[1]):
                self.running[hook.job] = hook
        keys = (hook[:2] for hook in self.running.values())
        self._boot_times = {key: self._boot_times.get(key) or boot_time() for key in keys}

    def start_of(self, hook: Hook) -> int:
        """A running job's start, moved by as much as the clock has been set since."""
        return hook.start + round(boot_time() - self._boot_times[hook.job, hook.start])

    def exact_end(self, name: str) -> float:
        """Slurm skips the prolog of a job that it starts again at once, maybe in that second."""
        end = self.ended[name][1]
        with contextlib.suppress(OSError):
            if end <= (touched := os.stat(f"{self.folder}/{name}").st_mtime) < end + 1:
                return touched
        return end + 1

    def read(self, name: str, job: str) -> Hook | None:
        values = variables(files.read(f"{self.folder}/{name}") or b"", _HOOK_VARIABLES)
        start = files.number(values.get("START"))
        return Hook(job, start, values) if start else None


class Mapped(NamedTuple):
    gpus: list[str]  # the names of the files that list the job
    uid: int | None  # Jobstats's files have it, and dcgm-exporter's do not
    after_boot_s: float

    @property
    def since(self) -> float:
        return boot_time() + self.after_boot_s


class Mappings:
    """Each file is named for a GPU, and holds a job's id on each line."""

    def __init__(self, folders: Sequence[str], watcher: files.Watcher) -> None:
        self.folders = folders
        self.jobs: dict[str, Mapped] = {}
        self.unreadable: list[str] = []
        self._watcher = watcher
        self._listings: list[dict[str, int] | None] = [None] * len(folders)

    def refresh(self) -> None:
        listings = [self._watcher.listing(each, False, files.WRITTEN) for each in self.folders]
        if all(new is old for new, old in zip(listings, self._listings, strict=True)):
            return
        former, self.jobs, self.unreadable = self.jobs, {}, []
        self._listings = list(listings)
        for folder, listing in zip(self.folders, listings, strict=True):
            for name in listing:
                self._read(folder, name, former)

    def _read(self, folder: str, name: str, former: dict[str, Mapped]) -> None:
        path = f"{folder}/{name}"
        try:
            data, written = files.read_or_raise(path), os.stat(path).st_mtime
        except OSError:
            self.unreadable.append(path)
            return
        lines = data.removeprefix(b"\xef\xbb\xbf").splitlines()[:LINES_MAX]
        matches = [_MAPPING_LINE.fullmatch(line) for line in lines if line.strip()]
        if not all(matches):
            self.unreadable.append(path)
        for match in filter(None, matches):
            job = match[1].decode()
            if job != "0":  # what some epilogs write for no job
                since = former[job].after_boot_s if job in former else written - boot_time()
                mapped = self.jobs.setdefault(job, Mapped([], files.number(match[2]), since))
                mapped.gpus.append(name)
