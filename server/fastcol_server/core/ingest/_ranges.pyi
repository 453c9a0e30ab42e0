from collections.abc import Sequence
from typing import Any

from fastcol.metrics import Metric

def float_to_column(value: float) -> int: ...
def packed_floats(columns: list[Any], rows: int) -> bytes | None:
    """None unless each column has `rows` values, all finite floats or None."""

class Ranges:
    def __init__(self, metrics: Sequence[Metric]) -> None: ...
