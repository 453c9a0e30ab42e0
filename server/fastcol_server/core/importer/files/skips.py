"""Counts what a reader leaves out, by cause."""

from bisect import insort
from collections.abc import Iterable
from dataclasses import dataclass, field

LINES_SHOWN = 5


@dataclass
class Cause:
    count: int = 0
    first_lines: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        more = ", ..." if self.count > len(self.first_lines) else ""
        lines = ", ".join(map(str, self.first_lines))
        return f"{'line' if self.count == 1 else 'lines'} {lines}{more}"


class SkipCounts(dict[str, Cause]):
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


def quote(text: str) -> str:
    """A cell or a line, short and safe to print."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
