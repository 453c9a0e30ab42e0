from typing import Any

def packed_floats(columns: list[Any], rows: int) -> bytes | None:
    """None unless each column has `rows` values, all finite floats or None."""
