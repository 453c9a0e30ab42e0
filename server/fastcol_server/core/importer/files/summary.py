"""What became of one GPU log."""

from dataclasses import dataclass, field

from fastcol_server.core.importer.files.skips import SkipCounts


@dataclass
class Summary:
    format: str
    rows: int = 0
    rows_ignored: int = 0  # that each hold a metric which is not in the table
    skipped: SkipCounts = field(default_factory=SkipCounts)  # whole rows
    rejected: SkipCounts = field(default_factory=SkipCounts)  # single values of rows that were kept
    gpus: int = 0
    mig_instances: int = 0
    hosts: list[str] = field(default_factory=list)
    zone: str | None = None  # None where the times carry their own
    start: int = 0
    end: int = 0
    intervals_s: set[int] = field(default_factory=set)
    metrics: dict[str, str] = field(default_factory=dict)  # each with the column that gave it
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def ignore(self, column: str) -> None:
        if column not in self.ignored and len(self.ignored) < 1000:
            self.ignored.append(column)
