"""`fastcol up`."""

import argparse
from pathlib import Path

from fastcol_server.app import server
from fastcol_server.app.children import Child


def configure(parser: argparse.ArgumentParser) -> None:
    server.configure(parser)
    parser.add_argument("--host", metavar="NAME", help="this host's name (default: the system's)")
    parser.add_argument("--state", metavar="DIR", help="the agent's folder, as for `fastcol agent`")
    parser.add_argument("--resolution", choices=("1s", "30s"), help="what the agent sends")
    parser.add_argument(
        "--label", metavar="K=V", action="append", default=[], help="a label for this host"
    )


def run(args: argparse.Namespace) -> int:
    """The agent reads its other options from the environment and the config file itself."""
    options = [f"--label={label}" for label in args.label]
    for name in ("host", "state", "resolution", "config"):
        if getattr(args, name) is not None:
            options.append(f"--{name}={getattr(args, name)}")

    def this_host(where: Path) -> list[Child]:
        return [Child("agent", ["-m", "fastcol", "agent", f"--server={where}", *options])]

    return server.serve(args, this_host)
