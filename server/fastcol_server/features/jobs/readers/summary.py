"""What became of one file of jobs."""

from collections import Counter
from dataclasses import dataclass, field

from fastcol_server.core.importer.files.skips import SkipCounts


@dataclass
class JobSummary:
    format: str
    rows: int = 0  # that were read, with those of steps and repeats
    steps: int = 0
    repeats: int = 0  # records of an attempt that the file has again, or in a later state
    skipped: SkipCounts = field(default_factory=SkipCounts)  # whole rows
    rejected: SkipCounts = field(default_factory=SkipCounts)  # single values of rows that were kept
    jobs: int = 0  # attempts
    with_gpus: int = 0
    without_gpus: int = 0
    left_out: int = 0  # for having no GPUs
    states: Counter[str] = field(default_factory=Counter)
    gpu_hours: float = 0
    zone: str | None = None  # None where the times carry their own
    start: int = 0
    end: int = 0
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
