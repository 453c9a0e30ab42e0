"""`fastcol detach`"""

import argparse
import contextlib
import os

from fastcol.agent.control import detach
from fastcol.agent.state import StateFolder
from fastcol.cli import agent_options
from fastcol.sources.nvml import open_devices

HOLDERS_SHOWN = 10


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


def _holders() -> list[str]:
    holders = []
    for pid in os.listdir("/proc"):
        if pid.isdigit() and open_devices(pid):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", errors="replace") as comm:
                holders.append(f"{comm.read().strip()!r} (pid {pid})")
    return holders
