"""`fastcol server`: its options, and the parts that they call for."""

import argparse
import gc
import json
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

from fastcol.cli.values import Address, address
from fastcol.client.http import DEFAULT_HTTP
from fastcol.errors import BadInput
from fastcol.wire.frames import DEFAULT_PORT
from fastcol_server.analysis.usage.question import parse_rates
from fastcol_server.app import (
    alerting,
    artefact_options,
    databases,
    forwarding,
    polling,
    retention_options,
    scraping,
    security,
    switches,
    upkeep,
)
from fastcol_server.app.children import Child, supervise
from fastcol_server.app.folder import INGEST_SOCKET, Folder, default_path
from fastcol_server.app.leading import Leading
from fastcol_server.app.restored_catalog import RestoreWatch
from fastcol_server.app.service import Service, Work, bind, reachable
from fastcol_server.app.tls import reloading_context
from fastcol_server.commands.report import add_rate_option
from fastcol_server.ingest.listener import Listener
from fastcol_server.ingest.pipeline import Pipeline
from fastcol_server.inputs.candidates import candidate_parameters
from fastcol_server.outputs.forwarding import Progress
from fastcol_server.store.interface import Store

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
    retention_options.configure(parser)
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
    defaults = _defaults(args)
    access = security.settle(args)
    alerts = alerting.settle(args, access.knows_callers)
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
        security.keep_private(args, catalog.notes)
        if shared:
            databases.compare_options(args, catalog.notes)
            (restores := RestoreWatch(catalog, folder.path)).check()
        pipeline = Pipeline(catalog, store)
        retention, kept_s = retention_options.apply(args, folder.path, pipeline)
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
            Progress.pause(catalog.notes)
        security.prepare_tokens(args, access, catalog.tokens, folder.path)
        prepare(pipeline, store)
        settings = {
            "listen": str(Address(*agents.getsockname()[:2])),
            "started": int(time.time()),
            "kept_s": kept_s,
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
            work += restores.run, partial(Leading(name, catalog, store).run, once)
        else:
            work += (partial(supervise, one) for one in once)
        mark = " (simulated data)" if catalog.simulated else ""
        banner = f"Agents:    {reachable(agents)}\nData:      {folder.path}\nDashboard: {url}{mark}"
        with ThreadPoolExecutor(1) as worker:
            admit = access.admit_agents(catalog.tokens)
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
