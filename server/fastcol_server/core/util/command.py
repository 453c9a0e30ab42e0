"""Runs a scheduler's command with no shell, within bounds of time and output."""

import logging
import os
import re
import selectors
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, ClassVar, NamedTuple

from fastcol.errors import Unavailable
from fastcol_server.core.util.text import one_line

log = logging.getLogger(__name__)

ERROR_BYTES = 500
LINE_BYTES = 4096
WARNINGS_MAX = 32
# When its database fails, sacct may say so and still end with status 0. It also prints errors
# that do no harm, such as about a setting that is out of date, at every run.
_SACCT_ERROR = b"sacct: error:"
_DATABASE = re.compile(rb"slurmdbd|DBD_|persist|database|mysql|CONN:", re.I)
# Epoch times need no zone, and lists of array tasks are otherwise cut at 64 characters.
_SLURM_SETTINGS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}


class TooMuch(Unavailable):
    """The command ran into a bound; asking it for less may work."""


class _Stderr:
    """Searches all of a command's stderr for errors, and keeps only its end."""

    logged: ClassVar[set[bytes]] = set()

    def __init__(self) -> None:
        self.tail = b""
        self.failure = b""  # the last error about the database
        self._open_line = b""

    def take(self, data: bytes) -> None:
        """`data` is empty once the command has ended."""
        self.tail = (self.tail + data)[-ERROR_BYTES:]
        *lines, rest = (self._open_line + (data or b"\n")).split(b"\n")
        self._open_line = rest[:LINE_BYTES]
        for line in (line for line in lines if _SACCT_ERROR in line):
            warning = line[:ERROR_BYTES]
            if _DATABASE.search(line):
                self.failure = warning
            elif warning not in self.logged and len(self.logged) < WARNINGS_MAX:
                self.logged.add(warning)
                log.warning("%s", _text(warning))

    def __str__(self) -> str:
        is_cut_off = self.failure not in self.tail
        return _text(self.failure + b" ... " + self.tail if is_cut_off else self.tail)


def _text(data: bytes) -> str:
    return one_line(data.decode(errors="replace").strip())


class Command(NamedTuple):
    words: Sequence[str]
    timeout_s: float = 300
    output_bytes: int = 512 << 20

    @contextmanager
    def run(self, *options: str) -> Iterator[BinaryIO]:
        """Gives the output, in a temporary file. Raises Unavailable unless it is whole."""
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    [*self.words, *options],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=os.environ | _SLURM_SETTINGS,
                    start_new_session=True,
                )
            except OSError as error:
                raise Unavailable(f"cannot run {self.words[0]}: {error.strerror}") from None
            with process:
                try:
                    errors = self._collect(process, output)
                except BaseException:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)  # a wrapper's children too
                    raise
            if process.returncode or errors.failure:
                raise Unavailable(
                    f"{self.words[0]} ended with status {process.returncode}: {errors}"
                )
            output.seek(0)
            yield output

    def _collect(self, process: "subprocess.Popen[bytes]", output: BinaryIO) -> _Stderr:
        assert process.stdout and process.stderr
        deadline = time.monotonic() + self.timeout_s
        too_slow = TooMuch(f"{self.words[0]} took over {self.timeout_s:g} s, and was stopped")
        errors = _Stderr()
        with selectors.DefaultSelector() as pipes:
            for pipe in (process.stdout, process.stderr):
                pipes.register(pipe, selectors.EVENT_READ)
            while pipes.get_map():
                if (left := deadline - time.monotonic()) <= 0:
                    raise too_slow
                for ready, _ in pipes.select(left):
                    if not (data := os.read(ready.fd, 1 << 16)):
                        pipes.unregister(ready.fileobj)
                    elif ready.fileobj is process.stderr:
                        errors.take(data)
                    elif output.write(data) and output.tell() > self.output_bytes:
                        raise TooMuch(
                            f"{self.words[0]} printed over {self.output_bytes:,} bytes, and was"
                            " stopped"
                        )
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            raise too_slow from None
        errors.take(b"")
        return errors
