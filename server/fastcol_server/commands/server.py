"""`fastcol server`: its options, and the parts that they call for."""

import argparse
import gc
import json
import logging
import os
import resource
import signal
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import uvloop

from fastcol.cli.values import Address, address, duration, size_bytes
from fastcol.client.http import DEFAULT_HTTP
from fastcol.errors import BadInput
from fastcol.wire.frames import DEFAULT_PORT
from fastcol_server.analysis.usage.question import parse_rates
from fastcol_server.app import (
    alerting,
    artefact_options,
    cold_options,
    databases,
    forwarding,
    polling,
    scraping,
    security,
    switches,
    upkeep,
)
from fastcol_server.app.children import Child, supervise
from fastcol_server.app.folder import INGEST_SOCKET, Folder, default_path
from fastcol_server.app.leading import Leading
from fastcol_server.app.service import Service, Work, bind, reachable
from fastcol_server.app.tls import reloading_context
from fastcol_server.commands.report import add_rate_option
from fastcol_server.ingest.admission import admit_anyone, admit_by_token
from fastcol_server.ingest.listener import Listener
from fastcol_server.ingest.pipeline import Pipeline
from fastcol_server.inputs.candidates import candidate_parameters
from fastcol_server.outputs.forwarding import Progress
from fastcol_server.store.interface import Retention, Store
from fastcol_server.times import format_duration, parse_duration

log = logging.getLogger(__name__)

SEAL_AT_EXIT_S = 10


def configure(parser: argparse.ArgumentParser, default_data: str | None = None) -> None:
    default_data = default_data or str(default_path())
    parser.add_argument("--data", metavar="DIR", help=f"the data folder (default: {default_data})")
    for flag, default, who in (
        ("--listen", f"127.0.0.1:{DEFAULT_PORT}", "agents"),
        ("--http", DEFAULT_HTTP, "the dashboard and the API"),
    ):
        text = f"the address for {who} (default: {default}; port 0 takes any free one)"
        parser.add_argument(flag, type=address, default=default, metavar="HOST:PORT", help=text)
    parser.add_argument(
        "--hosts", type=Path, metavar="FILE", help="a CSV of hosts and their labels"
    )
    add_rate_option(parser)
    text = "a CSV of the GPUs that the site might buy, for the capacity plan"
    parser.add_argument("--candidates", type=Path, metavar="FILE", help=text)
    text = "take the clock as right after a jump or a long stop, and expire by it at once"
    parser.add_argument("--trust-clock", action="store_true", help=text)
    kept = Retention()
    for tier, seconds in (("1s", kept.samples_s), ("30s", kept.windows_s), ("1h", kept.hours_s)):
        parser.add_argument(
            f"--keep-{tier}",
            metavar="DURATION",
            type=duration,
            default=format_duration(seconds),
            help=f"how long the {tier} tier is kept (default: %(default)s)",
        )
    parser.add_argument(
        "--min-free",
        type=size_bytes,
        metavar="SIZE",
        default=kept.free_bytes_min,
        help="with less disk free, the oldest days of 1 s data are removed (default: 1GiB)",
    )
    cold_options.configure(parser)
    databases.configure(parser)
    artefact_options.configure(parser)
    polling.configure(parser)
    scraping.configure(parser)
    switches.configure(parser)
    forwarding.configure(parser)
    security.configure(parser)
    alerting.configure(parser)


def run(args: argparse.Namespace) -> int:
    return serve(args)


def serve(
    args: argparse.Namespace,
    companions: Callable[[Path], Sequence[Child]] = lambda _: (),
    prepare: Callable[[Pipeline, Store], None] = lambda *_: None,
) -> int:
    """`prepare` runs before anything is served; `companions` gets the socket to send to."""
    retention, defaults = _retention(args), _defaults(args)
    access = security.settle(args)
    alerts = alerting.settle(args, access.policy.auth)
    shared = databases.from_args(args)
    folder = Folder(args.data or default_path(), shared)
    if folder.databases and not shared:
        raise BadInput(
            f"{folder.path} is the folder of a server on shared databases: give --clickhouse and "
            "--postgres, or another --data"
        )
    pollers = polling.children(args, folder) + scraping.children(args, folder)
    pollers += switches.children(args, folder)
    forwarders = forwarding.children(args, folder)
    gc.set_threshold(100_000)  # a commit's many objects have no cycles, and go by themselves
    files_max = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))  # one for each agent
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the event loop takes over
    with (
        folder.writing(f"a server (process {os.getpid()})") as (catalog, store),
        bind(args.listen, "--listen") as agents,
        bind(args.http, "--http") as http,
    ):
        url = access.url(reachable(http))
        folder.describe_holder(f"a server (process {os.getpid()}): reach it with --url {url}")
        if shared:
            databases.compare_options(args, catalog.notes)
        pipeline = Pipeline(catalog, store)
        retention, cold_kept_s = cold_options.apply(args, folder.path, store, retention)
        keeper = upkeep.Upkeep(pipeline, retention, args.hosts, leads=not shared)
        keeper.load_hosts()
        artefact_options.apply(args, catalog.artefacts, retention)
        if args.trust_clock:
            with catalog.transaction():
                catalog.steady_time.set(time.time())
        keeper.keep_time()
        if not polling.polls_members(args):
            catalog.tokens.set_members([])  # what nothing keeps current must not grant access
        if not forwarders:
            Progress.forget(catalog.notes)
        if access.policy.auth and not catalog.tokens.live_ids(int(time.time())):
            log.warning("nobody has a token yet: see `fastcol token create --data %s`", folder.path)
        prepare(pipeline, store)
        settings = {
            "listen": str(Address(*agents.getsockname()[:2])),
            "started": int(time.time()),
            "kept_s": {
                "1s": retention.samples_s,
                **cold_kept_s,
                "30s": retention.windows_s,
                "1h": retention.hours_s,
            },
            "defaults": defaults,
            "forwards": bool(forwarders),
            "policy": access.policy,
            "tls": access.http_tls,
        }
        web = ["-m", "fastcol_server.app.http_process", str(folder.path), str(http.fileno())]
        analysis = ["-m", "fastcol_server.app.analysis_process", str(folder.path)]
        children = [
            Child("HTTP process", [*web, json.dumps(settings)], [http.fileno()]),
            *companions((folder.path / INGEST_SOCKET).absolute()),
        ]
        once = [  # for the whole site, however many servers it has
            Child("analysis process", analysis),
            *forwarders,
            *alerting.children(alerts, folder, url),
            *([] if catalog.simulated else pollers),  # real jobs stay out of a demo
        ]
        work: list[Work] = [partial(supervise, one) for one in children]
        if shared:
            once.append(upkeep.child(folder, retention, args.hosts))
            name = f"{socket.gethostname()}:{agents.getsockname()[1]}"
            work.append(partial(Leading(name, catalog, store).run, once))
        else:
            work += (partial(supervise, one) for one in once)
        mark = " (simulated data)" if catalog.simulated else ""
        banner = f"Agents:    {reachable(agents)}\nData:      {folder.path}\nDashboard: {url}{mark}"
        with ThreadPoolExecutor(1) as worker:
            admit = partial(admit_by_token, catalog.tokens) if access.policy.auth else admit_anyone
            tls = reloading_context(access.agents_tls) if access.agents_tls else None
            service = Service(folder, store, Listener(pipeline, worker), worker, keeper, admit, tls)
            uvloop.run(service.run(agents.dup(), http, work, banner))
        if not shared:
            store.seal_all(SEAL_AT_EXIT_S)
        pipeline.save_reports()
    return 0


def _defaults(args: argparse.Namespace) -> dict[str, list[str]]:
    parse_rates(args.rate)  # so that a wrong one stops the start, and not each report
    candidates = candidate_parameters(args.candidates) if args.candidates else []
    return {"rate": args.rate, "candidate": [value for _, value in candidates]}


def _retention(args: argparse.Namespace) -> Retention:
    samples, windows, hours = map(parse_duration, (args.keep_1s, args.keep_30s, args.keep_1h))
    if not 3600 <= samples <= windows <= hours:
        raise BadInput(
            "each tier must be kept for at least an hour, and as long as the finer ones, not "
            f"--keep-1s {args.keep_1s} --keep-30s {args.keep_30s} --keep-1h {args.keep_1h}"
        )
    return Retention(samples, windows, hours, args.min_free)
