"""`fastcol artefacts`."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import tzinfo

from fastcol import limits
from fastcol.cli.values import duration
from fastcol.client import artefacts as client
from fastcol.client.artefacts import Json
from fastcol.errors import BadInput
from fastcol.terminal import printable
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import print_csv, print_json, print_notes, print_table
from fastcol_server.core.cli.target import as_pairs, open_source, pages, remote_of, send
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.util.csv_text import Cell
from fastcol_server.core.util.times import format_time, parse_duration, parse_zone
from fastcol_server.features.runs.artefacts.chunk_store import ChunkStore
from fastcol_server.features.runs.artefacts.space import shown_size
from fastcol_server.features.runs.artefacts.tables import Artefact, Artefacts

_USAGE = """%(prog)s list [RUN [NAME]]
       %(prog)s put RUN PATH [--name NAME] [--step N]
       %(prog)s get RUN NAME [TARGET] [--step N]
       %(prog)s delete RUN NAME [--step N] [--all]"""
_WORDS = {"list": (0, 1, 2), "put": (2,), "get": (2, 3), "delete": (2,)}
_COLUMNS = ("id", "run", "name", "step", "bytes", "files", "saved", "last_read", "cold", "sha256")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = _USAGE
    # Or an option right after the action would end the words.
    parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]
    add = parser.add_argument
    add("action", choices=tuple(_WORDS), help="as in the usage above")
    text = "RUN is a run's id; an artefact's id may stand for NAME; PATH is a file or a folder"
    add("words", nargs="*", metavar="...", help=text)
    add("--name", help="for put (default: the file's or folder's own)")
    add("--step", type=int, metavar="N", help="the training step that it belongs to")
    add("--all", action="store_true", help="delete every artefact that matches, if several do")
    add("--search", metavar="TEXT", help="list only names that hold this")
    since = "list only those saved since, such as -7d"
    options.add_period_options(parser, since, "list only those saved before")
    text = "how long a transfer waits for a server that is away (default: %(default)s)"
    add("--timeout", metavar="DURATION", type=duration, default=f"{client.RETRY_S}s", help=text)
    options.add_common_options(parser)


def run(args: argparse.Namespace) -> None:
    if len(args.words) not in _WORDS[args.action]:
        [form] = (line for line in _USAGE.splitlines() if f"s {args.action} " in line)
        raise BadInput(f"write: {form.strip() % {'prog': 'fastcol artefacts'}}")
    {"list": _list, "put": _put, "get": _get, "delete": _delete}[args.action](args)


def _find(args: argparse.Namespace, **more: object) -> Json:
    """Every page, the newest first. NAME is tried as an id, and then as a name."""
    asked = {"run": args.words[:1], "step": args.step, "limit": limits.ARTEFACTS_LISTED, **more}
    with open_source(args) as ask:
        for key in ("id", "name") if args.words[1:] else ("name",):
            answers: list[Json] = [
                *pages(ask, "artefacts", as_pairs(asked | {key: args.words[1:2]}))
            ]
            if found := [artefact for answer in answers for artefact in answer["artefacts"]]:
                break
    return answers[-1] | {"artefacts": found}


def _matching(args: argparse.Namespace) -> list[Json]:
    found: list[Json] = _find(args)["artefacts"]
    if not found:
        at = "" if args.step is None else f" at step {args.step}"
        raise BadInput(f"run {args.words[0]} has no artefact '{args.words[1]}'{at}")
    return found


def _list(args: argparse.Namespace) -> None:
    zone = parse_zone(args.tz)
    answer = _find(args, search=args.search, **options.period(args, zone))
    rows = [_row(artefact, zone) for artefact in answer["artefacts"]]
    if args.format == "json":
        print_json(answer)
    elif args.format == "csv":
        print_csv(_COLUMNS, rows)
    else:
        print_table(_COLUMNS[:-1], (row[:-1] for row in rows))
        if usage := answer["usage"]:
            stored, quota = shown_size(usage["stored_bytes"]), shown_size(usage["quota_bytes"])
            cold = usage["cold_bytes"] and f", and {shown_size(usage['cold_bytes'])} are cold"
            print_notes(f"All artefacts take {stored} of {quota}{cold or ''}.")


def _row(artefact: Json, zone: tzinfo) -> list[Cell]:
    times = {key: artefact[key] and format_time(artefact[key], zone) for key in _COLUMNS[6:8]}
    shown = artefact | times | {"cold": "yes" if artefact["cold"] else "no"}
    return [shown[column] for column in _COLUMNS]


def _put(args: argparse.Namespace) -> None:
    if args.data:
        raise BadInput("artefacts are saved through a running server; give its --url")
    run, path = args.words
    retry_s = parse_duration(args.timeout)
    saved = client.upload(remote_of(args), run, path, args.name, args.step, retry_s)
    sizes = f"{shown_size(saved['bytes'])}, {shown_size(saved['sent_bytes'])} sent"
    _say(args, saved, f"Saved {saved['name']} as {saved['id']} ({sizes})")


@contextmanager
def _in_folder(args: argparse.Namespace, id: str) -> Iterator[tuple[ChunkStore, Artefact]]:
    with closing(Folder(args.data, args.features).open_catalog()) as catalog:
        yield ChunkStore(catalog[Artefacts]), catalog[Artefacts].get(id, lambda _: True, "saved")


def _get(args: argparse.Namespace) -> None:
    newest, target = _matching(args)[0], next(iter(args.words[2:]), None)
    if args.data:
        with _in_folder(args, newest["id"]) as (chunks, artefact):
            path = client.store_locally(newest, chunks.content(artefact), target)
    else:
        blocks = client.content(remote_of(args), newest, parse_duration(args.timeout))
        path = client.store_locally(newest, blocks, target)
    text = f"Wrote {newest['id']} to {path} ({shown_size(newest['bytes'])})"
    _say(args, newest | {"path": printable(str(path))}, text)


def _delete(args: argparse.Namespace) -> None:
    ids = [artefact["id"] for artefact in _matching(args)]
    if len(ids) > 1 and not args.all:
        raise BadInput(
            f"{len(ids)} artefacts are named '{args.words[1]}'; name one by its id or --step, or "
            "give --all"
        )
    for id in ids:
        if args.data:
            with _in_folder(args, id) as (chunks, artefact):
                chunks.artefacts.delete(artefact)
        else:
            send(remote_of(args), "DELETE", "artefacts", id)
    _say(args, {"deleted": ids}, f"Deleted {', '.join(ids)}")


def _say(args: argparse.Namespace, answer: Json, text: str) -> None:
    if args.format == "json":
        print_json(answer)
    else:
        print(printable(text))
