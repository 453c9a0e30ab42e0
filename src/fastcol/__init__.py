"""GPU-cluster telemetry. Only the names in `__all__` are public; the rest is internal."""

from importlib import import_module
from typing import TYPE_CHECKING

# A public name is in three places: here for type checkers, in `_HOMES` and in `__all__`.
if TYPE_CHECKING:
    from fastcol.client.api import Client
    from fastcol.client.result import QueryResult
    from fastcol.client.sender import Sender
    from fastcol.errors import BadInput, FastcolError, Unavailable
    from fastcol.runs.run import Run, start_run

__version__ = "0.1.0"
__all__ = [
    "BadInput",
    "Client",
    "FastcolError",
    "QueryResult",
    "Run",
    "Sender",
    "Unavailable",
    "__version__",
    "start_run",
]

# Imported on first use, as the agent imports this package and must stay small.
_HOMES = {
    "BadInput": "fastcol.errors",
    "Client": "fastcol.client.api",
    "FastcolError": "fastcol.errors",
    "QueryResult": "fastcol.client.result",
    "Run": "fastcol.runs.run",
    "Sender": "fastcol.client.sender",
    "Unavailable": "fastcol.errors",
    "start_run": "fastcol.runs.run",
}

if not TYPE_CHECKING:  # else a misspelt name would pass a type check

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'fastcol' has no attribute {name!r}")
        globals()[name] = found = getattr(import_module(_HOMES[name]), name)
        return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
