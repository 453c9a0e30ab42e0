"""`fastcol agent`"""

import argparse
import importlib
import sys

from fastcol import limits
from fastcol.agent.batch_sender import TIMEOUT_S
from fastcol.agent.hostname import system_name
from fastcol.cli import agent_options, values
from fastcol.cli.values import RESERVED_LABELS
from fastcol.errors import BadInput
from fastcol.wire import credentials
from fastcol.wire.frames import DEFAULT_PORT

SITE_LABELS_MAX = limits.LABELS_ON_ENTITY - len(RESERVED_LABELS)
_LOCAL = values.Address("127.0.0.1", DEFAULT_PORT)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--server",
        metavar="HOST:PORT",
        type=_servers,
        action="extend",
        help=f"where to send (default: {_LOCAL}); list several that share their databases",
    )
    agent_options.add_host(parser)
    agent_options.add_state(parser)
    agent_options.add_sending(parser)
    parser.add_argument(
        "--send-every",
        metavar="DURATION",
        type=values.seconds_between("100ms", "1m"),
        default="5s",
        help="the time between batches (default: %(default)s)",
    )
    parser.add_argument(
        "--server-timeout",
        metavar="DURATION",
        type=values.seconds_between("100ms", "1h"),
        default=f"{TIMEOUT_S:g}s",
        help="reconnect when an answer takes longer (default: %(default)s)",
    )
    parser.add_argument(
        "--spool-size",
        metavar="SIZE",
        type=values.size_bytes,
        default="64MiB",
        help="the most that an outage may put on disk; 0 for nothing (default: %(default)s)",
    )
    text = "serve /metrics here, to anyone, as dcgm-exporter does (default: nowhere)"
    parser.add_argument("--metrics-listen", metavar="HOST:PORT", type=values.address, help=text)
    text = "label those series with their jobs and users"
    parser.add_argument("--metrics-jobs", action="store_true", help=text)
    text = "connect with TLS; --ca-file and --client-cert imply it"
    parser.add_argument("--tls", action="store_true", help=text)
    credentials.add_options(parser)
    agent_options.add_sources(parser)


def run(args: argparse.Namespace) -> int:
    servers = list(dict.fromkeys(args.server or [_LOCAL]))
    given = credentials.Credentials.of(args)
    remote = [server for server in servers if not isinstance(server, str)]
    tls = bool(remote and (args.tls or given.ca_file or given.client_cert))
    if remote:
        given.token()  # so that a wrong file stops the start
    if tls:
        given.tls()
    elif "ssl" not in sys.modules:
        # asyncio does without ssl if that cannot be imported, which saves OpenSSL's 4 MiB.
        sys.modules["ssl"] = None  # type: ignore[assignment]
        importlib.import_module("asyncio")
        del sys.modules["ssl"]
    from fastcol.agent.link import Route
    from fastcol.agent.service import Settings, serve

    host: str | None = agent_options.host(args)
    # A server that is reached through its own folder knows which machine that is, named or not.
    if args.host is None and remote:
        host = system_name()
    if any(server.port == 0 for server in remote):
        raise BadInput(f"--server needs the server's port, such as {DEFAULT_PORT}, not 0")
    serve(
        Settings(
            route=Route(servers, given, tls),
            host=host,
            state=args.state,
            resolution=args.resolution,
            labels=_site_labels(args.label),
            library=args.nvml,
            send_interval_s=args.send_every,
            timeout_s=args.server_timeout,
            spool_bytes=args.spool_size,
            jobs=agent_options.jobs(args),
            metrics_listen=args.metrics_listen,
            metrics_jobs=args.metrics_jobs,
            dcgm=agent_options.dcgm(args),
            signals=agent_options.other_sources(args),
        )
    )
    return 0


def _servers(text: str) -> list[values.Address | str]:
    if text.startswith("/"):
        return [text]
    return [values.address(one.strip()) for one in text.split(",")]


def _site_labels(pairs: list[tuple[str, str]]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for name, value in pairs:
        if name in RESERVED_LABELS:
            raise BadInput(f"--label cannot set '{name}', which fastcol sets itself")
        if not value or not value.isprintable():
            raise BadInput(f"the label '{name}' needs a printable value, not {value!r}")
        if labels.setdefault(name, value) != value:
            raise BadInput(f"the label '{name}' is given as both '{labels[name]}' and '{value}'")
    if len(labels) > SITE_LABELS_MAX:
        raise BadInput(f"{len(labels)} labels are over the limit of {SITE_LABELS_MAX}")
    return labels
