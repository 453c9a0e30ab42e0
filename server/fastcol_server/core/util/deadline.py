"""The time that the current request has left."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fastcol.errors import BadInput

_deadline: ContextVar[tuple[float, float]] = ContextVar("deadline", default=(math.inf, math.inf))


@contextmanager
def within(seconds: float) -> Iterator[None]:
    token = _deadline.set((time.monotonic() + seconds, seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def check() -> None:
    """For loops whose length a request decides."""
    deadline, seconds = _deadline.get()
    if time.monotonic() > deadline:
        raise BadInput(
            f"the query is over the limit of {seconds:g} s: take a shorter range, fewer GPUs, or "
            "a step of whole hours"
        )
