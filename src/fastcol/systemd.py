"""Tells systemd that a service is ready and alive. With no systemd, it does nothing."""

import os
import socket
from contextlib import closing, suppress

VARIABLE = "NOTIFY_SOCKET"


class Notifier:
    def __init__(self, address: str | None) -> None:
        self._address = address and ("\0" + address[1:] if address[0] == "@" else address)

    @classmethod
    def taken(cls) -> "Notifier":
        """For this process alone: its children must not speak for the service."""
        return cls(os.environ.pop(VARIABLE, None))

    def ready(self) -> None:
        self._send(b"READY=1")

    def alive(self) -> None:
        self._send(b"WATCHDOG=1")

    def stopping(self) -> None:
        self._send(b"STOPPING=1")

    def _send(self, message: bytes) -> None:
        if self._address:
            with (
                suppress(OSError),
                closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as line,
            ):
                line.sendto(message, socket.MSG_DONTWAIT, self._address)
