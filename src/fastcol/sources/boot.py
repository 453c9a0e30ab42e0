"""When the host was booted. The server takes a new boot as the end of a GPU's faults."""

import time

from fastcol.sources import files
from fastcol.wire.records import Scalar

ID_CHARS = 8


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def boot_time() -> float:
    """By the clock as it is set now. Times kept relative to it do not age when the clock is set."""
    return time.time() - uptime()


def boot_id(root: str = "") -> bytes:
    return (files.read(f"{root}/proc/sys/kernel/random/boot_id") or b"").strip()


class Boot:
    def __init__(self, root: str = "") -> None:
        self._id = files.text(boot_id(root)[:ID_CHARS])
        self._uptime_s = files.number((files.read(f"{root}/proc/uptime") or b"").partition(b".")[0])
        self._read_at, self._earliest = time.monotonic(), time.time()

    def fields(self) -> dict[str, Scalar]:
        """For the heartbeat. A clock that steps must not put a boot after its own faults."""
        if not self._id or self._uptime_s is None:
            return {}
        self._earliest = min(self._earliest, time.time() - (time.monotonic() - self._read_at))
        return {"boot_id": self._id, "booted": int(self._earliest) - self._uptime_s - 1}
