"""The server's options for TLS and for signing in."""

import argparse
import logging
import re
import socket
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fastcol.cli.values import Address
from fastcol.errors import BadInput
from fastcol.wire.credentials import TOKEN_PATTERN
from fastcol_server.core.auth import agent_token
from fastcol_server.core.auth.policy import Policy, is_loopback
from fastcol_server.core.auth.tls import TlsFiles
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.db.key_values import KeyValueStore
from fastcol_server.core.ingest.admission import admit_anyone, admit_by_token
from fastcol_server.core.ingest.listener import Admit
from fastcol_server.core.ingest.peers import own_accounts

log = logging.getLogger(__name__)

PRIVATE_NOTE = "private"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("access").add_argument
    text = "write an ingest token for the agents to this file, unless the file exists"
    add("--agent-token-file", type=Path, metavar="FILE", help=text)
    add("--auth", action="store_true", help="require a token of this account and root too")
    add("--no-auth", action="store_true", help="let anyone in as an admin, on both ports")
    add("--private", action="store_true", help="users see only their own and their accounts' jobs")
    add("--no-private", action="store_true", help="end private mode, where it has been on")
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
    agents_auth: bool  # as the policy's, for the agents' port

    @property
    def knows_callers(self) -> bool:
        return self.policy.auth and self.agents_auth

    def admit_agents(self, tokens: Tokens) -> Admit:
        return (
            partial(admit_by_token, tokens, self.policy.uids) if self.agents_auth else admit_anyone
        )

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
    if args.private and args.no_private:
        raise BadInput("--no-private cannot go with --private")
    prefix = f"/{args.path_prefix.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/\w[\w.~-]*)*", prefix, re.A):
        raise BadInput(f"--path-prefix takes a plain path such as /gpu, not '{args.path_prefix}'")
    agents, http = (_tls(args, port) for port in ("agents", "http"))
    agents_auth = _asks_tokens("--listen", args.listen, auth, args.no_auth, agents)
    http_auth = _asks_tokens("--http", args.http, auth, args.no_auth, http)
    names, machine = [args.http.host, *args.allow_host], socket.gethostname()
    if not (is_local := _stays_local(args.http)):
        names += [machine, machine.partition(".")[0], socket.getfqdn()]
    names = [name.lower() for name in names]
    policy = Policy(
        *(http_auth, args.private, args.proxy_user_header, args.proxy_groups_header, args.admin),
        *(prefix, names if is_local else None, [] if auth else own_accounts(), names),
    )
    return Security(policy, agents, http, agents_auth)


def keep_private(args: argparse.Namespace, notes: KeyValueStore) -> None:
    """One start without the flag would show every user all jobs."""
    if args.private:
        notes.set(PRIVATE_NOTE, "on")
    elif notes.get(PRIVATE_NOTE):
        if not (args.no_private or args.no_auth):
            raise BadInput(
                "this data was last served with --private: give that again, or --no-private to "
                "show every viewer all jobs"
            )
        notes.delete(PRIVATE_NOTE)


def prepare_tokens(args: argparse.Namespace, access: Security, tokens: Tokens, data: Path) -> None:
    if args.agent_token_file:
        agent_token.provide(tokens, args.agent_token_file.expanduser())
    known = tokens.find(int(time.time()))
    expects_others = not (access.policy.uids and all(map(_stays_local, (args.listen, args.http))))
    if not (access.policy.auth or access.agents_auth):
        return
    if count := sum(token.suspended for token in known):
        text = "suspended tokens (%d) wait for an admin: see `fastcol token list --data %s`"
        log.warning(text, count, data)
    elif expects_others and not known:
        log.warning("nobody has a token yet: see `fastcol token create --data %s`", data)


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


def _asks_tokens(
    flag: str, where: Address, auth: bool, no_auth: bool, tls: TlsFiles | None
) -> bool:
    is_local = _stays_local(where)
    if tls and tls.client_ca:
        return auth
    if no_auth:
        whom = "every user of this machine" if is_local else "the network"
        log.warning("%s %s is open to %s, with no authentication", flag, where, whom)
    elif not (tls or is_local):
        log.warning("%s %s takes tokens in clear text; add --tls-cert", flag, where)
    return not no_auth


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return re.sub(TOKEN_PATTERN.replace("{64}", "+"), r"(token \1)", super().format(record))


def keep_tokens_out_of_log() -> None:
    """aiohttp quotes a malformed request, with whatever was in it."""
    for handler in logging.getLogger().handlers:
        handler.setFormatter(_Redacting(handler.formatter._fmt if handler.formatter else None))
