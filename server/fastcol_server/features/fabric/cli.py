"""`fastcol map`."""

import argparse
from collections.abc import Iterator
from typing import Any

from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import SIMULATED, print_json, print_notes, print_records
from fastcol_server.core.cli.target import ask_once
from fastcol_server.core.util.times import parse_zone

NAMES_SHOWN = 5
_COLUMNS = ("job", "rank", "host", "gpu", "uuid", "nic", "nic_via", "port", "port_via")
_GAPS = {
    "gpus_without_rank": ("GPUs with no rank", "follow or import the job's NCCL log"),
    "gpus_without_nic": ("GPUs with no NIC", "run the agent there, or name them in a cabling CSV"),
    "nics_without_port": ("NICs with no port", "run lldpd, or import ibnetdiscover or cabling"),
    "nics_without_counters": ("NICs with no counters", "run the agent there"),
    "ports_without_counters": ("Ports with no counters", "add --switches, or import perfquery"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    where = "such as job=4711, host=node01, switch=leaf1 or port=leaf1/swp3"
    period = "ISO 8601, epoch seconds or -90d (default: now, or a job's whole time)"
    options.add_options(parser, where, period, period)
    text = "list the cables between switches instead"
    parser.add_argument("--trunks", action="store_true", help=text)


def run(args: argparse.Namespace) -> None:
    zone = parse_zone(args.tz)
    answer = ask_once(args, "map", options.parameters(args, zone))
    if args.format == "json":
        print_json(answer)
        return
    rows, trunks = answer["trunks" if args.trunks else "paths"], len(answer["trunks"])
    header = [*(("port", "peer", "via") if args.trunks else _COLUMNS), "from", "to"]
    if args.format == "csv":
        print_records("csv", header, rows, zone)
    elif rows:
        print_records("table", [n for n in header if _is_informative(n, rows, answer)], rows, zone)
    print_notes(
        answer["simulated"] and SIMULATED,
        not rows and "Nothing on the map matches.",
        answer["truncated"] and "There is more: narrow it with --where.",
        trunks and not args.trunks and f"Cables between switches: {trunks:,}; --trunks lists them.",
        *_gaps(answer),
    )


def _gaps(answer: Any) -> Iterator[str]:
    for key, (title, remedy) in _GAPS.items():
        if (gap := answer["unmapped"].get(key)) and gap["count"]:
            names = ", ".join(gap["names"][:NAMES_SHOWN]) + ", ..." * (gap["count"] > NAMES_SHOWN)
            yield f"{title}: {gap['count']:,} ({names}); {remedy}."
    for clock in answer["clocks"] or ():
        way = f"{abs(clock['ahead_s'])} s {'ahead of' if clock['ahead_s'] > 0 else 'behind'}"
        yield f"The clock of {clock['host']} is {way} the others': too far to compare seconds."


def _is_informative(name: str, rows: list[Any], answer: Any) -> bool:
    if name in ("from", "to"):
        return any((row["from"], row["to"]) != (answer["from"], answer["to"]) for row in rows)
    if name in ("job", "rank"):
        return any(row["job"] for row in rows)
    return name != "uuid"
