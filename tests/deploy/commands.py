import argparse
from pathlib import Path

from fastcol.cli.main import load
from fastcol.cli.options import parse_options

DEPLOY = Path(__file__).parents[2] / "deploy"


def parser_of(command):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    load(command).configure(parser)
    return parser


def parsed(command, *words, environ=()):
    return parse_options(parser_of(command), command, list(map(str, words)), dict(environ))
