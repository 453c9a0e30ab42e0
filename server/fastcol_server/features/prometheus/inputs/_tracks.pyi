from typing import Any

from fastcol.metrics import Metric
from fastcol.wire.records import Entity, Samples

class Device:
    info: Any
    start: int
    latest: int
    end: int
    interval: int
    def __init__(self, kind: str, entity: Entity, info: object) -> None: ...

class Column:
    def __init__(self, device: Device, name: str, metric: Metric | None) -> None: ...

class Claim:
    """A job on a device. Its series share one, so that each range is passed on once."""

    info: Any
    def __init__(self, info: object) -> None: ...

class Track:
    """One series. With neither a column nor a role, its samples are only counted."""

    info: Any
    is_fresh: bool
    def __init__(
        self,
        info: object,
        column: Column | None = None,
        factor: float = 1,
        rank: int = 0,
        origin: str = "",
        has_blanks: bool = False,
        has_role: bool = False,
        tells_changes: bool = False,
        claim: Claim | None = None,
        is_recovery: bool = False,
    ) -> None: ...
    def tell_memory(
        self, to_mib: float, size: Track | None = None, is_reserved: bool = False
    ) -> None:
        """Marks it as memory used or reserved, or with `size` as free. That gets their sum."""

class SampleBuffer:
    """One request's samples. With no `interval` given, each series' is learnt."""

    refused: dict[Track, int]
    untimely: dict[Track, int]
    crowded: dict[Track, int]
    samples: int
    impossible: int  # those that ingest will reject
    def __init__(self, now: int, interval: int = 0) -> None: ...
    def add(self, track: Track, ms: int, value: float) -> None: ...
    def add_pairs(self, track: Track, pairs: list[Any], start: int, end: int) -> None:
        """Those from `start` to `end`, of pairs of seconds and a value as text."""
    def finish(
        self,
    ) -> tuple[
        list[tuple[Device, list[Samples], list[Samples], int]],
        list[tuple[Any, int, int]],
        list[tuple[Any, list[tuple[int, int, int]]]],
    ]:
        """Each device's records of table and of custom metrics, with their weight in a batch;
        claims' `info` with a range; and for each track with a role, its `info` and each sample's
        start, end and value. With `tells_changes`, those that go on as before are left out."""
