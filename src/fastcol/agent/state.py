"""The agent's state folder, through which `detach`, `attach` and `doctor` deal with it.

Whoever opens the GPUs takes a shared lock on `devices` first, then looks for `detached`.
`detach` makes that file first, then waits for the lock. So no opening can slip past it.
"""

import contextlib
import fcntl
import os
import socket
import time
from typing import NamedTuple

from fastcol.errors import BadInput

SYSTEM_FOLDER = "/var/lib/fastcol/agent"
# Root runs detach in a folder that the agent's user can write to.
_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK


def default_folder() -> str:
    if os.geteuid() == 0 or os.access(SYSTEM_FOLDER, os.W_OK):
        return SYSTEM_FOLDER
    # Home folders are often shared between hosts.
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(home, "fastcol", f"agent-{socket.gethostname()}")


class Report(NamedTuple):
    state: str  # starting, sampling, waiting or detached
    detail: str = ""


class StateFolder:
    def __init__(self, folder: str | None) -> None:
        self.folder = os.path.abspath(folder or default_folder())

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def create(self) -> None:
        try:
            os.makedirs(self.folder, exist_ok=True)
            problem = None if os.access(self.folder, os.W_OK) else "it is not writable"
        except OSError as error:
            problem = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        if problem:
            raise BadInput(f"cannot use the state folder {self.folder} ({problem}): see --state")

    def claim(self) -> int:
        """Become the folder's one agent. Returns a descriptor that is readable after `wake`."""
        self.create()
        lock = self._open("agent", os.O_RDWR)  # NFS locks only what is open for writing
        if not _try_lock(lock, fcntl.LOCK_EX):
            time.sleep(0.2)  # `has_agent` holds the lock for an instant
            if not _try_lock(lock, fcntl.LOCK_EX):
                raise BadInput(f"another agent is using {self.folder}: stop it, or see --state")
        self._remove("report")
        self._remove("wake")
        os.mkfifo(self.path("wake"), 0o660)
        return os.open(self.path("wake"), os.O_RDWR | _SAFELY)

    @property
    def has_agent(self) -> bool:
        return self._is_locked("agent", fcntl.LOCK_SH)

    @property
    def devices_in_use(self) -> bool:
        return self._is_locked("devices", fcntl.LOCK_EX)

    @property
    def is_detached(self) -> bool:
        return os.path.lexists(self.path("detached"))

    def set_detached(self, detached: bool) -> None:
        if detached:
            os.close(self._open("detached"))
        else:
            self._remove("detached")

    def lock_devices(self) -> int | None:
        """A descriptor to close once the GPUs are closed; None while detached."""
        lock = self._open("devices")
        fcntl.flock(lock, fcntl.LOCK_SH)
        if self.is_detached:
            os.close(lock)
            return None
        return lock

    def wake(self) -> None:
        """Have the agent, if there is one, look at the folder and report anew."""
        self._remove("report")
        with contextlib.suppress(OSError):
            pipe = os.open(self.path("wake"), os.O_WRONLY | _SAFELY)
            try:
                os.write(pipe, b"!")
            finally:
                os.close(pipe)

    def write_report(self, report: Report) -> None:
        with contextlib.suppress(OSError):  # a full disk must not stop the sampling
            with open(self.path("report.new"), "w", errors="replace") as file:
                file.write(":".join(report))
            os.replace(self.path("report.new"), self.path("report"))

    def read_report(self) -> Report | None:
        try:
            with open(os.open(self.path("report"), os.O_RDONLY | _SAFELY)) as file:
                return Report(*file.read(4096).split(":", 1))
        except OSError:
            return None

    def _open(self, name: str, access: int = os.O_RDONLY) -> int:
        try:
            descriptor = os.open(self.path(name), access | os.O_CREAT | os.O_EXCL | _SAFELY)
        except FileExistsError:
            return os.open(self.path(name), access | _SAFELY)
        os.fchmod(descriptor, 0o644)  # whatever root's umask, the agent's user must read it
        return descriptor

    def _remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path(name))

    def _is_locked(self, name: str, mode: int) -> bool:
        try:
            path = self.path(name)
            lock = os.open(path, (os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY) | _SAFELY)
        except (FileNotFoundError, NotADirectoryError):
            return False
        try:
            return not _try_lock(lock, mode)
        finally:
            os.close(lock)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
