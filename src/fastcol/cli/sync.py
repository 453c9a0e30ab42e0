"""`fastcol sync`."""

import argparse
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from fastcol.client.http import TIMEOUT_S, Remote, retry_if_busy
from fastcol.errors import BadInput
from fastcol.runs import checkpoints, settings, spool
from fastcol.runs.messages import is_id


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="default: every run that waits")
    settings.add_options(parser)


def run(args: argparse.Namespace) -> int:
    given = settings.Settings.of(args)
    if args.run_dir and not given.folder.is_dir():
        raise BadInput(f"there is no folder {given.folder}")
    checkpoints.remove_leftovers(given.folder)
    waiting = {path.parent.name for path in given.folder.glob("*/*") if _waits(path)}
    if unknown := [id for id in args.ids if id not in waiting]:
        raise BadInput(f"nothing of run '{unknown[0]}' waits in {given.folder}")
    if not waiting:
        print(f"Nothing waits in {given.folder}")
    remote = given.remote(TIMEOUT_S)
    sound = [_sync(remote, given.folder / id) for id in args.ids or sorted(waiting)]
    return 0 if all(sound) else 1


def _waits(path: Path) -> bool:
    suffixes = spool.OPEN, spool.CLOSED, checkpoints.SUFFIX
    return path.suffix in suffixes and path.name[0].isdigit() and is_id(path.parent.name)


def _sync(remote: Remote, folder: Path) -> bool:
    """Whatever the server refuses stays where it is."""
    sent, sound = Counter[str](), True
    for path in sorted(filter(_waits, folder.iterdir())):  # oldest first
        try:
            if path.suffix == checkpoints.SUFFIX:
                checkpoints.send(remote, folder.name, path)
                sent["artefacts"] += 1
            else:
                _send_points(remote, path, sent)
        except (BadInput, OSError) as error:
            if path.exists() or not isinstance(error, FileNotFoundError):  # else its writer has it
                print(f"fastcol sync: {path}: {error}", file=sys.stderr)
                sound = False
    with suppress(OSError):
        if sound and not sent["open"]:
            folder.rmdir()
    print(f"Run {folder.name}: sent {sent['batches']} batches and {sent['artefacts']} artefacts")
    if sent["open"]:
        print(f"  Files that a worker may still write to stay for the next sync: {sent['open']}")
    return sound


def _send_points(remote: Remote, path: Path, sent: Counter[str]) -> None:
    def send(encoded: list[bytes]) -> None:
        if not retry_if_busy(lambda: settings.post(remote, encoded)):
            raise BadInput("its run has been deleted; remove it if you need it no more")
        sent["batches"] += len(encoded)

    is_done_with = spool.is_done_with(path)
    damaged = spool.send_file(path, send)
    if not is_done_with:
        sent["open"] += 1
    elif damaged:
        kept = path.rename(path.with_suffix(".damaged"))
        raise BadInput(f"{damaged} stretches are damaged; the rest is sent, and {kept.name} kept")
    else:
        path.unlink()
