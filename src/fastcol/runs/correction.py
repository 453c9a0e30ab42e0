"""Marks runs as failed once their program has turned out to exit with a status other than 0."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fastcol.errors import FastcolError
from fastcol.runs._on_exit import run_at_failure
from fastcol.runs.settings import Settings, post
from fastcol.runs.spool import Spool

WAIT_S, TIMEOUT_S = 10, 3
RUNS_MAX = 4  # that were left open: each takes a process, and holds up the exit
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.main(sys.argv[1])"


class Failure(NamedTuple):
    folder: str  # of its run's spool
    stream: str
    message: str  # in hexadecimal
    url: str | None
    is_offline: bool
    is_alone: bool


def prepare(failures: Sequence[Failure]) -> None:
    # A frozen program's executable is the program, and would begin again.
    if sys.executable and not hasattr(sys, "frozen"):
        for failure in failures[-RUNS_MAX:]:
            words = [sys.executable, "-c", _PROGRAM, json.dumps(failure), *map(str, sys.path)]
            run_at_failure([os.fsencode(word) for word in words], WAIT_S)


def main(text: str) -> None:
    failure = Failure(*json.loads(text))
    message, spool = bytes.fromhex(failure.message), Spool(Path(failure.folder), failure.stream)
    with suppress(OSError):  # first, since the server may keep it waiting until it is killed
        spool.add(message)
    path = spool.oldest()
    with suppress(FastcolError, OSError):
        if not failure.is_offline:
            post(Settings.from_environment()._replace(url=failure.url).remote(TIMEOUT_S), [message])
            if path:
                spool.remove(path)
            if failure.is_alone:  # else another worker may be about to write there
                spool.folder.rmdir()
