"""What `fastcol import` says of each input, as text and as JSON."""

from bisect import insort
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import tzinfo
from typing import Any

from fastcol_server.core.util.times import format_time

LINES_SHOWN = 5
NAMES_SHOWN = 12


@dataclass
class Cause:
    count: int = 0
    first_lines: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        more = ", ..." if self.count > len(self.first_lines) else ""
        lines = ", ".join(map(str, self.first_lines))
        return f"{'line' if self.count == 1 else 'lines'} {lines}{more}"


class SkipCounts(dict[str, Cause]):
    """Counts what a reader leaves out, by cause."""

    def add(self, reason: str, lines: Iterable[int]) -> None:
        for line in lines:
            cause = self.get(reason) or self.setdefault(reason, Cause())
            cause.count += 1
            if len(cause.first_lines) < LINES_SHOWN or line < cause.first_lines[-1]:
                insort(cause.first_lines, int(line))
                del cause.first_lines[LINES_SHOWN:]

    @property
    def total(self) -> int:
        return sum(cause.count for cause in self.values())

    def describe(self) -> list[str]:
        return [f"{cause.count:,} {reason} ({cause})" for reason, cause in self.items()]

    def as_json(self) -> list[dict[str, Any]]:
        return [{"cause": reason, **asdict(cause)} for reason, cause in self.items()]


@dataclass
class ImportSummary:
    """What was found in an input, and what was left out."""

    format: str = ""
    found: Counter[str] = field(default_factory=Counter)  # by a plural noun, such as "ports"
    skipped: SkipCounts = field(default_factory=SkipCounts)  # whole rows
    notes: list[str] = field(default_factory=list)
    start: int | None = None
    end: int | None = None
    # The rest is for a table of rows, whose reader gives `details` in place of `found`.
    details: dict[str, Any] = field(default_factory=dict)  # the format's own keys in the JSON
    facts: dict[str, str] = field(default_factory=dict)  # and its own lines of the text, by title
    rows: int = 0
    rows_ignored: int = 0  # that each hold a metric which fastcol does not have
    rejected: SkipCounts = field(default_factory=SkipCounts)  # single values of rows that were kept
    zone: str | None = None  # None where the times carry their own
    ignored: list[str] = field(default_factory=list)  # columns

    def cover(self, start: int, end: int) -> None:
        self.start = start if self.start is None else min(self.start, start)
        self.end = end if self.end is None else max(self.end, end)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def ignore(self, column: str) -> None:
        if column not in self.ignored and len(self.ignored) < 1000:
            self.ignored.append(column)

    def as_json(self) -> dict[str, Any]:
        skipped = {"rows_skipped": self.skipped.total, "skipped": self.skipped.as_json()}
        times = {"from": self.start, "to": self.end}
        body = {"found": dict(self.found), **skipped, **times}
        if self.details:
            rejected = {"values_rejected": self.rejected.total, "rejected": self.rejected.as_json()}
            body = {"rows": self.rows, **skipped, **rejected, **self.details}
            body |= {"zone": self.zone, **times, "ignored": self.ignored}
        return {"format": self.format, **body, "notes": self.notes}

    def as_text(self, path: str, zone: tzinfo) -> str:
        heading = f"{path}: {self.format}"
        times = [format_time(one, zone) for one in (self.start, self.end) if one is not None]
        found = ", ".join(f"{noun}: {count:,}" for noun, count in self.found.items())
        facts = {"found": found or "nothing", "time": " to ".join(times)}
        if self.details:
            heading += f", {plural(self.rows, 'row')} kept, {self.skipped.total:,} skipped"
            heading += f", {self.rows_ignored:,} of other metrics" if self.rows_ignored else ""
            facts["zone"] = f"{self.zone}, as the file states none" if self.zone else "not needed"
            facts |= {**self.facts, "ignored": listed(self.ignored)}
        lines = [
            *facts.items(),
            *(("skipped", cause) for cause in self.skipped.describe()),
            *(("rejected", cause) for cause in self.rejected.describe()),
            *(("note", note) for note in self.notes),
        ]
        whole = "\n".join([heading, *(f"  {title:<9}{text}" for title, text in lines if text)])
        # Names come from the file, and must not drive the terminal.
        return "".join(char if char.isprintable() or char == "\n" else "?" for char in whole)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
