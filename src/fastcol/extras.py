"""Libraries that only some sites need, and that are therefore installed on request."""

import importlib
import shlex
import sys
from types import ModuleType

from fastcol.errors import FastcolError


class MissingExtra(FastcolError, ImportError):
    pass


def install_command(extra: str) -> str:
    """This Python's pip finds fastcol installed, from a wheel too, and adds only the extra."""
    return f"{shlex.quote(sys.executable)} -m pip install 'fastcol[{extra}]'"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports `module`, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"{purpose} needs {module} ({error}); run: {install_command(extra)}"
        ) from None
