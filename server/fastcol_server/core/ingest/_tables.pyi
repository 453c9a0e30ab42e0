from collections.abc import Sequence

from fastcol.wire.records import Entity
from fastcol_server.core.ingest.columns import Columns
from fastcol_server.core.storage.interface import Series

class Table:
    """Samples or rollups that have passed."""

    kind: str
    entity: Entity
    columns: Columns
    start: int
    end: int
    def series(self, entity: int, source: int, metrics: Sequence[int]) -> Series: ...

class Tables:
    """Those of one batch."""

    passed: list[Table]
    custom: list[str]  # the names of the metrics that are not in the metric table
    rejected: int
    def __init__(self, now: int) -> None: ...
    def take(self, record: object) -> bool:
        """False for a record of another type, or one that lacks fields. Raises BadInput."""
