"""`fastcol attach`"""

import argparse

from fastcol.agent.control import attach
from fastcol.agent.state import StateFolder
from fastcol.cli import agent_options
from fastcol.errors import Unavailable


def configure(parser: argparse.ArgumentParser) -> None:
    agent_options.add_state(parser)
    agent_options.add_timeout(parser, 60, "for the agent to load the library")


def run(args: argparse.Namespace) -> int:
    folder = StateFolder(args.state)
    report = attach(folder, args.timeout)
    if report is None:
        print(
            f"No agent is running with the state folder {folder.folder} (see --state). "
            "One that starts there will sample."
        )
    elif report.state == "sampling":
        print(f"The agent is sampling {report.detail}.")
    else:
        raise Unavailable(f"the agent is attached and keeps trying, but {report.detail}")
    return 0
