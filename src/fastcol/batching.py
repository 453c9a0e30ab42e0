"""Groups items into batches of a bounded size."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batched(
    items: Iterable[T], size_of: Callable[[T], int], size_max: int, count_max: float = math.inf
) -> Iterator[list[T]]:
    """An item that is over `size_max` makes a batch by itself."""
    batch, size = list[T](), 0
    for item in items:
        own = size_of(item)
        if batch and (size + own > size_max or len(batch) >= count_max):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += own
    if batch:
        yield batch
