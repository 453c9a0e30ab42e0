from array import array

from _typeshed import ReadableBuffer

def pack(values: ReadableBuffer, rows: int) -> bytes:
    """Pack int64 columns that lie one after the other; `metrics.MISSING` is a missing value."""

def unpack(packed: bytes, columns: int, rows: int) -> array[int]: ...
