"""Ends or replaces this process without waiting for threads that may hang in the driver."""

import contextlib
import logging
import os
import sys
from typing import NoReturn


def exit_now(status: int) -> NoReturn:
    """Skips the driver library's exit handlers, which may wait for a hung call's lock."""
    logging.shutdown()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


def can_restart() -> bool:
    """An exec waits for every thread to die, and one in uninterruptible sleep will not."""
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/stat", "rb") as stat:
            if stat.read().rpartition(b")")[2].split()[:1] == [b"D"]:
                return False
    return True


def restart() -> NoReturn:
    """Run the same command again under the same pid, with none of the driver's files."""
    logging.shutdown()
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2:
            with contextlib.suppress(OSError):
                os.set_inheritable(int(name), False)
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
