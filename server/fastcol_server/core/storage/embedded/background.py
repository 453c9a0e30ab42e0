"""A call into a hung file system never returns, so each is made on a thread that can be left."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

ANSWER_WITHIN_S = 10.0

# A job runs on the writer's thread. It yields each call that may hang, and gets its result or its
# error back; or it yields None, to let the writer do other work.
Job = Generator[Callable[[], Any] | None, Any, None]


def _in_background(call: Callable[[], T]) -> Future[T]:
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
            future = _in_background(call)
            if wait([future], ANSWER_WITHIN_S).done:
                return future.result()
            self._overdue = future
        raise TimeoutError(f"it has not answered for over {ANSWER_WITHIN_S:g} s")


class JobRunner:
    """Runs one job at a time, a step at a time."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.call: Future[Any] | None = None

    def start(self, job: Job) -> None:
        self.job = job
        self.advance()

    def advance(self, wait_s: float = 0) -> bool:
        """False if the job still waits for its call."""
        job, call = self.job, self.call
        if job is None or (call and not wait([call], wait_s).done):
            return False
        self.job = self.call = None
        with suppress(StopIteration):
            error = call.exception() if call else None
            work = job.throw(error) if error else job.send(call and call.result())
            self.job, self.call = job, _in_background(work) if work else None
        return True
