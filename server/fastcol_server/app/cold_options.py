"""The server's options for the cold tier."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from fastcol.cli.values import duration
from fastcol.errors import BadInput
from fastcol_server.store.cold.settings import settle
from fastcol_server.store.embedded import EmbeddedStore
from fastcol_server.store.interface import Retention, Store
from fastcol_server.store.inventory import COLD
from fastcol_server.times import format_duration, parse_duration

log = logging.getLogger(__name__)

KEPT_S = 365 * 86_400


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("cold tier").add_argument
    text = "a slower folder, on any file system, to which 1 s data moves after --keep-1s"
    add("--cold", type=Path, metavar="DIR", help=text)
    text = f"the age at which 1 s data leaves that too (default: {format_duration(KEPT_S)})"
    add("--keep-cold", metavar="DURATION", type=duration, help=text)


def apply(
    args: argparse.Namespace, folder: Path, store: Store, retention: Retention
) -> tuple[Retention, dict[str, int]]:
    """The retention that then holds, and the cold tier's entry for a list of how long each is
    kept. Readers go from coarse to fine, so rollups stay for as long as the cold days."""
    if not isinstance(store, EmbeddedStore):
        if args.cold:
            raise BadInput("--cold is for the embedded store; ClickHouse has storage policies")
        return retention, {}
    kept_s = parse_duration(args.keep_cold) if args.keep_cold else None
    if args.cold:
        kept_s = min(KEPT_S, retention.hours_s) if kept_s is None else kept_s
    if kept_s is not None and not retention.samples_s < kept_s <= retention.hours_s:
        raise BadInput(
            f"--keep-cold {format_duration(kept_s)} counts from the data's time, so it must be "
            f"longer than --keep-1s {args.keep_1s}, and at most --keep-1h {args.keep_1h}"
        )
    place = args.cold and args.cold.expanduser().absolute()
    ledger = settle(folder, place, kept_s, KEPT_S)
    if ledger is None:
        if args.keep_cold and not place:
            raise BadInput("--keep-cold needs --cold DIR")
        return retention, {}
    store.cold.takes_days = bool(place)
    if place:
        retention = replace(retention, windows_s=max(retention.windows_s, ledger.kept_s))
    elif ledger.days:
        log.warning(
            "without --cold, old 1 s data expires; the %d days in %s are read until they do",
            *(len(ledger.days), folder / ledger.place),
        )
    return retention, {COLD: ledger.kept_s}
