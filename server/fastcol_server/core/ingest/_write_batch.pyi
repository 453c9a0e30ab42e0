from fastcol_server.core.ingest._tables import Table, Tables
from fastcol_server.core.inventory.entities import Entities
from fastcol_server.core.storage.interface import Series

class WriteBatch:
    """`take` and `finish` belong inside one transaction; after one that failed, call `forget`."""

    series: list[Series]
    values: int
    def __init__(self, entities: Entities) -> None: ...
    def begin(self) -> None: ...
    def unknown_entities(self, tables: Tables) -> list[tuple[str, str | int]]:
        """The kinds and names of the entities that may be new to the catalog."""

    def take(
        self, tables: Tables, host: str, source: int, is_live: bool, custom_ids: dict[str, int]
    ) -> list[Table]:
        """Gives back what needs more care: files' tables, and slots'."""

    def finish(self, now: int) -> None: ...
    def forget(self) -> None: ...
