"""`fastcol doctor --site`."""

import argparse
from typing import Any

from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import print_json, print_table, printable
from fastcol_server.core.cli.target import open_source
from fastcol_server.features.alerts.site import LEVELS


def run(args: argparse.Namespace) -> int:
    """As for a host, the status is 0 only if GPUs are being sampled."""
    with open_source(args) as ask:
        answer = ask("site", [])
    if args.quiet:
        pass
    elif args.format == "json":
        print_json(answer)
    else:
        print(f"This installation is at L{answer['level']}, {answer['name']}.\n")
        print_table(("for", "check", "met", "found"), map(_row, answer["checks"]))
        print("\nNext step:", printable(answer["next_step"] or "none; that is the highest level."))
        notes = options.Notes()
        notes.add_if(answer["simulated"], options.SIMULATED)
        notes.print()
    return 0 if answer["level"] else 1


def _row(check: dict[str, Any]) -> list[str]:
    level = f"L{check['level']} {LEVELS[check['level']]}"
    return [level, check["check"], "yes" if check["met"] else "NO", check["found"]]
