"""`fastcol server --sacct --sinfo`: a process for each, so that a slow Slurm holds up nothing."""

import argparse
import json
import logging
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from fastcol.cli.values import duration
from fastcol.errors import BadInput, FastcolError
from fastcol.wire.records import EARLIEST, Batch
from fastcol_server.app import members
from fastcol_server.app.children import Child, as_child
from fastcol_server.app.folder import INGEST_SOCKET, Folder
from fastcol_server.catalog.notes import Notes
from fastcol_server.ingest.relay import relay
from fastcol_server.inputs.files.options import Options
from fastcol_server.inputs.jobs.command import Command
from fastcol_server.inputs.jobs.sacct import SacctPoller
from fastcol_server.inputs.jobs.sinfo import SinfoPoller
from fastcol_server.times import parse_duration, parse_zone

log = logging.getLogger(__name__)

SINFO_TIMEOUT_S = 60
SINFO_BYTES = 64 << 20
REPEAT_ERROR_AFTER_S = 3600
_SUBJECTS = {"sacct": "jobs", "sinfo": "drained and down nodes", "sacctmgr": "accounts' members"}

Poller = SacctPoller | SinfoPoller


class Settings(NamedTuple):
    name: str
    words: list[str]
    every_s: int
    history_s: int
    gpu_jobs_only: bool


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("polling Slurm").add_argument
    for name, subject in _SUBJECTS.items():
        text = f"poll {name} for {subject}; COMMAND replaces `{name}`, and runs with no shell"
        add(f"--{name}", nargs="?", const=name, metavar="COMMAND", help=text)
    add(
        "--poll-every",
        metavar="DURATION",
        type=duration,
        default="1m",
        help="between polls (default: 1m)",
    )
    add(
        "--sacct-history",
        metavar="DURATION",
        type=duration,
        default="30d",
        help="how far back the first poll reaches (default: 30d)",
    )
    add("--gpu-jobs-only", action="store_true", help="leave out sacct's jobs that have no GPU")


def children(args: argparse.Namespace, folder: Folder) -> list[Child]:
    every_s, history_s = parse_duration(args.poll_every), parse_duration(args.sacct_history)
    if not 1 <= every_s <= 3600:
        raise BadInput(f"--poll-every must be from 1s to 1h, not {args.poll_every}")
    if time.time() - history_s < EARLIEST:
        raise BadInput(f"--sacct-history {args.sacct_history} reaches back before the year 2000")
    pollers = []
    for name in _SUBJECTS:
        if words := _words(name, getattr(args, name)):
            settings = Settings(name, words, every_s, history_s, args.gpu_jobs_only)
            arguments = ["-m", __name__, str(folder.path), json.dumps(settings)]
            if name == "sacctmgr":
                arguments = ["-m", members.__name__, str(folder.path), str(every_s), *words]
            pollers.append(Child(f"{name} poller", arguments))
    return pollers


def polls_members(args: argparse.Namespace) -> bool:
    return bool(_words("sacctmgr", args.sacctmgr))


def _words(name: str, command: str | None) -> list[str]:
    """A config file or a variable may say true or false."""
    if command is None or command.lower() in ("false", "no", "0"):
        return []
    try:
        words = [name] if command.lower() in ("true", "yes", "1") else shlex.split(command)
    except ValueError as error:
        raise BadInput(f"--{name} {command}: {error}") from None
    if not words or not shutil.which(words[0]):
        raise BadInput(
            f"--{name}: there is no program '{''.join(words[:1])}'; install Slurm's client, or"
            f" give the path, as in --{name} /opt/slurm/bin/{name}"
        )
    return words


def _poller(settings: Settings, state: dict[str, Any]) -> Poller:
    zone = parse_zone(None)  # for a command that is run elsewhere, and so prints local times
    if settings.name == "sinfo":
        command = Command(settings.words, SINFO_TIMEOUT_S, SINFO_BYTES)
        return SinfoPoller(command, zone, settings.every_s, state, time.time)
    options = Options(zone, time.time(), gpu_jobs_only=settings.gpu_jobs_only)
    return SacctPoller(Command(settings.words), options, settings.history_s, state, time.time)


def _resumed(settings: Settings, state: str | None) -> Poller:
    try:
        return _poller(settings, dict(json.loads(state or "{}")))
    except (ValueError, TypeError, KeyError) as error:
        log.warning("%s's place cannot be read (%r), so it starts afresh", settings.name, error)
        return _poller(settings, {})


def poll(settings: Settings, notes: Notes, send: Callable[[Batch], None]) -> None:
    poller = _resumed(settings, notes.get(settings.name))
    failure, logged_at = "", 0.0
    while True:
        try:
            behind = poller.step(send)
            notes.set(settings.name, json.dumps(poller.state))
        except (FastcolError, OSError) as error:
            behind = False
            if str(error) != failure or time.monotonic() - logged_at > REPEAT_ERROR_AFTER_S:
                log.error("polling %s has failed, and will go on: %s", settings.name, error)
                failure, logged_at = str(error), time.monotonic()
        else:
            if failure:
                log.info("polling %s works again", settings.name)
            failure = ""
        if not behind:
            time.sleep(settings.every_s)


def _main(folder: Folder, settings: Settings) -> None:
    def send(batch: Batch) -> None:
        relay(partial(folder.connect, INGEST_SOCKET), batch.encode()).raise_unless_stored()

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # unwinding stops the command
    with closing(folder.open_catalog()) as catalog:
        poll(settings, catalog.notes, send)


if __name__ == "__main__":
    with as_child():
        _main(Folder(sys.argv[1]), Settings(*json.loads(sys.argv[2])))
