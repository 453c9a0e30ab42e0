"""All label spans in memory, as columns, to filter and group a fleet at once."""

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastcol.errors import BadInput
from fastcol.metrics import ENTITY_KINDS
from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS
from fastcol_server.core.inventory.scope import EVERYTHING, Scope
from fastcol_server.core.inventory.timeline import LabelSpan, Timeline

STANDARD_LABELS = ("cluster", "host", "gpu", "uuid", "model", "rack")
FABRIC_LABELS = ("nic", "switch", "port", "class")
REMEMBERED_MAX = 32

T = TypeVar("T")
Integers = NDArray[np.int64]
Where = Mapping[str, Collection[str]]  # a label has one of the values; "" matches no label
Group = tuple[str | None, ...]


class Grouping(NamedTuple):
    groups: list[Group]
    of_rows: Integers


_NUMBER = re.compile(r"([0-9]{1,18})")


def natural_key(text: str | None) -> tuple[bool, list[Any], str]:
    """Sorts node2 before node10, and no value last."""
    parts: list[Any] = _NUMBER.split(text or "")
    parts[1::2] = map(int, parts[1::2])
    return text is None, parts, text or ""


class LabelIndex:
    scope = EVERYTHING

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.spans = timeline.spans
        columns = np.array(
            [(s.entity, s.start, s.end, s.data_end, s.expected_end) for s in self.spans], np.int64
        ).reshape(-1, 5)
        self.entity, self.start, self.end, self.data_end, self.expected_end = columns.T.copy()
        self.reach = np.array([span.reach for span in self.spans], np.int64).reshape(-1, 2)
        self._kinds = np.array([ENTITY_KINDS.index(span.kind) for span in self.spans], np.int8)
        # The entities but for the fabric's, which may be many times more.
        of_fabric = np.isin(self._kinds, [ENTITY_KINDS.index(kind) for kind in FABRIC_KINDS])
        self.fleet = np.unique(self.entity[~of_fabric])
        self.label_names = {*STANDARD_LABELS, *FABRIC_LABELS}
        self.label_names.update(*(span.labels for span in self.spans))
        self._codes: dict[str, tuple[Integers, dict[str | None, int]]] = {}
        self._remembered: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps what follows from this index alone. The caller must not change it."""
        found: T | None = self._remembered.get(key)
        if found is None:
            if len(self._remembered) >= REMEMBERED_MAX:
                self._remembered = {}
            found = self._remembered[key] = make()
        return found

    def select(self, scope: Scope, kind: str, where: Where) -> Integers:
        """The rows of the spans that match."""
        if scope != self.scope:
            raise PermissionError("a private scope must take its label index from Planner.view")
        chosen = self._kinds == ENTITY_KINDS.index(kind)
        for name, values in where.items():
            codes, known = self._coded(name)
            allowed = np.zeros(len(known) + 1, bool)
            allowed[[known.get(value or None, -1) for value in values]] = True
            chosen &= allowed[codes]
        return np.flatnonzero(chosen)

    def overlapping(self, rows: Integers, start: int, end: int) -> Integers:
        return rows[(self.start[rows] < end) & (self.end[rows] > start)]

    def group(self, rows: Integers, by: Sequence[str]) -> Grouping:
        """Groups come in the natural order of their values."""
        if len(rows) < 256:
            return self._group(rows, by)
        return self.remember((*by, rows.tobytes()), lambda: self._group(rows, by))

    def _group(self, rows: Integers, by: Sequence[str]) -> Grouping:
        of_rows = np.zeros(len(rows), np.int64)
        first = np.arange(min(1, len(rows)))
        for name in by:
            codes, known = self._coded(name)
            _, first, of_rows = np.unique(
                of_rows * len(known) + codes[rows], return_index=True, return_inverse=True
            )
        labels = (self.spans[row].labels for row in rows[first].tolist())
        return Grouping([tuple(map(one.get, by)) for one in labels], of_rows)

    def holds(self, host: str, index: int | str) -> list[tuple[int, int, int]]:
        """Entity, start and end for each GPU that is known to have been in a slot."""
        holders = self._timeline.holders.get((host, str(index)), ())
        return [(s.entity, s.start, s.expected_end) for s in holders if s.start < s.expected_end]

    def slots(self) -> Iterator[LabelSpan]:
        return iter(self._timeline.slots)

    def _coded(self, name: str) -> tuple[Integers, dict[str | None, int]]:
        if name not in self.label_names:
            known = ", ".join(sorted(self.label_names))
            raise BadInput(f"there is no label '{name}'; the labels are {known}")
        if name not in self._codes:
            values = [span.labels.get(name) for span in self.spans]
            codes = {value: i for i, value in enumerate(sorted(set(values), key=natural_key))}
            self._codes[name] = np.array([codes[value] for value in values], np.int64), codes
        return self._codes[name]
