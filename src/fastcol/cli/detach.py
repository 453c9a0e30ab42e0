"""`fastcol detach`"""

import argparse
import contextlib
import os
import time
from collections.abc import Callable
from typing import TypeVar

from fastcol.agent.state import Report, StateFolder
from fastcol.cli import agent_options
from fastcol.errors import Unavailable
from fastcol.sources.nvml import open_devices

HOLDERS_SHOWN = 10
POLL_S = 0.02
Result = TypeVar("Result")


def configure(parser: argparse.ArgumentParser) -> None:
    agent_options.add_state(parser)
    agent_options.add_timeout(parser, 30, "for the GPUs to be closed")


def run(args: argparse.Namespace) -> int:
    folder = StateFolder(args.state)
    if detach(folder, args.timeout):
        print("The agent has no GPU open, and opens none until 'fastcol attach'.")
    else:
        print(
            f"No agent is running with the state folder {folder.folder} (see --state). "
            "One that starts there opens no GPU until 'fastcol attach'."
        )
    if holders := _holders():
        more = ", ..." if len(holders) > HOLDERS_SHOWN else ""
        print(f"Other processes have a GPU open: {', '.join(holders[:HOLDERS_SHOWN])}{more}")
    return 0


def detach(folder: StateFolder, wait_s: float) -> bool:
    """Returns once no GPU device is open; True if an agent is running."""
    folder.create()
    had_agent = folder.has_agent
    folder.set_detached(True)
    folder.wake()
    deadline = time.monotonic() + wait_s
    if not wait_until(lambda: not folder.devices_in_use, deadline):
        raise Unavailable(
            f"a GPU is still open after {wait_s:g} s, as when a call hangs in the kernel; "
            "the detach stands, and takes effect when the call returns"
        )
    if had_agent:
        # The agent may be starting itself anew, and an attach should find it there.
        deadline = min(deadline, time.monotonic() + 5)
        wait_until(lambda: folder.read_report() == Report("detached"), deadline)
    return had_agent


def wait_until(condition: Callable[[], Result], deadline: float) -> Result:
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(POLL_S)
    return result


def _holders() -> list[str]:
    holders = []
    for pid in os.listdir("/proc"):
        if pid.isdigit() and open_devices(pid):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", errors="replace") as comm:
                holders.append(f"{comm.read().strip()!r} (pid {pid})")
    return holders
