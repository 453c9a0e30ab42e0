"""Libraries that only some sites need, and that are therefore installed on request."""

import importlib
from types import ModuleType

from fastcol.errors import FastcolError


class MissingExtra(FastcolError, ImportError):
    pass


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports `module`, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"{purpose} needs {module} ({error}); in fastcol's source folder, run: "
            f"pip install '.[{extra}]'"
        ) from None
