"""What a request's series become: batches that fit a frame, and a count of what was lost."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from fastcol.metrics import MISSING
from fastcol.wire._packed import unpack
from fastcol.wire.frames import Body
from fastcol.wire.records import RECORD_TYPES, Batch, Samples, Source

VALUES_IN_BATCH = 500_000  # as floats, they still fit a frame
_SOURCES = {source: source.name.lower() for source in Source}


class PendingBatch(NamedTuple):
    batch: Batch
    is_custom: bool = False

    def encode(self) -> Body:
        """As `Batch.encode`, but for shortening UUIDs, which does not pay within one machine."""
        host, source, records = self.batch
        arrays = [[RECORD_TYPES[type(record)], *record] for record in records]
        return Body.of((host, _SOURCES[source], arrays))


@dataclass
class Outcome:
    samples: int = 0  # that were offered
    batches: list[PendingBatch] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)  # samples, by cause
    examples: dict[str, str] = field(default_factory=dict)  # a series' name for each cause
    rejected: int = 0  # values that are out of their metric's range

    @property
    def lost(self) -> int:
        return self.refused.total() + self.rejected

    def add(self, other: "Outcome") -> None:
        """Takes over its counts."""
        self.samples += other.samples
        self.refused += other.refused
        self.examples = other.examples | self.examples
        self.rejected += other.rejected

    def causes(self) -> list[str]:
        lines = [
            f"{count:,} refused ({self.examples[cause]!r}): {cause}"
            if cause in self.examples
            else f"{count:,} refused: {cause}"
            for cause, count in self.refused.most_common()
        ]
        return [*lines, *[f"{self.rejected:,} rejected as out of range"] * bool(self.rejected)]


def _rows(record: Samples) -> int:
    return record.rows if isinstance(record.rows, int) else len(record.rows)


def values_in(record: Samples) -> int:
    if isinstance(record.values, bytes):
        packed = unpack(record.values, len(record.metrics), _rows(record))
        return len(packed) - packed.count(MISSING)
    return sum(value is not None for column in record.values for value in column)


def weight_of(record: Samples) -> int:
    """Towards `VALUES_IN_BATCH`. Ingest counts a long sample several times."""
    return len(record.metrics) * _rows(record) * (1 + record.interval // 300) + 64
