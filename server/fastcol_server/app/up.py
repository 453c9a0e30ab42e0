"""`fastcol up`."""

import argparse
from pathlib import Path

from fastcol.cli import agent_options
from fastcol_server.app import server
from fastcol_server.core.util.children import Child


def configure(parser: argparse.ArgumentParser) -> None:
    server.configure(parser)
    agent_options.add_host(parser)
    agent_options.add_state(parser)
    agent_options.add_sending(parser)


def run(args: argparse.Namespace) -> int:
    """The agent reads its other options from the environment and the config file itself."""
    options = [f"--label={name}={value}" for name, value in args.label]
    for name in ("host", "state", "resolution", "config"):
        if getattr(args, name) is not None:
            options.append(f"--{name}={getattr(args, name)}")

    def this_host(where: Path) -> list[Child]:
        return [Child("agent", ["-m", "fastcol", "agent", f"--server={where}", *options])]

    return server.serve(args, this_host)
