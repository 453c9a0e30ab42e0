from collections.abc import Sequence

from fastcol.metrics import Metric

def float_to_column(value: float) -> int: ...

class Ranges:
    def __init__(self, metrics: Sequence[Metric]) -> None: ...
