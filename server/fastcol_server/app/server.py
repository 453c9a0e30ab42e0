"""`fastcol server`: its options, and the parts that they call for."""

import argparse
import gc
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
from fastcol_server.app import analysis_process, housekeeping, http_process, security
from fastcol_server.app.features import FEATURES
from fastcol_server.app.leader_election import LeaderElection
from fastcol_server.app.main_process import MainProcess, Work, bind, reachable
from fastcol_server.app.server_stats import StartInfo
from fastcol_server.core.auth.restored_catalog import RestoreWatch
from fastcol_server.core.auth.tls import reloading_context
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.folder import databases, retention_options
from fastcol_server.core.folder.folder import INGEST_SOCKET, Folder, default_path
from fastcol_server.core.folder.service import Server, Service
from fastcol_server.core.ingest.listener import Listener
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.core.storage.interface import Store
from fastcol_server.core.util.children import Child, supervise, worker

SEAL_AT_EXIT_S = 10
HTTP_PROCESS = "HTTP process"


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
    text = "take the clock as right after a jump or a long stop, and expire by it at once"
    parser.add_argument("--trust-clock", action="store_true", help=text)
    retention_options.configure(parser)
    databases.configure(parser)
    security.configure(parser)
    for kind in FEATURES.load("services"):
        kind.configure(parser)


def run(args: argparse.Namespace) -> int:
    return serve(args)


def serve(
    args: argparse.Namespace,
    companions: Callable[[Path], Sequence[Child]] = lambda _: (),
    prepare: Callable[[Pipeline, Store], None] = lambda *_: None,
) -> int:
    """`prepare` runs before anything is served; `companions` gets the socket to send to."""
    access = security.settle(args)
    services: list[Service] = [
        kind(args, access.knows_callers) for kind in FEATURES.load("services")
    ]
    shared = databases.from_args(args)
    folder = Folder(args.data or default_path(), FEATURES, shared)
    if folder.databases and not shared:
        raise BadInput(
            f"{folder.path} is the folder of a server on shared databases: give --clickhouse and "
            "--postgres, or another --data"
        )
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
        housekeeper = housekeeping.Housekeeping(pipeline, retention, args.hosts, leads=not shared)
        housekeeper.load_hosts()
        if args.trust_clock:
            with catalog.transaction():
                catalog.steady_time.set(time.time())
        housekeeper.keep_time()
        security.prepare_tokens(args, access, catalog[Tokens], folder.path)
        prepare(pipeline, store)
        server = Server(folder, catalog, retention, url)
        once = [  # for the whole site, however many servers it has
            worker("analysis process", analysis_process.work, folder),
            *(child for one in services for child in one.start(server)),
        ]
        if shared:
            once.append(worker("rollup process", housekeeping.work, folder, retention, args.hosts))
        defaults = {name: values for one in services for name, values in one.defaults().items()}
        info = StartInfo(
            listen=str(Address(*agents.getsockname()[:2])),
            started=int(time.time()),
            kept_s=kept_s,
            of_features={name: read for one in services for name, read in one.status().items()},
            workers={HTTP_PROCESS, *(child.name for child in once)},
        )
        settings = access.policy, access.http_tls, defaults, info
        web = worker(HTTP_PROCESS, http_process.serve, folder, http.fileno(), *settings)
        children = [
            web._replace(descriptors=[*web.descriptors, http.fileno()]),
            *companions((folder.path / INGEST_SOCKET).absolute()),
        ]
        work: list[Work] = [partial(supervise, one) for one in children]
        if shared:
            name = f"{socket.gethostname()}:{agents.getsockname()[1]}"
            work += restores.run, partial(LeaderElection(name, catalog, store).run, once)
        else:
            work += (partial(supervise, one) for one in once)
        mark = " (simulated data)" if catalog.simulated else ""
        banner = f"Agents:    {reachable(agents)}\nData:      {folder.path}\nDashboard: {url}{mark}"
        with ThreadPoolExecutor(1) as thread:
            admit = access.admit_agents(catalog[Tokens])
            tls = reloading_context(access.agents_tls) if access.agents_tls else None
            service = MainProcess(
                folder, store, Listener(pipeline, thread), thread, housekeeper, admit, tls
            )
            uvloop.run(service.run(agents.dup(), http, work, banner))
        if not shared:
            store.seal_all(SEAL_AT_EXIT_S)
        pipeline.save_reports()
    return 0
