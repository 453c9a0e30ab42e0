"""The `fastcol` entry point."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from fastcol import __version__
from fastcol.cli.options import parse_options
from fastcol.errors import FastcolError
from fastcol.logs import start_logging
from fastcol.terminal import without_controls

_FEATURES = "fastcol_server.features"
# Only the chosen module is imported: the agent must not pay for the server's libraries.
COMMANDS = {
    "up": ("fastcol_server.app.up", "run the server and this host's agent"),
    "demo": ("fastcol_server.app.demo", "run the server with a simulated fleet"),
    "server": ("fastcol_server.app.server", "take batches and serve the dashboard"),
    "agent": ("fastcol.cli.agent", "sample this host's GPUs and send to a server"),
    "detach": ("fastcol.cli.detach", "make the agent let go of the GPUs, until attach"),
    "attach": ("fastcol.cli.attach", "make the agent load the driver's library anew"),
    "doctor": ("fastcol.cli.doctor", "say what this host supports and how to mend what it lacks"),
    "import": (
        "fastcol_server.core.cli.importing",
        "read GPU logs, sacct's output and CSVs of jobs",
    ),
    "query": ("fastcol_server.core.cli.query", "print stored metrics"),
    "export": ("fastcol_server.core.cli.export", "write stored metrics as CSV or Parquet"),
    "jobs": (f"{_FEATURES}.jobs.cli.jobs", "list, filter and sort jobs"),
    "job": (f"{_FEATURES}.jobs.cli.job", "report how one job used its GPUs"),
    "map": (f"{_FEATURES}.fabric.cli", "list each GPU's NICs and switch ports, and the gaps"),
    "why": (f"{_FEATURES}.diagnosis.cli.why", "say why a job is slow, and which part to suspect"),
    "report": (f"{_FEATURES}.jobs.cli.report", "report usage and waste by team, user or model"),
    "plan": (f"{_FEATURES}.jobs.cli.plan", "say how many GPUs of what kind each team needs"),
    "runs": (f"{_FEATURES}.runs.cli", "list, show, compare and delete training runs"),
    "sync": ("fastcol.cli.sync", "send the runs that were logged without a server"),
    "probes": (
        f"{_FEATURES}.diagnosis.cli.probes",
        "compare nccl-tests results with their baselines",
    ),
    "top": (f"{_FEATURES}.jobs.cli.top", "watch the fleet or a job in a terminal"),
    "artefacts": (f"{_FEATURES}.runs.artefacts.cli", "list, put, get and delete runs' files"),
    "alerts": (
        f"{_FEATURES}.alerts.cli.alerts",
        "list incidents, set maintenance, approve actions",
    ),
    "backup": (f"{_FEATURES}.admin.cli.backup", "copy a data folder, also while its server runs"),
    "restore": (f"{_FEATURES}.admin.cli.restore", "make a data folder of a backup"),
    "migrate": (
        f"{_FEATURES}.admin.cli.migrate",
        "move a data folder to ClickHouse and PostgreSQL",
    ),
    "token": ("fastcol_server.core.cli.token", "create, list and revoke tokens"),
    "verify": (f"{_FEATURES}.admin.cli.verify", "check every stored chunk and list the tiers"),
    "completion": ("fastcol.cli.completion", "print a script that completes these commands"),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """In the form of every other error, and without a usage that would fill the screen."""
        self.exit(2, f"{self.prog}: {message.removeprefix('argument ')} (see --help)\n")


def top_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """With each command's parser, which has no options yet."""
    parser = Parser(prog="fastcol", description="GPU-cluster telemetry.")
    parser.add_argument("--version", action="version", version=f"fastcol {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser, dict(commands.choices)


def load(name: str) -> ModuleType:
    return import_part(COMMANDS[name][0])


def server_features() -> object:
    """A feature's command gets the list from here, since it cannot import what lies above it."""
    return import_part("fastcol_server.app.features").FEATURES


def import_part(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != "fastcol_server":
            raise
        raise FastcolError("this is the agent's bundle; the command needs a full install") from None


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0] not in COMMANDS and not words[0].startswith("-"):
        Parser("fastcol").error(f"there is no command '{words[0]}'")
    name = top_parser()[0].parse_args(words[:1] or ["--help"]).command
    summary = COMMANDS[name][1]
    start_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name must not stop output in an ASCII locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command = load(name)
        parser = Parser(f"fastcol {name}", description=summary, allow_abbrev=False)
        if command.__name__.startswith("fastcol_server"):
            parser.set_defaults(features=server_features())
        command.configure(parser)
        status: int | None = command.run(parse_options(parser, name, words[1:], os.environ))
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader (`head`, say) has had enough; keep the flush at exit quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (FastcolError, OSError) as error:
        print(f"fastcol {name}: {without_controls(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status or 0
