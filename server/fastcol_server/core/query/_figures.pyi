import numpy as np
from numpy.typing import NDArray

from fastcol_server.core.storage.interface import Aggregates

def means(cells: Aggregates, scale: float) -> NDArray[np.float64]:
    """Of one metric's cells, by group and bucket. NaN is missing."""

def plain_json(values: NDArray[np.float64]) -> bytes | None:
    """The array as orjson writes it, or None if a value needs more than two decimals."""
