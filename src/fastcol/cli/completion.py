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


def run(args: argparse.Namespace) -> int:
    whole, parsers = top_parser()
    for name in COMMANDS:
        with suppress(FastcolError):  # the agent's bundle has no server
            load(name).configure(parsers[name])
            add_config_option(parsers[name])
        _mark_paths(parsers[name])
    print(shtab.complete(whole, args.shell))
    return 0


def _mark_paths(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                _mark_paths(inner)
        elif action.metavar in _PATHS:
            vars(action)["complete"] = _PATHS[str(action.metavar)]
