from array import array

from _typeshed import ReadableBuffer

class Ring:
    def __init__(self, width: int, capacity: int) -> None: ...
    @property
    def width(self) -> int: ...
    @property
    def capacity(self) -> int: ...
    @property
    def dropped(self) -> int:
        """Rows that found the ring full."""
    def push(self, rows: ReadableBuffer) -> int:
        """Add int64 rows, and return how many had room. Only the producer may call it."""
    def drain(self) -> array[int]:
        """Take every row, oldest first. Only the consumer may call it."""

def to_columns(
    rows: array[int], width: int, start: int, interval: int, count: int
) -> tuple[int, array[int]]:
    """Turn rows of (time, values...) into columns of `count` values from `start` on.

    Rows outside that range are ignored. Columns that would be wholly missing are left out;
    the integer has a bit set for each one that is there.
    """
