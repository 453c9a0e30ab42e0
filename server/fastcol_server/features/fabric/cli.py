"""`fastcol map`."""

import argparse
from datetime import tzinfo
from typing import Any

from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import Cell, print_csv, print_json, print_table, printable
from fastcol_server.core.cli.target import open_source
from fastcol_server.core.util.times import format_time, parse_zone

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
    options.add_options(parser, "such as job=4711, host=node01, switch=leaf1 or port=leaf1/swp3")
    for action in parser._actions:
        if action.dest in ("start", "end"):
            action.help = "ISO 8601, epoch seconds or -90d (default: now, or a job's whole time)"
    text = "list the cables between switches instead"
    parser.add_argument("--trunks", action="store_true", help=text)


def run(args: argparse.Namespace) -> int:
    zone, notes = parse_zone(args.tz), options.Notes()
    with open_source(args) as ask:
        answer = ask("map", options.parameters(args, zone))
    if args.format == "json":
        print_json(answer)
        return 0
    rows = answer["trunks" if args.trunks else "paths"]
    header = [*(("port", "peer", "via") if args.trunks else _COLUMNS), "from", "to"]
    if args.format == "csv":
        print_csv(header, ([_cell(row, name, zone) for name in header] for row in rows))
    elif rows:
        header = [name for name in header if _tells(name, rows, answer)]
        print_table(header, ([_cell(row, name, zone) for name in header] for row in rows))
    notes.add_if(answer["simulated"], options.SIMULATED)
    notes.add_if(not rows, "Nothing on the map matches.")
    notes.add_if(answer["truncated"], "There is more: narrow it with --where.")
    if answer["trunks"] and not args.trunks:
        notes.append(f"Cables between switches: {len(answer['trunks']):,}; --trunks lists them.")
    for key, (title, remedy) in _GAPS.items():
        if (gap := answer["unmapped"].get(key)) and gap["count"]:
            names = ", ".join(gap["names"][:NAMES_SHOWN]) + ", ..." * (gap["count"] > NAMES_SHOWN)
            notes.append(printable(f"{title}: {gap['count']:,} ({names}); {remedy}."))
    for clock in answer["clocks"] or ():
        way = f"{abs(clock['ahead_s'])} s {'ahead of' if clock['ahead_s'] > 0 else 'behind'}"
        text = f"The clock of {clock['host']} is {way} the others': too far to compare seconds."
        notes.append(printable(text))
    notes.print()
    return 0


def _tells(name: str, rows: list[Any], answer: Any) -> bool:
    if name in ("from", "to"):
        return any((row["from"], row["to"]) != (answer["from"], answer["to"]) for row in rows)
    if name in ("job", "rank"):
        return any(row["job"] for row in rows)
    return name != "uuid"


def _cell(row: Any, name: str, zone: tzinfo) -> Cell:
    cell: Cell = format_time(row[name], zone) if name in ("from", "to") else row[name]
    return cell
