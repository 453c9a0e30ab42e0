"""What a feature runs in a server: its options and child processes, and work for spare time."""

import argparse
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastcol_server.core.db.key_values import KeyValueStore
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.storage.interface import Retention, StoreReader
from fastcol_server.core.util.children import Child

Status = Callable[[KeyValueStore], object]


class Server(NamedTuple):
    """A server that has opened its folder and ports, and serves nothing yet."""

    folder: Folder
    catalog: Catalog
    retention: Retention
    url: str


class Service:
    @staticmethod
    def configure(parser: argparse.ArgumentParser) -> None:
        """Adds options to `fastcol server`."""

    def __init__(self, args: argparse.Namespace, knows_callers: bool) -> None:
        """Checks the options, so that a wrong one stops the start before anything is opened."""

    def start(self, server: Server) -> Sequence[Child]:
        """Gives the processes to run, on the leader alone where a site has several servers."""
        return ()

    def defaults(self) -> dict[str, list[str]]:
        """The site's values for the parameters that a request lacks."""
        return {}

    def status(self) -> dict[str, Status | None]:
        """Fields for `/api/v1/server`, each with the function that reads it."""
        return {}


class Task:
    """Works out figures ahead of need, in a process of low priority."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner

    def step(self, seconds_max: float) -> bool:
        """Whether it has caught up. The tasks after it wait until it has."""
        raise NotImplementedError

    @staticmethod
    def needs(catalog: Catalog, store: StoreReader, before: int) -> bool:
        """Whether it has yet to read fine data from before that time, which expiry waits for."""
        return False
