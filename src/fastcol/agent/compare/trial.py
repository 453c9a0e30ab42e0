"""Runs a real agent for a while, and keeps what it sends. Nothing reaches the site's server."""

import contextlib
import json
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fastcol.agent.compare.readings import OURS, Inventory, Reading
from fastcol.errors import Unavailable
from fastcol.metrics import BY_ID, MISSING
from fastcol.wire._packed import unpack
from fastcol.wire.frames import FrameType
from fastcol.wire.receiving import Receiver
from fastcol.wire.records import RECORD_TYPES, Labels, Samples

ANSWER_S = 45
STOP_S = 10


class Totals(NamedTuple):
    steady_s: float
    cpu_s: float
    driver_s: float
    resident_bytes: float


class Trial:
    """`options` are the agent's, by their names in its parser. `folder` is the trial's own."""

    def __init__(self, options: Mapping[str, Any], folder: str) -> None:
        self._records: list[list[Any]] = []
        self._log = f"{folder}/log"
        self._listener = socket.create_server(f"{folder}/socket", family=socket.AF_UNIX)
        threading.Thread(target=self._receive, daemon=True).start()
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

    def totals(self) -> Totals:
        """The first answer comes once the agent is sampling."""
        assert self._agent.stdin and self._agent.stdout
        with contextlib.suppress(BrokenPipeError):
            self._agent.stdin.write(b"\n")
        is_ready = select.select([self._agent.stdout], [], [], ANSWER_S)[0]
        if not (line := is_ready and self._agent.stdout.readline()):
            with open(self._log, errors="replace") as log:
                raise Unavailable(f"the trial's agent does not answer: {log.read()[-500:].strip()}")
        return Totals(time.monotonic(), *map(float, line.split()))

    def close(self) -> None:
        try:
            self._agent.communicate(timeout=STOP_S)
        except subprocess.TimeoutExpired:
            self._agent.kill()
        self._listener.close()

    def inventory(self) -> Inventory:
        labels = (Labels(*fields) for fields in self._of_devices(Labels))
        return {_device(record): dict(record.labels) for record in labels}

    def readings(self) -> Iterator[Reading]:
        for record in (Samples(*fields) for fields in self._of_devices(Samples)):
            assert isinstance(record.values, bytes) and isinstance(record.rows, int)
            values = unpack(record.values, len(record.metrics), record.rows)
            for at, value in enumerate(values):
                column, row = divmod(at, record.rows)
                metric, when = (
                    BY_ID[int(record.metrics[column])],
                    record.start + row * record.interval,
                )
                if value != MISSING:
                    yield Reading(OURS, _device(record), metric.name, when, value / metric.scale)

    def _of_devices(self, kind: type[Labels | Samples]) -> Iterator[list[Any]]:
        for number, *fields in self._records:
            if number == RECORD_TYPES[kind] and fields[0] in ("gpu", "mig"):
                yield fields

    def _receive(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                receiver = Receiver(connection.sendall, time.time)
                with connection, contextlib.suppress(OSError):
                    while data := connection.recv(65536):
                        for frame in receiver.receive(data):
                            self._records += frame.body.decode()[2]
                            receiver.answer(frame.sequence, FrameType.STORED)


def _device(record: Labels | Samples) -> str:
    """An instance's id ends in its profile, which the tools do not give."""
    return "/".join(str(record.entity).split("/")[:2])
