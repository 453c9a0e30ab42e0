"""Runs a real agent for a while, and keeps what it sends. Nothing reaches the site's server."""

import contextlib
import json
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fastcol import threads
from fastcol.agent.doctor.compare.readings import OURS, Inventory, Reading
from fastcol.errors import Unavailable
from fastcol.metrics import BY_ID, MISSING
from fastcol.wire._packed import unpack
from fastcol.wire.frames import FrameType
from fastcol.wire.receiving import Receiver
from fastcol.wire.records import Labels, Samples, decode_trusted

ANSWER_S = 45
STOP_S = 10


class Cost(NamedTuple):
    cpu_percent: float  # of one core
    memory_mib: float
    driver_ms_per_s: float


class Trial:
    """`options` are the agent's, by their names in its parser. `folder` is the trial's own."""

    def __init__(self, options: Mapping[str, Any], folder: str) -> None:
        self._records: list[Any] = []  # labels and samples of GPUs and MIG instances
        self._log = f"{folder}/log"
        self._listener = socket.create_server(f"{folder}/socket", family=socket.AF_UNIX)
        threads.start(self._receive)
        own = {"server": [f"{folder}/socket"], "state": f"{folder}/state", "host": "trial"}
        words = [sys.executable, "-P", "-m", f"{__package__}.trial_agent"]
        with open(self._log, "w") as log:
            self._agent = subprocess.Popen(
                [*words, json.dumps({**options, **own, "dcgm": None})],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    def cost(self) -> Cost:
        """Since the agent began to sample."""
        assert self._agent.stdin
        with contextlib.suppress(BrokenPipeError):
            self._agent.stdin.write(b"\n")
        return Cost(*map(float, self.read_line().split()))

    def read_line(self) -> bytes:
        """The first comes once the agent is sampling."""
        assert self._agent.stdout
        is_ready = select.select([self._agent.stdout], [], [], ANSWER_S)[0]
        if not (line := is_ready and self._agent.stdout.readline()):
            with open(self._log, errors="replace") as log:
                raise Unavailable(f"the trial's agent does not answer: {log.read()[-500:].strip()}")
        return bytes(line)

    def close(self) -> None:
        try:
            self._agent.communicate(timeout=STOP_S)
        except subprocess.TimeoutExpired:
            self._agent.kill()
        self._listener.close()

    def inventory(self) -> Inventory:
        return {_device(one): dict(one.labels) for one in self._records if isinstance(one, Labels)}

    def readings(self) -> Iterator[Reading]:
        for record in (one for one in self._records if not isinstance(one, Labels)):
            for at, value in enumerate(unpack(record.values, len(record.metrics), record.rows)):
                column, row = divmod(at, record.rows)
                metric, when = BY_ID[record.metrics[column]], record.start + row * record.interval
                if value != MISSING:
                    yield Reading(OURS, _device(record), metric.name, when, value / metric.scale)

    def _receive(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                receiver = Receiver(connection.sendall, time.time)
                with connection, contextlib.suppress(OSError):
                    while data := connection.recv(65536):
                        for frame in receiver.receive(data):
                            self._records += filter(_is_of_device, decode_trusted(frame.body)[1])
                            receiver.answer(frame.sequence, FrameType.STORED)


def _is_of_device(record: object) -> bool:
    return isinstance(record, Labels | Samples) and record.kind in ("gpu", "mig")


def _device(record: Labels | Samples) -> str:
    """An instance's id ends in its profile, which the tools do not give."""
    return "/".join(str(record.entity).split("/")[:2])
