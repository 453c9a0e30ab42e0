"""The server's options for alerts, and the process that checks and delivers them."""

import argparse
import os
import shutil
import socket
import time
import tomllib
import urllib.parse
from collections.abc import Sequence
from typing import NamedTuple

from fastcol.cli.options import SYSTEM_CONFIG
from fastcol.cli.values import duration
from fastcol.errors import BadInput
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.folder.service import Server, Service
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.util.children import Child, worker
from fastcol_server.core.util.command import Command
from fastcol_server.core.util.text import one_line
from fastcol_server.core.util.times import parse_duration
from fastcol_server.features.alerts.command import LoopSettings, parse_loop
from fastcol_server.features.alerts.context import Timing
from fastcol_server.features.alerts.engine import Engine
from fastcol_server.features.alerts.loop import ClosedLoop
from fastcol_server.features.alerts.notices import Notices
from fastcol_server.features.alerts.rules import Rule, parse_rules
from fastcol_server.features.notifications.destinations import (
    Address,
    Alertmanager,
    Destination,
    Origin,
    Webhook,
)

ALERTS_PATH = "/api/v2/alerts"
NAME_NOTE = "name"
LEASE_EVALUATIONS = 8
OUTPUT_BYTES = 1 << 20
OUTPUT_KEPT = 500


class Settings(NamedTuple):
    rules: list[Rule]
    loop: LoopSettings | None
    alertmanagers: list[str]
    webhooks: list[str]
    url: str | None
    every_s: int
    poll_s: int
    pages_when_down: bool
    started: int = 0
    server: str = ""


class Alerting(Service):
    @staticmethod
    def configure(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group(
            "alerts; rules and the closed loop are in --config"
        ).add_argument
        text = "send incidents and a heartbeat there; repeat it for each member of a cluster"
        add("--alertmanager", metavar="URL", action="append", default=[], help=text)
        text = "have Alertmanager page when this server stops; it needs the route in docs/alerts.md"
        add("--page-when-down", action="store_true", help=text)
        text = "post each change of an incident there as JSON; may be repeated"
        add("--webhook", metavar="URL", action="append", default=[], help=text)
        add("--public-url", metavar="URL", help="the dashboard's address, for links in alerts")
        text = "between checks (default: 15s)"
        add("--alert-every", metavar="DURATION", type=duration, default="15s", help=text)
        add("--no-alerts", action="store_true", help="check no rules")
        parser.set_defaults(is_demo=False)

    def __init__(self, args: argparse.Namespace, knows_callers: bool) -> None:
        self._settings = _settings(args, knows_callers)

    def start(self, server: Server) -> list[Child]:
        if not (given := self._settings):
            return []
        name = urllib.parse.urlsplit(given.url or "").hostname or ""
        url = (given.url or server.url).rstrip("/")
        settings = given._replace(url=url, started=int(time.time()), server=name)
        return [worker("alerting process", _main, server.folder, settings)]


def _settings(args: argparse.Namespace, auth: bool) -> Settings | None:
    """A wrong rule stops the start, and not the alerts."""
    if args.no_alerts:
        return None
    if not 1 <= (every_s := parse_duration(args.alert_every)) <= 60:
        raise BadInput(f"--alert-every must be from 1s to 1m, not {args.alert_every}")
    for flag, urls in (
        ("--alertmanager", args.alertmanager),
        ("--webhook", args.webhook),
        ("--public-url", filter(None, [args.public_url])),
    ):
        try:
            list(map(Address, urls))
        except BadInput as error:
            raise BadInput(f"{flag}: {error}") from None
    path, config = args.config or SYSTEM_CONFIG, {}
    if args.config or os.path.exists(path):
        with open(path, encoding="utf-8-sig") as file:
            config = tomllib.loads(file.read())
    try:
        rules = parse_rules(config.get("rules", {}))
        loop = parse_loop(config.get("closed-loop", config.get("closed_loop")))
        # A demo reads the site's own file too, and its loop is a dry run whatever that says.
        if loop and not loop.dry_run and not args.is_demo:
            _check_loop(loop.command[0], auth)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    managers, hooks = (list(dict.fromkeys(urls)) for urls in (args.alertmanager, args.webhook))
    poll_s, pages = parse_duration(args.poll_every), args.page_when_down
    if pages and not managers:
        raise BadInput("--page-when-down needs --alertmanager")
    return Settings(rules, loop, managers, hooks, args.public_url, every_s, poll_s, pages)


def _check_loop(program: str, auth: bool) -> None:
    if not shutil.which(program):
        raise BadInput(f"[closed-loop]: there is no program '{program}'; give its whole path")
    if not auth:
        raise BadInput(
            "[closed-loop]: dry-run = false cannot go with --no-auth, and with --tls-client-ca it "
            "needs --auth: else anyone who can reach the server could report a fault or approve "
            "an action"
        )


def run_command(words: Sequence[str], timeout_s: int) -> str:
    with Command(words, timeout_s, OUTPUT_BYTES).run() as output:
        return one_line(output.read(OUTPUT_KEPT).decode(errors="replace").strip())


def _site_name(catalog: Catalog) -> str:
    """It is among an alert's labels, so it must not change with the server that leads."""
    if not catalog.is_shared:
        return socket.gethostname()
    if (name := catalog.notes.get(NAME_NOTE)) is None:
        catalog.notes.set(NAME_NOTE, name := socket.gethostname())
    return name


def _main(folder: Folder, settings: Settings) -> None:
    loop = ClosedLoop(settings.loop, settings.rules, run_command)
    lease_s = LEASE_EVALUATIONS * settings.every_s
    with folder.reading(need_server=True) as planner:
        server = settings.server or _site_name(planner.catalog)
        origin = Origin(server, settings.url or "", lease_s, settings.pages_when_down)
        given = Notices(planner.catalog), origin
        destinations: list[Destination] = [
            *(Alertmanager(Address(url, ALERTS_PATH), *given) for url in settings.alertmanagers),
            *(Webhook(Address(url), *given) for url in settings.webhooks),
        ]
        # The lead may have come from a server whose agents are still finding another.
        timing = Timing(int(time.time()) if folder.databases else settings.started, settings.poll_s)
        Engine(planner, settings.rules, loop, settings.every_s, timing, destinations).run()
