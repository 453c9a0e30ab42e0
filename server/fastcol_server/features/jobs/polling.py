"""`fastcol server --sacct --sinfo --sacctmgr`: a process each, so a slow Slurm holds up nothing."""

import argparse
import json
import logging
import shlex
import shutil
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

from fastcol.cli.values import duration
from fastcol.errors import BadInput, FastcolError
from fastcol.wire.records import EARLIEST
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.folder.service import Server, Service
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.util.children import Child, unwind_on_sigterm, worker
from fastcol_server.core.util.command import Command
from fastcol_server.core.util.times import parse_duration, parse_zone
from fastcol_server.features.jobs.readers.sacct import SacctPoller
from fastcol_server.features.jobs.readers.sacctmgr import read_members
from fastcol_server.features.jobs.readers.sinfo import SinfoPoller

log = logging.getLogger(__name__)

SINFO_TIMEOUT_S = 60
SACCTMGR_TIMEOUT_S = 120
LIST_BYTES = 64 << 20  # of sinfo's or sacctmgr's output
REPEAT_ERROR_AFTER_S = 3600
_SUBJECTS = {"sacct": "jobs", "sinfo": "drained and down nodes", "sacctmgr": "accounts' members"}

Poller = SacctPoller | SinfoPoller


class Settings(NamedTuple):
    name: str
    words: list[str]
    every_s: int
    history_s: int
    gpu_jobs_only: bool


class SlurmPolling(Service):
    @staticmethod
    def configure(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("polling Slurm").add_argument
        for name, subject in _SUBJECTS.items():
            text = f"poll {name} for {subject}; COMMAND replaces `{name}`, and runs with no shell"
            add(f"--{name}", nargs="?", const=name, metavar="COMMAND", help=text)
        text = "between polls (default: 1m)"
        add("--poll-every", metavar="DURATION", type=duration, default="1m", help=text)
        text = "how far back the first poll reaches (default: 30d)"
        add("--sacct-history", metavar="DURATION", type=duration, default="30d", help=text)
        add("--gpu-jobs-only", action="store_true", help="leave out sacct's jobs that have no GPU")

    def __init__(self, args: argparse.Namespace, knows_callers: bool) -> None:
        self._pollers = _pollers(args)

    def start(self, server: Server) -> list[Child]:
        if all(one.name != "sacctmgr" for one in self._pollers):
            # What nothing keeps current must not grant access.
            server.catalog[Tokens].set_members([])
        if server.catalog.simulated:  # real data stays out of a demo
            return []
        return [worker(f"{one.name} poller", _main, server.folder, one) for one in self._pollers]


def _pollers(args: argparse.Namespace) -> list[Settings]:
    every_s, history_s = parse_duration(args.poll_every), parse_duration(args.sacct_history)
    if not 1 <= every_s <= 3600:
        raise BadInput(f"--poll-every must be from 1s to 1h, not {args.poll_every}")
    if time.time() - history_s < EARLIEST:
        raise BadInput(f"--sacct-history {args.sacct_history} reaches back before the year 2000")
    return [
        Settings(name, words, every_s, history_s, args.gpu_jobs_only)
        for name in _SUBJECTS
        if (words := _words(name, getattr(args, name)))
    ]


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
        command = Command(settings.words, SINFO_TIMEOUT_S, LIST_BYTES)
        return SinfoPoller(command, zone, settings.every_s, state, time.time)
    options = Options(zone, time.time(), gpu_jobs_only=settings.gpu_jobs_only)
    return SacctPoller(Command(settings.words), options, settings.history_s, state, time.time)


def _resumed(settings: Settings, state: str | None) -> Poller:
    try:
        return _poller(settings, dict(json.loads(state or "{}")))
    except (ValueError, TypeError, KeyError) as error:
        log.warning("%s's place cannot be read (%r), so it starts afresh", settings.name, error)
        return _poller(settings, {})


def _repeat(settings: Settings, step: Callable[[], object]) -> None:
    """`step` returns whether it is behind, and so should run again at once."""
    failure, logged_at = "", 0.0
    while True:
        try:
            behind = step()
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
    unwind_on_sigterm()  # so that the command under way is stopped
    with closing(folder.open_catalog()) as catalog:
        if settings.name == "sacctmgr":
            command = Command(settings.words, SACCTMGR_TIMEOUT_S, LIST_BYTES)
            return _repeat(settings, lambda: catalog[Tokens].set_members(read_members(command)))
        poller = _resumed(settings, catalog.notes.get(settings.name))
        ingest = folder.ingest_client()

        def step() -> bool:
            behind = poller.step(lambda batch: ingest([batch.encode()])[0].raise_unless_stored())
            catalog.notes.set(settings.name, json.dumps(poller.state))
            return behind

        return _repeat(settings, step)
