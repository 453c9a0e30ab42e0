"""Threads for work that may hang in a driver, and so must never hold up the process's exit."""

import time
from collections.abc import Callable, Collection
from threading import Thread


def start(work: Callable[..., object], *arguments: object) -> Thread:
    thread = Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def join(threads: Collection[Thread], timeout_s: float) -> bool:
    """False if one of them is still running after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return not any(thread.is_alive() for thread in threads)
