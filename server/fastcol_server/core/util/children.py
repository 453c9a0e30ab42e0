"""Processes that live as long as the server does."""

import asyncio
import ctypes
import logging
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, ParamSpec

from fastcol.errors import FastcolError

log = logging.getLogger(__name__)

P = ParamSpec("P")
WORKER_MODULE = f"{__package__}.worker"
_PR_SET_PDEATHSIG = _CLOEXEC = 1
STOP_WITHIN_S = 10
FAILED_START_S = 5


class Child(NamedTuple):
    name: str
    arguments: Sequence[str]  # for this Python
    descriptors: Sequence[int] = ()


def worker(name: str, work: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> Child:
    """A child that makes this call, with copies of the arguments.

    They go by a descriptor, since they may hold secrets and anyone can read a command line.
    """
    # From the C library, since conda's Python is built without os.memfd_create.
    if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(b"worker", _CLOEXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(descriptor, "wb", closefd=False) as file:
        pickle.dump(partial(work, *args, **kwargs), file)
    return Child(name, ["-m", WORKER_MODULE, str(descriptor), name], [descriptor])


def worker_name(pid: int) -> str | None:
    """The name that `worker` gave a process. None for any other, and for one that has ended."""
    with suppress(OSError, ValueError):
        module, _, name, _ = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[-4:]
        return name if module == WORKER_MODULE else None
    return None


def unwind_on_sigterm() -> None:
    """For a child whose `finally` blocks must run. Others end at once: Python would wait for their
    threads, which would go on working after the server has given up the lead."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())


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
