"""Runs a scheduler's command with no shell, within bounds of time and output."""

import os
import selectors
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from fastcol.errors import Unavailable
from fastcol_server.inputs.jobs.rows import printable

ERROR_BYTES = 500
# Epoch times need no zone, and lists of array tasks are otherwise cut at 64 characters.
_SLURM_SETTINGS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}


class TooMuch(Unavailable):
    """The command ran into a bound; asking it for less may work."""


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
                    complaint = self._collect(process, output)
                except BaseException:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)  # a wrapper's children too
                    raise
            # When its database fails, sacct may say so and still end with status 0.
            if process.returncode or "sacct: error:" in complaint:
                raise Unavailable(
                    f"{self.words[0]} ended with status {process.returncode}: {complaint}"
                )
            output.seek(0)
            yield output

    def _collect(self, process: "subprocess.Popen[bytes]", output: BinaryIO) -> str:
        assert process.stdout and process.stderr
        deadline = time.monotonic() + self.timeout_s
        too_slow = TooMuch(f"{self.words[0]} took over {self.timeout_s:g} s, and was stopped")
        complaint = b""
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
                        complaint = (complaint + data)[-ERROR_BYTES:]
                    elif output.write(data) and output.tell() > self.output_bytes:
                        raise TooMuch(
                            f"{self.words[0]} printed over {self.output_bytes:,} bytes, and was"
                            " stopped"
                        )
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            raise too_slow from None
        return printable(complaint.decode(errors="replace").strip())
