from collections.abc import Iterable

from fastcol_server.core.storage.codec._layout import Wanted
from fastcol_server.core.storage.interface import Range, Series

class Period:
    """All entities' unsealed chunks of one block, or of one day for hourly rollups."""

    start: int
    length: int
    segment: int  # the oldest journal segment that it needs
    first_write: float
    last_write: float
    size: int  # bytes of memory
    def __len__(self) -> int: ...
    def changing(self, now: float = 0, quiet_s: float = 0) -> list[Range]:
        """The windows or hours written since they were last settled, and quiet for that long."""

    def settle(self, now: float = 0, quiet_s: float = 0) -> None: ...
    def first_entities(self, most: int) -> list[int]: ...
    def export(
        self, entities: Iterable[int], wanted: Wanted | None, start: int, end: int
    ) -> list[tuple[int, int, int, bytes]]:
        """A copy of all that bears on a range, to merge or to hand to another process."""

    def drop(self, entity: int) -> None: ...

class Router:
    def __init__(
        self,
        periods: dict[tuple[int, int], Period],
        segment: int,
        now: float,
        is_partial: bool = False,
    ) -> None:
        """`periods` are by start and length, and it adds those that are lacking.

        `is_partial` says that they lack earlier data, whose cadence may have been uneven.
        """

    def add(self, series: Iterable[Series]) -> None: ...
