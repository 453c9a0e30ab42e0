"""The part of the label index that a private scope sees."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence

from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import LabelSpan, Range, Timeline


def united(ranges: Iterable[Range]) -> list[Range]:
    """In order, and apart from each other."""
    joined: list[Range] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def touching(ranges: Sequence[Range], start: int, end: int) -> range:
    """The places of the united ranges that overlap this one."""
    first = bisect_right(ranges, start, key=lambda one: one[1])
    return range(first, bisect_left(ranges, end, key=lambda one: one[0]))


class ScopedIndex(LabelIndex):
    """`held` has, by row of the whole index, the united ranges that may be seen."""

    def __init__(
        self, whole: LabelIndex, scope: Scope, held: Mapping[int, Sequence[Range]]
    ) -> None:
        self.whole, self._held = whole, held
        self._first_rows: dict[int, int] = {}
        spans: list[LabelSpan] = []
        for row, ranges in held.items():
            span, self._first_rows[row] = whole.spans[row], len(spans)
            spans += (
                span._replace(start=a, end=b, data_end=b, expected_end=b, reach=(a, b))
                for a, b in ranges
            )
        super().__init__(Timeline(spans, [], {}))
        self.scope = scope

    def parts(self, row: int, start: int, end: int) -> list[tuple[int, int, int]]:
        """Row here, start and end of what may be seen of a range on a row of the whole."""
        ranges = self._held.get(row, ())
        return [
            (self._first_rows[row] + i, max(start, ranges[i][0]), min(end, ranges[i][1]))
            for i in touching(ranges, start, end)
        ]
