"""How a feature tells the core which parts it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

Part = Literal[
    "tables",
    "records",
    "labels",
    "endpoints",
    "routes",
    "readers",
    "services",
    "tasks",
    "backup",
]


@dataclass(frozen=True)
class Feature:
    """Each part is written `module:name`, within the package, and imported when it is first used.

    So a process imports only the parts that it runs.
    """

    package: str
    tables: Sequence[str] = ()  # subclasses of `Tables`, in the order in which they are opened
    records: Sequence[str] = ()  # subclasses of `RecordHandler`, one for each wire record
    labels: Sequence[str] = ()  # subclasses of `LabelJoin`, which add labels to queries
    endpoints: Sequence[str] = ()  # dicts of `Endpoint` by name, for the API and `--data` commands
    routes: Sequence[str] = ()  # functions that add other routes to an `Api`
    readers: Sequence[str] = ()  # lists of `Reader`, for `fastcol import`
    services: Sequence[str] = ()  # subclasses of `Service`: the server's options and processes
    tasks: Sequence[str] = ()  # subclasses of `Task`, which run on spare CPU time
    backup: Sequence[str] = ()  # subclasses of `BackupPart`, for data outside the catalog's file


class Features(tuple[Feature, ...]):
    def load(self, part: Part) -> list[Any]:
        """That part of every feature, in their order."""
        return [
            resolve_name(f"{one.package}.{name}") for one in self for name in getattr(one, part)
        ]
