"""A call into a hung file system never returns, so each is made on a thread that can be left."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

ANSWER_WITHIN_S = 10.0


def in_background(call: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one does not hold up the process's exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="cold", daemon=True).start()
    return future


class TimeoutRunner:
    """While one call is overdue, others fail at once, so that threads do not pile up."""

    def __init__(self) -> None:
        self._overdue: Future[Any] | None = None

    def call(self, call: Callable[[], T]) -> T:
        if self._overdue is None or self._overdue.done():
            future = in_background(call)
            if wait([future], ANSWER_WITHIN_S).done:
                return future.result()
            self._overdue = future
        raise TimeoutError(f"it has not answered for over {ANSWER_WITHIN_S:g} s")
