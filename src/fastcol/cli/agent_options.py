"""Options that the agent shares with detach, attach and doctor."""

import argparse
import math
from collections.abc import Callable


def seconds_between(low: float, high: float) -> Callable[[str], float]:
    def seconds(text: str) -> float:
        try:
            value = float(text.removesuffix("s"))
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"'{text}' is not from {low:g} to {high:g} seconds")
        return value

    return seconds


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state",
        metavar="DIR",
        help="the agent's folder for its spool and locks (default: /var/lib/fastcol/agent if "
        "that can be written, else one under ~/.local/state/fastcol)",
    )


def add_nvml(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--nvml",
        metavar="FILE",
        default="libnvidia-ml.so.1",
        help="the driver's library, by name or path (default: %(default)s)",
    )


def add_wait(parser: argparse.ArgumentParser, default_s: int, purpose: str) -> None:
    parser.add_argument(
        "--wait",
        metavar="SECONDS",
        type=seconds_between(0.1, 3600),
        default=default_s,
        help=f"how long to wait {purpose} (default: %(default)s)",
    )
