from array import array
from collections.abc import Sequence

from fastcol.metrics import Metric

def float_to_column(value: float) -> int: ...

class Ranges:
    """The valid ranges of a record's metrics. Each method returns how many it rejected."""

    def __init__(self, metrics: Sequence[Metric]) -> None: ...
    def clean_samples(self, values: array[int]) -> int: ...
    def clean_rollups(self, values: array[int], width: int) -> int:
        """An empty rollup comes out as four zeros and a missing last reading."""
