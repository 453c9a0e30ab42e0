from collections.abc import Iterable

BLOCK_S: int
HOUR_S: int
DAY_S: int

class Wanted:
    """The metrics that a reader needs; other columns are skipped undecoded."""

    def __init__(self, metrics: Iterable[int]) -> None: ...
