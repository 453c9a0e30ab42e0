from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol_server.core.storage.codec._day import ChunkSource
from fastcol_server.core.storage.codec._layout import Wanted
from fastcol_server.core.storage.interface import Aggregates, Spans

class Scan:
    result: Aggregates
    cut_an_hour: bool
    def __init__(
        self, spans: Spans, metrics: Sequence[int], edges: NDArray[np.int64], groups: int
    ) -> None: ...
    def take(self, spans: Spans) -> None:
        """Go on with parts of the first spans in their place."""

    def add_day(
        self,
        source: ChunkSource,
        midnight: int,
        wanted: Wanted,
        unsealed: dict[tuple[int, int], list[tuple[int, int, bytes]]],
        whole_hours: int,
    ) -> bool:
        """False, with the result spoilt, where `Day.merge` needs more. Spans are by entity."""

def combine(into: Aggregates, places: NDArray[np.int64], parts: Aggregates, metric: int) -> None:
    """Merge each part into `into[place]`; a negative place leaves the part out."""

def add_totals(
    into: Aggregates, spans: Spans, totals: Aggregates, start: int, end: int, metric: int
) -> None:
    """Merge an entity's total for a period into the group of each span that has all of it."""
