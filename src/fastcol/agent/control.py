"""Detach and attach, as done from another process."""

import time
from collections.abc import Callable

from fastcol.agent.state import Report, StateFolder
from fastcol.errors import Unavailable

POLL_S = 0.02


def detach(folder: StateFolder, wait_s: float) -> bool:
    """Returns once no GPU device is open; True if an agent is running."""
    folder.create()
    had_agent = folder.has_agent
    folder.set_detached(True)
    folder.wake()
    deadline = time.monotonic() + wait_s
    if not _wait(lambda: not folder.devices_in_use, deadline):
        raise Unavailable(
            f"a GPU is still open after {wait_s:g} s, as when a call hangs in the kernel; "
            "the detach stands, and takes effect when the call returns"
        )
    if had_agent:
        # The agent may be starting itself anew, and an attach should find it there.
        _wait(
            lambda: folder.read_report() == Report("detached"),
            min(deadline, time.monotonic() + 5),
        )
    return had_agent


def attach(folder: StateFolder, wait_s: float) -> Report | None:
    """Have the agent load the library anew. Returns its report, or None if none is running."""
    folder.create()
    was_detached = folder.is_detached
    try:
        if folder.has_agent and not was_detached:
            detach(folder, wait_s)
    finally:
        folder.set_detached(False)
        folder.wake()
    if not folder.has_agent:
        return None

    def outcome() -> Report | None:
        report = folder.read_report()
        return report if report and report.state in ("sampling", "waiting") else None

    if not _wait(outcome, time.monotonic() + wait_s):
        raise Unavailable(f"the agent has not loaded the driver's library after {wait_s:g} s")
    return outcome()


def _wait(condition: Callable[[], object], deadline: float) -> bool:
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_S)
    return True
