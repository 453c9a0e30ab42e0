"""What a feature does for the commands that copy or check a whole data folder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypedDict

from fastcol_server.core.inventory.catalog import Catalog


class ChunkReport(TypedDict):
    chunks: int
    bytes: int
    problems: list[str]


class BackupPart(ABC):
    """A feature's data outside the catalog's file: files, which a backup's manifest lists, and
    chunks, which are too many for that and which the user may choose to skip."""

    NAME: str  # of its chunks, in a backup's manifest and in the report of `fastcol verify`
    INDEX: str  # the file in which a backup lists them

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    @abstractmethod
    def hold(self) -> AbstractContextManager[None]:
        """Keeps the server from removing chunks while a backup is made."""

    @abstractmethod
    def files(self) -> dict[str, Callable[[Path], object]]:
        """By name, a function that copies the file. A backup calls it before it copies the
        catalog."""

    @abstractmethod
    def back_up_chunks(self, backup: Path, since: Path | None, skip: bool) -> ChunkReport:
        """`backup` has a copy of the catalog by now, which this may change."""

    @staticmethod
    @abstractmethod
    def restore_chunks(backup: Path, data: Path) -> None:
        """The manifest's files have been copied to `data`, and checked."""

    @staticmethod
    @abstractmethod
    def backup_problems(backup: Path) -> list[str]: ...

    @abstractmethod
    def file_problems(self) -> list[str]: ...

    @abstractmethod
    def verify_chunks(self) -> ChunkReport: ...

    @abstractmethod
    def repair(self) -> None: ...

    @abstractmethod
    def steps_after_migration(self) -> Iterable[str]:
        """What the operator must do about data that `fastcol migrate` does not move."""
