"""`fastcol doctor --site`."""

import argparse
from typing import Any

from fastcol.terminal import printable
from fastcol_server.core.cli.output import SIMULATED, print_json, print_notes, print_table
from fastcol_server.core.cli.target import ask_once
from fastcol_server.features.alerts.specs import LEVELS


def run(args: argparse.Namespace) -> int:
    """As for a host, the status is 0 only if GPUs are being sampled."""
    answer = ask_once(args, "site")
    if args.quiet:
        pass
    elif args.format == "json":
        print_json(answer)
    else:
        print(f"This installation is at L{answer['level']}, {answer['name']}.\n")
        print_table(("for", "check", "met", "found"), map(_row, answer["checks"]))
        print("\nNext step:", printable(answer["next_step"] or "none; that is the highest level."))
        print_notes(answer["simulated"] and SIMULATED)
    return 0 if answer["level"] else 1


def _row(check: dict[str, Any]) -> list[str]:
    level = f"L{check['level']} {LEVELS[check['level']]}"
    return [level, check["check"], "yes" if check["met"] else "NO", check["found"]]
