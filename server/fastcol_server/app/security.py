"""The server's options for TLS and for signing in."""

import argparse
import logging
import re
import socket
from typing import NamedTuple

from fastcol.cli.values import Address
from fastcol.errors import BadInput
from fastcol.wire.credentials import TOKEN_PATTERN
from fastcol_server.api.guard import Policy, is_loopback
from fastcol_server.app.tls import TlsFiles

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("access").add_argument
    add("--auth", action="store_true", help="require a token or the proxy's sign-in on both ports")
    add("--no-auth", action="store_true", help="listen beyond loopback and let anyone in")
    add("--private", action="store_true", help="users see only their own and their accounts' jobs")
    add("--tls-cert", metavar="FILE", help="serve both ports over TLS, with this PEM chain")
    add("--tls-key", metavar="FILE", help="its key, if that is in a file of its own")
    add("--tls-client-ca", metavar="FILE", help="require client certificates signed by these")
    text = "where client certificates are required (default: both)"
    add("--tls-client-ports", choices=("both", "agents", "http"), default="both", help=text)
    add("--proxy-user-header", metavar="NAME", help="where a reverse proxy names the user")
    add("--proxy-groups-header", metavar="NAME", help="where it lists their groups, with commas")
    text = "a user, or @GROUP, whom the proxy signs in as an admin; may be repeated"
    add("--admin", metavar="NAME", action="append", default=[], help=text)
    add("--path-prefix", metavar="PATH", default="", help="serve HTTP under this, such as /gpu")
    text = "a further name that a server on loopback answers to; may be repeated"
    add("--allow-host", metavar="NAME", action="append", default=[], help=text)


class Security(NamedTuple):
    policy: Policy
    agents_tls: TlsFiles | None
    http_tls: TlsFiles | None

    def url(self, http: Address) -> str:
        return f"{'https' if self.http_tls else 'http'}://{http}{self.policy.prefix}"


def settle(args: argparse.Namespace) -> Security:
    """Refuses options that would leave the server more open than they look."""
    for option, needed in (
        ("tls_key", "tls_cert"),
        ("tls_client_ca", "tls_cert"),
        ("proxy_groups_header", "proxy_user_header"),
        ("admin", "proxy_user_header"),
    ):
        if getattr(args, option) and not getattr(args, needed):
            raise BadInput(f"--{option} needs --{needed}".replace("_", "-"))
    auth = bool(args.auth or args.private or args.proxy_user_header)
    if auth and args.no_auth:
        raise BadInput("--no-auth cannot go with --auth, --private or --proxy-user-header")
    prefix = f"/{args.path_prefix.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/\w[\w.~-]*)*", prefix, re.A):
        raise BadInput(f"--path-prefix takes a plain path such as /gpu, not '{args.path_prefix}'")
    agents, http = (_tls(args, port) for port in ("agents", "http"))
    for flag, where, tls in (("--listen", args.listen, agents), ("--http", args.http, http)):
        if not _stays_local(where):
            _check_open(f"{flag} {where}", auth, args.no_auth, tls)
    names = [name.lower() for name in (args.http.host, *args.allow_host)]
    policy = Policy(
        *(auth, args.private, args.proxy_user_header, args.proxy_groups_header, args.admin),
        *(prefix, names if _stays_local(args.http) else None),
    )
    return Security(policy, agents, http)


def _tls(args: argparse.Namespace, port: str) -> TlsFiles | None:
    if not args.tls_cert:
        return None
    client_ca = args.tls_client_ca if args.tls_client_ports in ("both", port) else None
    files = TlsFiles(args.tls_cert, args.tls_key, client_ca)
    files.load()
    return files


def _stays_local(where: Address) -> bool:
    try:
        found = socket.getaddrinfo(where.host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise BadInput(f"cannot listen on {where}: {error}") from None
    return all(is_loopback(str(address[0])) for *_, address in found)


def _check_open(port: str, auth: bool, no_auth: bool, tls: TlsFiles | None) -> None:
    if not auth and not (tls and tls.client_ca):
        if not no_auth:
            raise BadInput(
                f"{port} would be open to everyone on the network: add --auth to require tokens "
                "(`fastcol token create` makes them), or --no-auth if that network is trusted"
            )
        log.warning("%s is open to the network, with no authentication", port)
    elif not tls:
        log.warning("%s takes tokens in clear text; add --tls-cert", port)


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return re.sub(TOKEN_PATTERN.replace("{64}", "+"), r"(token \1)", super().format(record))


def keep_tokens_out_of_log() -> None:
    """aiohttp quotes a malformed request, with whatever was in it."""
    for handler in logging.getLogger().handlers:
        handler.setFormatter(_Redacting(handler.formatter._fmt if handler.formatter else None))
