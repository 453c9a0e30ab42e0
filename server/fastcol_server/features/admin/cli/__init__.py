"""The commands that work on a whole data folder."""

import sys


def print_problems(command: str, problems: list[str]) -> int:
    """Gives the exit status."""
    for problem in problems:
        print(f"fastcol {command}: {problem}", file=sys.stderr)
    return 1 if problems else 0
