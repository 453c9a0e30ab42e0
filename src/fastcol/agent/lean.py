"""Imports the event loop without OpenSSL, which would be a sixth of the agent's memory."""

import importlib
import sys
from types import ModuleType


class _NoTls(ModuleType):
    """Has each name that asyncio and uvloop look up as they load. Nothing here can be used."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return -1 if name.isupper() else type(name, (Exception,), {})


def import_loop_without_tls() -> None:
    """Call it before anything imports asyncio. A later `import ssl` gets the real module."""
    if "ssl" in sys.modules:
        return
    sys.modules["ssl"] = _NoTls("ssl")
    try:
        importlib.import_module("uvloop")
    finally:
        del sys.modules["ssl"]
