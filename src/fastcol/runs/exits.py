"""Python tells `atexit` nothing of the status that a program exits with, so `sys.exit` notes it.

`correction` sees every status, but later, and not in a child that multiprocessing has forked.
"""

import sys
import threading
from functools import wraps
from types import FrameType
from typing import Any

_failing: FrameType | None = None  # the outermost frame, since a `sys.exit` with a status
_is_watching = False


def watch() -> None:
    global _failing, _is_watching
    _failing, plain = None, sys.exit
    if _is_watching:
        return

    @wraps(plain)
    def exit(status: Any = None, /) -> Any:
        global _failing
        if threading.current_thread() is threading.main_thread():
            frame = sys._getframe()
            while frame.f_back:
                frame = frame.f_back
            _failing = None if status in (None, 0) else frame
        plain(status)

    sys.exit, _is_watching = exit, True


def has_failed() -> bool:
    """Once the program has ended. One that caught its own exit has gone on, and returned."""
    if _failing is None:
        return False
    from opcode import opname

    return not opname[_failing.f_code.co_code[_failing.f_lasti]].startswith("RETURN")
