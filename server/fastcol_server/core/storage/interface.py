"""What the layers above need from a store. Ranges are half-open, in epoch seconds."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

# One entity's time that counts toward one group. Spans may overlap; each then counts.
SPAN = np.dtype([("entity", "i8"), ("start", "i8"), ("end", "i8"), ("group", "i8")])

# Values are stored integers (floats for custom metrics). All zero means that there is no data.
AGGREGATE = np.dtype(
    [
        ("seconds", "f8"),
        ("total", "f8"),
        ("low", "f8"),
        ("high", "f8"),
        ("last", "f8"),  # a counter's reading, valid where last_time is not 0
        ("last_time", "i8"),
        ("prorated", "i8"),  # the widest rollup that had to be cut, in seconds, or 0
    ]
)

Spans = NDArray[np.void]
Aggregates = NDArray[np.void]
Range = tuple[int, int]
ALL_TIME = (0, 2**62)


class Series(NamedTuple):
    """Validated samples or rollups of one entity."""

    entity: int
    source: int
    start: int
    interval: int
    width: int  # 0 for samples, which have one column a metric; rollups have five
    rows: int
    spans: Sequence[int] | None  # each sample's seconds, where they differ from the interval
    metrics: Sequence[int]
    values: bytes  # the columns, in the wire protocol's bit-packed form


class Changes(NamedTuple):
    version: int
    changed: Sequence[Range]  # since the version that the caller gave
    open: Sequence[Range]  # may change without a new version, so must not be cached


@dataclass(frozen=True)
class Retention:
    """Seconds that the 1 s, 30 s and 1 h tiers are kept, and the room that they have."""

    samples_s: int = 100 * 86_400
    windows_s: int = 100 * 86_400
    hours_s: int = 5 * 365 * 86_400
    free_bytes_min: int = 1 << 30  # with less on the disk, senders must wait
    bytes_max: int = 0  # unless 0, the oldest seconds go early to keep the store within it


class Notice(NamedTuple):
    """Something that happened to the store and that an operator should see."""

    name: str
    message: str


ANY_ENTITY = 0


class Loss(NamedTuple):
    """A time in which damage may have taken an entity's data."""

    entity: int
    start: int
    end: int


class Stage(StrEnum):
    FOUND = "found"
    REPAIRED = "repaired"
    LEFT = "left"  # a running server cannot repair it


class Finding(NamedTuple):
    """Damage to a chunk, or with no entity to a file."""

    tier: int
    start: int
    entity: int
    text: str
    losses: Sequence[Loss] = ()
    stage: Stage = Stage.FOUND

    @property
    def place(self) -> tuple[int, int, int]:
        return self.tier, self.start, self.entity


class Findings:
    """The damage that any thread has found, until it is taken."""

    def __init__(self) -> None:
        self._found: dict[tuple[int, int, int], Finding] = {}
        self._lock = threading.Lock()

    def add(self, *findings: Finding) -> None:
        with self._lock:
            self._found.update((one.place, one) for one in findings)

    def take(self) -> list[Finding]:
        with self._lock:
            found, self._found = self._found, {}
        return list(found.values())


class TierUse(NamedTuple):
    start: int | None  # of its oldest sample or rollup
    file_bytes: int


class StoreReader(Protocol):
    """Safe to call from several threads."""

    def read(
        self, spans: Spans, groups: int, metrics: Sequence[int], edges: NDArray[np.int64]
    ) -> Aggregates:
        """Aggregates by group, metric and bucket; `edges` rise, and bound the buckets."""

    def changes(self, since: int) -> Changes: ...

    def tier_use(self) -> dict[str, TierUse]: ...

    def take_findings(self) -> list[Finding]:
        """The damage that reads, seals and repairs have met since the last call."""

    def close(self) -> None: ...


class Store(StoreReader, Protocol):
    """One thread at a time may call the methods that write."""

    def write(self, series: Sequence[Series]) -> None:
        """Durable and readable on return. Writing the same again changes nothing."""

    def export(self, entity: int, start: int, end: int) -> Iterator[Series]:
        """What is stored for an entity and starts in a range, in a form to write again."""

    def maintain(self) -> bool:
        """Do a short piece of background work, and say whether more is waiting."""

    def seal_all(self, seconds_max: float = ...) -> None:
        """Do all the background work that waits, as far as the time goes."""

    def expire(self, retention: Retention, now: int | None = None) -> None:
        """`now` is for a caller that knows better than the clock."""

    def request_repair(self, findings: Sequence[Finding]) -> None:
        """Have `maintain` repair these."""

    def kept_since(self, tier: int) -> int | None:
        """The earliest time from which any of a tier's data counts its retention."""

    def take_notices(self) -> list[Notice]: ...
