from array import array
from collections.abc import Sequence

from _typeshed import ReadableBuffer

from fastcol.metrics import Metric

def rollup_columns(
    values: ReadableBuffer,
    metrics: Sequence[Metric],
    start: int,
    interval: int,
    window_start: int,
    width: int,
    windows: int,
) -> array[int]:
    """Roll up int64 columns, one for each metric, whose rows lie `interval` apart from `start`.

    Returns five columns a metric (seconds, min, max, sum, last) of `windows` rows. A counter
    needs the reading at a window's end to cover that window's last interval.
    """
