"""The server's options for what GPUs cost, and which it might buy."""

import argparse
from pathlib import Path

from fastcol_server.core.folder.service import Service
from fastcol_server.features.jobs.cli.report import add_rate_option
from fastcol_server.features.jobs.plan.candidates_file import candidate_parameters
from fastcol_server.features.jobs.usage.endpoint import parse_rates


class Prices(Service):
    @staticmethod
    def configure(parser: argparse.ArgumentParser) -> None:
        add_rate_option(parser)
        text = "a CSV of the GPUs that the site might buy, for the capacity plan"
        parser.add_argument("--candidates", type=Path, metavar="FILE", help=text)

    def __init__(self, args: argparse.Namespace, knows_callers: bool) -> None:
        parse_rates(args.rate)  # so that a wrong one stops the start, and not each report
        candidates = candidate_parameters(args.candidates) if args.candidates else []
        self._defaults = {"rate": args.rate, "candidate": [value for _, value in candidates]}

    def defaults(self) -> dict[str, list[str]]:
        return self._defaults
