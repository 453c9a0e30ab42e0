"""`fastcol attach`"""

import argparse
import time

from fastcol.agent.state import Report, StateFolder
from fastcol.cli import agent_options
from fastcol.cli.detach import detach, wait_until
from fastcol.errors import Unavailable


def configure(parser: argparse.ArgumentParser) -> None:
    agent_options.add_state(parser)
    agent_options.add_timeout(parser, 60, "for the agent to load the library")


def run(args: argparse.Namespace) -> int:
    folder = StateFolder(args.state)
    folder.create()
    try:
        if folder.has_agent and not folder.is_detached:
            detach(folder, args.timeout)  # so that the agent loads the library anew
    finally:
        folder.set_detached(False)
        folder.wake()
    if not folder.has_agent:
        print(
            f"No agent is running with the state folder {folder.folder} (see --state). "
            "One that starts there will sample."
        )
        return 0

    def outcome() -> Report | None:
        report = folder.read_report()
        return report if report and report.state in ("sampling", "waiting") else None

    if not (report := wait_until(outcome, time.monotonic() + args.timeout)):
        raise Unavailable(f"the agent has not loaded the driver's library after {args.timeout:g} s")
    if report.state != "sampling":
        raise Unavailable(f"the agent is attached and keeps trying, but {report.detail}")
    print(f"The agent is sampling {report.detail}.")
    return 0
