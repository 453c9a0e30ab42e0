"""`fastcol runs`."""

import argparse
import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import tzinfo
from itertools import islice, product
from typing import Any

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.runs.messages import STEP_TIME
from fastcol.terminal import printable
from fastcol_server.core.cli import options, output
from fastcol_server.core.cli.output import print_csv, print_json, print_table
from fastcol_server.core.cli.target import Ask, as_pairs, open_source, pages, remote_of, send
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.util.csv_text import Cell
from fastcol_server.core.util.times import format_time, parse_zone
from fastcol_server.features.jobs.cli.job import why_command
from fastcol_server.features.runs.api import delete_run
from fastcol_server.features.runs.filters import FIELDS
from fastcol_server.features.runs.tables.runs import ADMIN

TABLE_ROWS = 50
TABLE_METRICS = 3
TABLE_SETTINGS = 4
BEHIND = "Some figures are still to be worked out."
DAMAGED = "Some steps are missing: stored data was damaged."
WITHHELD = "A run's command line and diff are shown only to its user and to admins."
_COSTS = {"gpu_hours": "GPU-h", "energy_kwh": "kWh", "sm_active": "SM %", "mfu": "MFU %"}
_CSV = (
    *("id", "name", "user", "account", "state", "start", "seen", "duration_s", "job", "cluster"),
    *("workers", "step", "dropped", "commit", "branch", "dirty", "gpus", "model", "gpu_hours"),
    *("energy_kwh", "sm_active", "gpu_util", "coverage", "mean_step_s", "mfu"),
)
_STEP_COLUMNS = ("step", "time", "mean", "min", "max", "count", "outlier")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="one to show, or several to compare (default: list)")
    fields = ", ".join(FIELDS)
    options.add_options(parser, f"also != < <= > >=, on {fields}, commit, config.NAME, metric.NAME")
    add("--metric", action="append", default=[], metavar="NAME", help="the metrics to show")
    add("--sort", default="start", metavar="FIELD", help="greatest first (default: start)")
    add("--reverse", action="store_true", help="least first")
    add("--limit", type=int, metavar="N", help=f"default: {TABLE_ROWS} in a table, else all")
    add("--steps", action="store_true", help="print each step of these runs' --metric")
    add("--rank", type=int, metavar="N", help="with --steps: one worker's own values")
    add("--delete", action="store_true", help="delete these runs and their artefacts, for good")


def run(args: argparse.Namespace) -> None:
    if (args.delete or args.steps) and not args.ids:
        raise BadInput(f"name the runs for {'--delete' if args.delete else '--steps'} by their ids")
    if args.ids and (args.where or args.start or args.end):
        raise BadInput("give either ids, or --where, --from and --to")
    if (args.steps and not args.metric) or (args.rank is not None and not args.steps):
        raise BadInput("--steps needs --metric, and --rank needs --steps")
    if args.limit is not None and args.limit < 1:
        raise BadInput(f"--limit must be at least 1, not {args.limit}")
    if args.delete:
        _delete(args)
        return
    zone, notes = parse_zone(args.tz), list[object]()
    with open_source(args) as source:

        def ask(name: str, pairs: Sequence[tuple[str, str]]) -> Any:
            answer = source(name, pairs)
            notes.append(answer["simulated"] and output.SIMULATED)
            notes.append(answer.get("current") is False and BEHIND)
            notes.append(answer.get("damaged") and DAMAGED)
            notes.append(answer.get("withheld") and WITHHELD)
            return answer

        if args.steps:
            _print_steps(ask, args)
        elif len(args.ids) == 1 and args.format != "csv":
            _show(ask, args, zone, notes)
        else:
            _list(ask, args, zone, notes)
    output.print_notes(*notes)


def _delete(args: argparse.Namespace) -> None:
    for id in args.ids:
        if args.data:
            with closing(Folder(args.data, args.features).open_catalog()) as catalog:
                delete_run(catalog, ADMIN, id)
        else:
            send(remote_of(args), "DELETE", "runs", id)
        print(f"Deleted run {id}")


def _list(ask: Ask, args: argparse.Namespace, zone: tzinfo, notes: list[object]) -> None:
    most = args.limit or (TABLE_ROWS if args.format == "table" and not args.ids else None)
    ids = [("id", id) for id in args.ids]
    pairs = [
        *options.parameters(args, zone, "metric"),
        *(ids or [("sort", "-" * (not args.reverse) + args.sort)]),
        ("limit", str(min(most or limits.RUNS_LISTED, limits.RUNS_LISTED))),
    ]
    runs: list[Any] = []
    for answer in pages(ask, "runs", pairs):
        runs += answer["runs"]
        if most and len(runs) >= most:
            break
    runs = runs[:most]
    notes.append(not runs and "No run matches.")
    notes.append(answer["more"] and f"These are the first {most}; --limit shows more.")
    _note_caveats(runs, notes)
    metrics = args.metric or list(dict.fromkeys(name for run in runs for name in run["metrics"]))
    settings = list(dict.fromkeys(name for run in runs for name in run["config"]))
    if args.format == "csv":
        header = [*_CSV, *(f"metric.{n}" for n in metrics), *(f"config.{n}" for n in settings)]
        print_csv(header, ([_cell(run, name, zone) for name in header] for run in runs))
    elif args.format == "json":
        differences = {"differences": ask("run_diff", ids)} if ids else {}
        print_json({"runs": runs, **differences, "simulated": answer["simulated"]})
    elif ids:
        _compare(runs, metrics, ask("run_diff", ids), zone)
    else:
        asked = [field[7:] for field in [args.sort] if field.startswith("metric.")]
        metrics = sorted(
            {*metrics, *asked} - {STEP_TIME}, key=lambda n: (n not in asked, "loss" not in n, n)
        )
        varied = [n for n in settings if len({_text(run["config"].get(n)) for run in runs}) > 1]
        columns = {name: name for name in ("id", "name", "user", "state", "start", "step")}
        columns |= {f"metric.{name}": name for name in args.metric or metrics[:TABLE_METRICS]}
        columns["mean_step_s"] = "s/step"
        columns |= _COSTS | {f"config.{name}": name for name in varied[:TABLE_SETTINGS]}
        rows = ([_shown(run, name, zone) for name in columns] for run in runs)
        print_table([*map(printable, columns.values())], rows)


def _note_caveats(runs: Sequence[Any], notes: list[object]) -> None:
    for run in runs:
        name, covered = f"Run {run['id']}", run["coverage"]
        notes.append(run["dropped"] and f"{name} has dropped {run['dropped']:,} values.")
        notes.append(run["partial"] and f"{name} may have had more GPUs than its figures count.")
        if covered and covered < 0.9:
            notes.append(f"{name} has telemetry for {covered:.0%} of its GPU time.")
    if rough := [run["id"] for run in runs if run["approximate"]]:
        which = f"run {rough[0]}" if len(rough) == 1 else f"{len(rough)} runs"
        notes.append(f"The figures of {which} are prorated from rollups.")


def _compare(runs: Sequence[Any], metrics: Sequence[str], differences: Any, zone: tzinfo) -> None:
    fields = ["name", "state", "start", "step", *(f"metric.{name}" for name in metrics)]
    fields += ["duration_s", "mean_step_s", "gpus", *_COSTS]
    rows = [[name, *(_shown(run, name, zone, True) for run in runs)] for name in fields]
    for prefix, part in (("config.", "config"), ("", "code"), ("package.", "packages")):
        for name, values in differences[part].items():
            rows.append([prefix + name, *(_setting(name, value) for value in values)])
    print_table(["", *(run["id"] for run in runs)], rows)
    for id, patch in zip(differences["ids"], differences["diffs"], strict=False):
        _print_patch(id, patch)


def _show(ask: Ask, args: argparse.Namespace, zone: tzinfo, notes: list[object]) -> None:
    run = ask("run", [("id", args.ids[0])])
    if args.format == "json":
        print_json(run)
        return
    if run["job"]:
        notes.append(f"`{why_command({'job': run['job']})}` looks for a slowdown and its cause.")
    _note_caveats([run], notes)
    fields = [name for name in _CSV if run[name] is not None]
    fields += (f"metric.{name}" for name in args.metric or run["metrics"])
    fields += (f"config.{name}" for name in run["config"])
    rows = [[name, _shown(run, name, zone, True)] for name in fields]
    rows += ([name, _setting(name, run[name])] for name in ("python", "command") if run[name])
    print_table(["field", "value"], rows)
    artefacts = ask("artefacts", [("run", run["id"])])["artefacts"]
    for title, items, names in (
        ("Attempts", run["attempts"], ("start", "seen", "state", "job", "workers", "reporting")),
        ("XIDs", run["xids"], ("time", "host", "uuid", "xid")),
        ("Artefacts", artefacts, ("name", "step", "bytes", "saved")),
    ):
        if items:
            print(f"\n{title}")
            print_table(names, ([_cell(item, name, zone) for name in names] for item in items))
    _print_patch(run["id"], run["diff"])


def _print_patch(id: str, patch: str | None) -> None:
    if patch:
        print(f"\nUncommitted changes of run {id}")
        print("\n".join(printable(line.expandtabs()) for line in patch.splitlines()))


def _print_steps(ask: Ask, args: argparse.Namespace) -> None:
    def rows() -> Iterator[list[Cell]]:
        for id, metric in product(args.ids, args.metric):
            asked = {"id": id, "metric": metric, "rank": args.rank, "limit": limits.STEPS_LISTED}
            start = 0
            while start is not None:
                answer = ask("run_steps", as_pairs(asked | {"from": start}))
                columns = (answer[name] for name in _STEP_COLUMNS)
                yield from ([id, metric, *row] for row in zip(*columns, strict=True))
                start = answer["next"]

    header, some = ["run", "metric", *_STEP_COLUMNS], islice(rows(), args.limit)
    if args.format == "json":
        print_json({"steps": [dict(zip(header, row, strict=True)) for row in some]})
    elif args.format == "csv":
        print_csv(header, ([*row[:2], *map(_as_number, row[2:])] for row in some))
    else:
        print_table(header, ([*row[:4], *map(_brief, row[4:7]), *row[7:]] for row in some))


def _as_number(value: Cell) -> Cell:
    return float(value) if isinstance(value, str) else value


def _brief(value: Cell) -> Cell:
    return f"{value:.5g}" if isinstance(value, float) else value


def _text(value: Any) -> str | None:
    return value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False)


def _setting(name: str, value: Any) -> str | None:
    is_words = name == "command" and type(value) is list and all(type(w) is str for w in value)
    return shlex.join(value) if is_words else _text(value)


def _cell(item: Any, name: str, zone: tzinfo) -> Cell:
    kind, dot, key = name.partition(".")
    if dot and kind == "metric":
        return _as_number(item["metrics"].get(key))
    value = item["config"].get(key) if dot else item[name]
    if name in ("start", "seen", "time", "saved"):
        return format_time(value, zone)
    return value if type(value) in (int, float) else _text(value)


def _shown(run: Any, name: str, zone: tzinfo, as_text: bool = False) -> Cell:
    """Two runs may differ in a digit that a table would otherwise round away."""
    if name.startswith("config."):
        return _text(run["config"].get(name[7:]))
    if name.startswith("metric."):
        return _brief(run["metrics"].get(name[7:]))
    cell = _cell(run, name, zone)
    return _text(_brief(cell)) if as_text else cell
