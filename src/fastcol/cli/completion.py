"""`fastcol completion`"""

import argparse
from contextlib import suppress

import shtab

from fastcol.cli.main import COMMANDS, load, top_parser
from fastcol.cli.options import add_config_option
from fastcol.errors import FastcolError

_PATHS = {"FILE": shtab.FILE, "PATH": shtab.FILE, "DIR": shtab.DIRECTORY}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"), help="the shell that is to read it")


def run(args: argparse.Namespace) -> None:
    whole, parsers = top_parser()
    for name in COMMANDS:
        with suppress(FastcolError):  # the agent's bundle has no server
            load(name).configure(parsers[name])
            add_config_option(parsers[name])
        for action in parsers[name]._actions:
            if action.metavar in _PATHS:
                vars(action)["complete"] = _PATHS[str(action.metavar)]
    print(shtab.complete(whole, args.shell))
