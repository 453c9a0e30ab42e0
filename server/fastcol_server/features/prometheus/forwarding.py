"""`fastcol server --forward URL`: a process of its own, so that no receiver holds up ingest."""

import argparse
import logging
import os
import re
import time
import urllib.parse
from functools import partial

from fastcol.cli.values import duration, label
from fastcol.errors import BadInput, FastcolError
from fastcol.metrics import WINDOW_S
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.folder.service import Server, Service, Status
from fastcol_server.core.util.children import Child, unwind_on_sigterm, worker
from fastcol_server.core.util.http_client import checked_headers, is_http_url
from fastcol_server.core.util.times import parse_duration
from fastcol_server.features.prometheus.outputs.progress import Progress, SeriesOptions, status
from fastcol_server.features.prometheus.outputs.remote_write import Target, Writer

log = logging.getLogger(__name__)

PAUSE_S = 2
AFTER_ERROR_S = 30
_FILES = {
    "auth_file": "a file that holds a bearer token, or USER:PASSWORD",
    "ca_file": "who signed the receiver's certificate, as PEM",
    "client_cert": "a certificate, for a receiver that asks for one",
    "client_key": "its key, if that is in a file of its own",
}


class Forwarding(Service):
    @staticmethod
    def configure(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("forwarding by remote write").add_argument
        add("--forward", metavar="URL", help="send 30 s rollups to this remote-write address")
        text = "how old a window is when it is sent (default: %(default)s)"
        add("--forward-delay", metavar="DURATION", type=duration, default="2m", help=text)
        text = "how much of the past the first start sends (default: none)"
        add("--forward-history", metavar="DURATION", type=duration, default="0", help=text)
        add("--forward-jobs", action="store_true", help="label series with their jobs")
        add("--forward-extremes", action="store_true", help="also send each window's min and max")
        add_pairs = partial(add, metavar="NAME=VALUE", type=label, action="append", default=[])
        add_pairs("--forward-label", help="a label for every series; may be repeated")
        add_pairs("--forward-header", help="such as X-Scope-OrgID=hpc; may be repeated")
        for name, text in _FILES.items():
            add(f"--forward-{name.replace('_', '-')}", metavar="FILE", help=text)

    def __init__(self, args: argparse.Namespace, knows_callers: bool) -> None:
        self._settings = _settings(args) if args.forward else None

    def start(self, server: Server) -> list[Child]:
        if not self._settings:
            Progress.pause(server.catalog.notes)
            return []
        return [worker("forwarder", _main, server.folder, *self._settings)]

    def status(self) -> dict[str, Status | None]:
        return {"forwarding": status if self._settings else None}


def _settings(args: argparse.Namespace) -> tuple[Target, SeriesOptions, int, int]:
    target = _target(args)
    target.client()  # so that a missing file stops the start
    for name, value in args.forward_label:
        if not re.fullmatch(r"(?!__)\w+", name) or not value or not value.isprintable():
            raise BadInput(
                f"--forward-label {name}={value}: a name has letters, digits and _, does not "
                "start with __, and needs a printable value"
            )
    delay_s, history_s = parse_duration(args.forward_delay), parse_duration(args.forward_history)
    if delay_s > 3600:
        raise BadInput(f"--forward-delay must be at most 1h, not {args.forward_delay}")
    choices = SeriesOptions(dict(args.forward_label), args.forward_jobs, args.forward_extremes)
    return target, choices, delay_s, history_s


def _target(args: argparse.Namespace) -> Target:
    """No secret may be among these, as every user of the machine can read the server's options."""
    if not is_http_url(args.forward):
        raise BadInput("--forward takes an address such as http://victoria:8428/api/v1/write")
    if "@" in (parts := urllib.parse.urlsplit(args.forward)).netloc:
        raise BadInput("--forward takes no password: give --forward-auth-file")
    if args.forward_client_key and not args.forward_client_cert:
        raise BadInput("--forward-client-key needs --forward-client-cert")
    if (args.forward_ca_file or args.forward_client_cert) and parts.scheme != "https":
        raise BadInput("--forward-ca-file and --forward-client-cert need an https:// address")
    files = {name: getattr(args, f"forward_{name}") for name in _FILES}
    return Target(args.forward, checked_headers("forward", args.forward_header), **files)


def _main(
    folder: Folder, target: Target, choices: SeriesOptions, delay_s: int, history_s: int
) -> None:
    # With protobuf it takes 4 MiB, for which the server's own process has no use.
    from fastcol_server.features.prometheus.outputs.forwarder import Forwarder

    def failed(problem: str) -> None:
        progress.failures, progress.error = progress.failures + 1, problem
        progress.save(notes)

    unwind_on_sigterm()  # so that it saves its place
    os.nice(5)
    first = max(0, int(time.time()) - delay_s - history_s) // WINDOW_S * WINDOW_S
    with folder.reading(need_server=True) as planner:
        notes = planner.catalog.notes
        progress = Progress.resume(notes, first)
        progress.save(notes)
        forwarder = Forwarder(planner, progress, Writer(target, failed).write, choices, delay_s)
        while True:
            try:
                if not forwarder.step():
                    time.sleep(PAUSE_S)
            except FastcolError as error:
                log.warning("forwarding must wait: %s", error)
                failed(str(error))
                time.sleep(AFTER_ERROR_S)
