"""Asks the kubelet which devices its pods hold, through a child process that has gRPC."""

import importlib.util
import os
import select
import subprocess
import sys
import time
from typing import Any, NamedTuple

import msgpack

from fastcol.extras import install_command
from fastcol.sources import files

ANSWER_S = 8.0
FRESH_S = 20.0
ANSWER_BYTES = 1 << 20
NO_GRPC = f"reading the kubelet's socket needs gRPC: {install_command('kubernetes')}"


class Pod(NamedTuple):
    name: str  # NAMESPACE/NAME
    devices: list[str]


def has_grpc() -> bool:
    return importlib.util.find_spec("grpc") is not None


class Kubelet:
    def __init__(self, socket: str, logs: str, watcher: files.Watcher) -> None:
        self.socket = socket
        self.pods: list[Pod] = []  # the last answer stands while the kubelet is away
        self.names: dict[str, str] = {}  # by UID
        self.is_present = False
        self.problem: str | None = None
        self._logs, self._watcher = logs, watcher
        self._listing: dict[str, int] | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._asked_at = float("-inf")
        self._asked_for: object = None

    def refresh_names(self) -> None:
        # The socket's answers have no UIDs, and control groups no names; the logs have both.
        listing = self._watcher.listing(self._logs)
        if listing is not self._listing:
            self._listing = listing
            parts = (files.text(os.fsencode(name)).split("_") for name in listing)
            self.names = {each[2]: f"{each[0]}/{each[1]}" for each in parts if len(each) == 3}

    def refresh(self, circumstances: object) -> None:
        """Asks again if the `circumstances` have changed, or the answer is old."""
        try:
            os.stat(self.socket)
        except PermissionError:
            self.problem = f"{self.socket} is out of reach: run the agent as root"
            return
        except OSError:
            self.is_present, self.problem = False, None
            if time.monotonic() - self._asked_at > FRESH_S:
                self.pods = []
                self.close()
            return
        self.is_present = True
        is_new = (circumstances, self._listing) != self._asked_for and not self.problem
        if is_new or time.monotonic() - self._asked_at > FRESH_S:
            self._asked_for = circumstances, self._listing
            answer = self._ask() if self._child or has_grpc() else NO_GRPC
            self._asked_at = time.monotonic()
            self.problem = answer if isinstance(answer, str) else None
            if not isinstance(answer, str):
                self.pods = [Pod(files.text(name), devices) for name, devices in answer]

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            with child:
                child.kill()

    def _ask(self) -> Any:
        """The pods, or what went wrong."""
        try:
            if self._child is None:
                command = [sys.executable, "-m", f"{__package__}.pod_resources", self.socket]
                pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                self._child = subprocess.Popen(command, bufsize=0, process_group=0, **pipes)
            requests, answers = self._child.stdin, self._child.stdout
            assert requests and answers
            requests.write(b"?")
            unpacker = msgpack.Unpacker(max_buffer_size=ANSWER_BYTES, read_size=4096)
            poller = select.poll()
            poller.register(answers)
            while poller.poll(ANSWER_S * 1000) and (data := answers.read(4096)):
                unpacker.feed(data)
                for answer in unpacker:
                    return answer
            problem = "it gave no answer"
        except (OSError, ValueError, msgpack.UnpackException) as error:
            problem = str(error) or "its answer is too long"
        self.close()
        return f"the process that asks the kubelet failed: {problem}"
