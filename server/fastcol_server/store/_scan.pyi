from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastcol_server.store._day import Day
from fastcol_server.store.interface import Aggregates, Spans

class Scan:
    result: Aggregates
    def __init__(
        self, spans: Spans, metrics: Sequence[int], edges: NDArray[np.int64], groups: int
    ) -> None: ...
    def add(self, day: Day, first: int, end: int) -> None:
        """Count the day toward `spans[first:end]`, which are its entity's."""

def combine(into: Aggregates, places: NDArray[np.int64], parts: Aggregates, metric: int) -> None:
    """Merge each part into `into[place]`; a negative place leaves the part out."""
