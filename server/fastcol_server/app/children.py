"""Processes that live as long as the server does."""

import asyncio
import ctypes
import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from fastcol.errors import FastcolError
from fastcol.logs import start_logging

log = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1
STOP_WITHIN_S = 10
FAILED_START_S = 5


class Child(NamedTuple):
    name: str
    arguments: Sequence[str]  # for this Python
    descriptors: Sequence[int] = ()


@contextmanager
def as_child() -> Iterator[None]:
    """Around a child's work: an error that names its cause needs no traceback."""
    start_logging()
    try:
        yield
    except FastcolError as error:
        log.error("%s", error)
        sys.exit(1)


async def supervise(child: Child, must_start: bool = True) -> None:
    """Start it again when it ends, unless it must and never got going. Cancelling stops it."""
    prctl = ctypes.CDLL(None).prctl
    loop = asyncio.get_running_loop()
    first = must_start
    while True:
        started = loop.time()
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", *child.arguments),
            stdin=asyncio.subprocess.DEVNULL,
            pass_fds=child.descriptors,
            start_new_session=True,  # Ctrl-C goes to the server alone, which stops all in order
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        try:
            status = await process.wait()
        except asyncio.CancelledError:
            await _stop(process)
            raise
        if first and status > 0 and loop.time() - started < FAILED_START_S:
            raise FastcolError(f"the {child.name} could not start; its message is above")
        first = False
        log.error("the %s has ended with status %d, and is started again", child.name, status)
        await asyncio.sleep(1 if must_start else FAILED_START_S)


async def _stop(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), STOP_WITHIN_S)
        except TimeoutError:
            process.kill()
