"""What a feature does for the commands that copy or check a whole data folder."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypedDict

from fastcol_server.core.inventory.catalog import Catalog


class ChunkReport(TypedDict):
    chunks: int
    bytes: int
    problems: list[str]


class BackupPart(Protocol):
    """A feature's data outside the catalog's file: files, which a backup's manifest lists, and
    chunks, which are too many for that and which the user may choose to skip."""

    NAME: str  # of its chunks, in a backup's manifest and in the report of `fastcol verify`
    INDEX: str  # the file in which a backup lists them

    def __init__(self, catalog: Catalog) -> None: ...

    def hold(self) -> AbstractContextManager[None]:
        """Keeps the server from removing chunks while a backup is made."""

    def files(self) -> dict[str, Callable[[Path], object]]:
        """By name, a function that copies the file. They are copied before the catalog."""

    def back_up_chunks(self, backup: Path, since: Path | None, skip: bool) -> ChunkReport:
        """`backup` has a copy of the catalog by now, which this may change."""

    @staticmethod
    def restore_chunks(backup: Path, data: Path) -> None:
        """The manifest's files have been copied to `data`, and checked."""

    @staticmethod
    def backup_problems(backup: Path) -> list[str]: ...

    def file_problems(self) -> list[str]: ...

    def verify_chunks(self) -> ChunkReport: ...

    def repair(self) -> None: ...

    def steps_after_migration(self) -> Iterable[str]:
        """What the operator must do about data that `fastcol migrate` does not move."""
