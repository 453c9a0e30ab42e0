"""`fastcol import`: stores the logs and job records that people already have."""

import argparse
import dataclasses
import json
import re
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, cast

from fastcol import limits
from fastcol.cli.main import server_features
from fastcol.cli.options import add_format_option
from fastcol.cli.values import RESERVED_LABELS, label, seconds_between
from fastcol.errors import BadInput
from fastcol.wire.records import EARLIEST
from fastcol_server.core.cli.known_gpus import known_gpus
from fastcol_server.core.cli.target import add_target_options, open_sink
from fastcol_server.core.importer.files import units
from fastcol_server.core.importer.files.columns import meaning_of
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.formats import all_readers, read_input
from fastcol_server.core.importer.reader import Input, Reader
from fastcol_server.core.util.feature import Features
from fastcol_server.core.util.times import parse_time, parse_zone

MOST_GPUS = 1024


def configure(parser: argparse.ArgumentParser) -> None:
    add, readers = parser.add_argument, all_readers(cast(Features, server_features()))
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="a log, job records, an inventory or a URL; - is standard input",
    )
    add_target_options(parser)
    for reader in readers:
        if reader.configure:
            reader.configure(parser)
    add(
        "--host",
        type=_host,
        metavar="NAME",
        help="the host that wrote the log; {file} and {folder} stand for the names of the file and"
        " its folder (default: a host column, else a name made from the file's)",
    )
    add("--tz", metavar="ZONE", help="the zone of times that state none (default: this machine's)")
    add(
        "--label",
        type=label,
        action="append",
        metavar="NAME=VALUE",
        help="for every GPU; cluster for jobs and an inventory",
    )
    add("--gpu-jobs-only", action="store_true", help="leave out the jobs that have no GPU")
    add_format_option(parser, has_rows=False)
    add = parser.add_argument_group("for files that leave something unsaid").add_argument
    text = "the columns' names; _ skips one"
    add("--columns", type=partial(_columns, readers), metavar="A,B,...", help=text)
    text = "how many GPUs take turns in rows that name none; "
    text += "for NCCL, that the job saw all of a host's"
    add("--gpus", type=_count, metavar="N", help=text)
    add("--start", metavar="TIME", help="the first row's time or date; a job trace's time 0")
    text, interval = "between one GPU's rows", seconds_between("1ms", f"{limits.INTERVAL_S // 60}m")
    add("--interval", type=interval, metavar="DURATION", help=text)
    add("--date-order", choices=("dmy", "mdy"), help="of dates such as 01/02/2025")
    add("--decimal", choices=("point", "comma"), help="the decimal mark in numbers such as 1,234")
    add(
        "--unit",
        type=_unit,
        action="append",
        metavar="METRIC=UNIT",
        help="the unit of a metric's column, such as power=mW or sm_active=ratio",
    )


def _host(text: str) -> str:
    if not 0 < len(text) <= limits.NAME_CHARS // 2 or not text.isprintable():
        raise argparse.ArgumentTypeError(f"{text!r} is not a host's name")
    return text


def _columns(readers: list[Reader], text: str) -> list[str]:
    names = [name.strip() or "_" for name in re.sub("^--(query-gpu|format)=", "", text).split(",")]
    if not any(one.knows_columns and one.knows_columns(names) for one in readers):
        raise argparse.ArgumentTypeError(
            f"'{text}' has no known name, such as timestamp,index,utilization.gpu,power.draw"
            " or JobID,User,Start,End,AllocTRES"
        )
    return names


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MOST_GPUS:
        raise argparse.ArgumentTypeError(f"'{text}' is not a count from 1 to {MOST_GPUS}")
    return int(text)


def _unit(text: str) -> tuple[str, str]:
    name, _, unit = text.partition("=")
    meaning = meaning_of(name)
    if not meaning or not meaning.metric:
        raise argparse.ArgumentTypeError(f"'{name}' is not a metric; try power=mW")
    if not units.factor(meaning.metric, unit):
        raise argparse.ArgumentTypeError(f"'{unit}' is not a unit of {meaning.metric.name}")
    return name, unit


def _options(args: argparse.Namespace) -> Options:
    zone, now = parse_zone(args.tz), int(time.time())
    labels = dict(args.label or ())
    if taken := sorted(labels.keys() & (RESERVED_LABELS - {"model"})):
        raise BadInput(f"--label cannot set {taken[0]}, which fastcol sets itself")
    start = parse_time(args.start, zone, now) if args.start else None
    if start is not None and start < EARLIEST:
        raise BadInput(f"--start {args.start} is before 2000; write it like 2025-06-12T08:00:00")
    return Options(
        zone=zone,
        now=now,
        host=args.host,
        columns=args.columns,
        gpus=args.gpus,
        start=start,
        interval_s=args.interval,
        day_first=args.date_order == "dmy" if args.date_order else None,
        decimal={"point": ".", "comma": ","}.get(args.decimal),
        units=dict(args.unit or ()),
        labels=labels,
        gpu_jobs_only=args.gpu_jobs_only,
        known_gpus=partial(known_gpus, args),
    )


def run(args: argparse.Namespace) -> int:
    options, readers = _options(args), all_readers(args.features)
    reports: list[dict[str, Any]] = []
    with open_sink(args) as send:
        for path in args.files:
            no_password = re.sub(r"(?<=://)[^/]*@", "", path)
            shown = no_password.encode(errors="backslashreplace").decode()
            try:
                with Input(path, _for_file(options, path), send, args) as source:
                    read_input(source, readers)
            except BadInput as error:
                print(f"fastcol import: {shown}: {error}", file=sys.stderr)
                reports.append({"file": shown, "error": str(error)})
                continue
            reports.append({"file": shown, **source.summary.as_json()})
            if args.format == "table":
                print(source.summary.as_text(shown, options.zone), flush=True)
    if args.format == "json":
        print(json.dumps({"files": reports}, indent=2))
    return int(any("error" in report for report in reports))


def _for_file(options: Options, path: str) -> Options:
    place = Path(path).absolute()
    host = (options.host or "").replace("{file}", place.name.partition(".")[0])
    return dataclasses.replace(options, host=host.replace("{folder}", place.parent.name) or None)
