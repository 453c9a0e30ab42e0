"""`fastcol server`: this process owns the agents' port and the store."""

import argparse
import asyncio
import gc
import json
import logging
import os
import resource
import signal
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import uvloop

from fastcol.cli.values import Address, address, size_bytes
from fastcol.client.http import DEFAULT_HTTP
from fastcol.errors import BadInput, Unavailable
from fastcol.systemd import Notifier
from fastcol.wire.frames import DEFAULT_PORT
from fastcol_server.analysis.usage.question import parse_rates
from fastcol_server.app import (
    alerting,
    artefact_options,
    forwarding,
    polling,
    scraping,
    security,
    switches,
)
from fastcol_server.app.children import Child, supervise
from fastcol_server.app.folder import HEAD_SOCKET, INGEST_SOCKET, Folder, default_path
from fastcol_server.app.report import add_rate_option
from fastcol_server.app.tls import reloading_context
from fastcol_server.app.upkeep import Upkeep
from fastcol_server.ingest.admission import admit_anyone, admit_by_token, admit_own_process
from fastcol_server.ingest.listener import Admit, Listener
from fastcol_server.ingest.pipeline import Pipeline
from fastcol_server.inputs.candidates import candidate_parameters
from fastcol_server.store.embedded import EmbeddedStore
from fastcol_server.store.head_socket import serve_head
from fastcol_server.store.interface import Retention
from fastcol_server.times import format_duration, parse_duration

log = logging.getLogger(__name__)

UPKEEP_PAUSE_S = 1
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
    prepare: Callable[[Pipeline, EmbeddedStore], None] = lambda *_: None,
) -> int:
    """`prepare` runs before anything is served; `companions` gets the socket to send to."""
    retention, defaults = _retention(args), _defaults(args)
    access = security.settle(args)
    alerts = alerting.settle(args, access.policy.auth)
    folder = Folder(args.data or default_path())
    pollers = polling.children(args, folder) + scraping.children(args, folder)
    pollers += switches.children(args, folder)
    forwarders = forwarding.children(args, folder)
    gc.set_threshold(100_000)  # a commit's many objects have no cycles, and go by themselves
    files_max = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))  # one for each agent
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the event loop takes over
    with (
        folder.writing(f"a server (process {os.getpid()})") as (catalog, store),
        _bind(args.listen, "--listen") as agents,
        _bind(args.http, "--http") as http,
    ):
        url = access.url(_reachable(http))
        folder.describe_holder(f"a server (process {os.getpid()}): reach it with --url {url}")
        pipeline = Pipeline(catalog, store)
        upkeep = Upkeep(pipeline, retention, args.hosts)
        upkeep.load_hosts()
        artefact_options.apply(args, catalog.artefacts.copies, retention)
        if args.trust_clock:
            with catalog.transaction():
                catalog.steady_time.set(time.time())
        upkeep.keep_time()
        if not polling.polls_members(args):
            catalog.tokens.set_members([])  # what nothing keeps current must not grant access
        if access.policy.auth and not catalog.tokens.live_ids(int(time.time())):
            log.warning("nobody has a token yet: see `fastcol token create --data %s`", folder.path)
        prepare(pipeline, store)
        settings = {
            "listen": str(Address(*agents.getsockname()[:2])),
            "started": int(time.time()),
            "kept_s": {
                "1s": retention.samples_s,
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
            Child("analysis process", analysis),
            *forwarders,
            *alerting.children(alerts, folder, url),
            *companions((folder.path / INGEST_SOCKET).absolute()),
            *([] if catalog.simulated else pollers),  # real jobs stay out of a demo
        ]
        mark = " (simulated data)" if catalog.simulated else ""
        banner = (
            f"Agents:    {_reachable(agents)}\nData:      {folder.path}\nDashboard: {url}{mark}"
        )
        with ThreadPoolExecutor(1) as worker:
            admit = partial(admit_by_token, catalog.tokens) if access.policy.auth else admit_anyone
            tls = reloading_context(access.agents_tls) if access.agents_tls else None
            service = _Service(
                folder, store, Listener(pipeline, worker), worker, upkeep, admit, tls
            )
            uvloop.run(service.run(agents.dup(), http, children, banner))
        store.seal_all(SEAL_AT_EXIT_S)
        pipeline.save_reports()
    return 0


@dataclass
class _Service:
    folder: Folder
    store: EmbeddedStore
    listener: Listener
    worker: Executor
    upkeep: Upkeep
    admit: Admit
    tls: ssl.SSLContext | None
    systemd: Notifier = field(default_factory=Notifier.taken)

    async def run(
        self, agents: socket.socket, http: socket.socket, children: Sequence[Child], banner: str
    ) -> None:
        loop = asyncio.get_running_loop()
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        connect, backlog = self.listener.connect, socket.SOMAXCONN
        servers = [
            await loop.create_server(
                partial(connect, self.admit), sock=agents, backlog=backlog, ssl=self.tls
            ),
            await loop.create_unix_server(
                partial(connect, admit_own_process),
                sock=self.folder.listen(INGEST_SOCKET),
                backlog=backlog,
            ),
            await asyncio.start_unix_server(
                partial(serve_head, self.store.head), sock=self.folder.listen(HEAD_SOCKET)
            ),
        ]
        announcing = asyncio.create_task(_announce(_reachable(http), banner, self.systemd))
        work = [
            stop.wait(),
            self.listener.run(),
            self.listener.watch_tokens(),
            self._keep_up(),
            *map(supervise, children),
        ]
        tasks = [asyncio.create_task(one) for one in work]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self.systemd.stopping()
        # Children go first, so that an agent can still hand over what it holds.
        for task in [announcing, *reversed(tasks)]:
            task.cancel()
            await asyncio.wait([task])
        for server in servers:
            server.close()
        self.listener.close()
        for task in done:
            task.result()

    async def _keep_up(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self.systemd.alive()
            if not await loop.run_in_executor(self.worker, self.upkeep.step):
                await asyncio.sleep(UPKEEP_PAUSE_S)


async def _announce(http: Address, banner: str, systemd: Notifier) -> None:
    """The request waits in the socket's queue until the HTTP process is ready."""
    reader, writer = await asyncio.open_connection(*http)
    writer.write(b"GET /healthz HTTP/1.0\r\n\r\n")
    with suppress(ConnectionError):  # over TLS, being hung up on is the answer
        await reader.readline()
    writer.close()
    systemd.ready()
    print(banner, flush=True)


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


def _bind(where: Address, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in where.host else socket.AF_INET
    try:
        listener = socket.create_server(where, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise Unavailable(
            f"cannot listen on {where}: {cause}; choose another with {flag}"
        ) from None
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # connections inherit it
    return listener


def _reachable(listener: socket.socket) -> Address:
    host, port = listener.getsockname()[:2]
    return Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
