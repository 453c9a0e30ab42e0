"""`fastcol token`."""

import argparse
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from fastcol.cli.options import add_format_option
from fastcol.cli.values import duration
from fastcol.errors import BadInput
from fastcol.wire import credentials
from fastcol_server.core.auth.restored_catalog import RestoreWatch
from fastcol_server.core.auth.tokens import ROLES, Tokens
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import print_json, print_records
from fastcol_server.core.cli.target import remote_of, send
from fastcol_server.core.folder import databases
from fastcol_server.core.folder.folder import DATABASES, Folder, default_path
from fastcol_server.core.http.auth import Caller
from fastcol_server.core.http.token_routes import manage_tokens
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.util.hostnames import expand_hosts
from fastcol_server.core.util.times import parse_duration, parse_zone
from fastcol_server.core.util.wording import first_few

HOSTS_SHOWN = 3
_OWNER = Caller("admin", EVERYTHING)  # whoever can open the data folder
_METHODS = {"create": "POST", "list": "GET", "revoke": "DELETE"}
_COLUMNS = ("id", "role", "name", "for", "created", "expires", "state")

Request = Callable[[str, str, Any], Any]  # to /api/v1/tokens: the method, an id and the body


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "what to do; `confirm` ends a suspension, such as that of a restore"
    add("action", choices=("create", "list", "revoke", "confirm", "suspend"), help=text)
    add("id", nargs="?", metavar="ID", help="the token, as `list` names it")
    add("--all", action="store_true", help="confirm or suspend all tokens, or all of one --role")
    target = parser.add_mutually_exclusive_group()
    text = f"the server's data folder, running or not (default: {default_path()})"
    target.add_argument("--data", metavar="DIR", help=text)
    target.add_argument("--url", help="a running server, as one of its admins")
    options.add_zone_option(parser)
    add_format_option(parser)
    add = parser.add_argument_group("for create").add_argument
    add("--role", choices=ROLES, help="ingest for agents, viewer to read; proxy for single sign-on")
    add("--name", help="what the token is for")
    add("--for-hosts", metavar="LIST", help="bind an ingest token to hosts, as in node[001-064]")
    add("--user", help="whose jobs a viewer token sees on a private server")
    add("--all-jobs", action="store_true", help="a viewer token that sees all of a private server")
    add("--expires", metavar="DURATION", type=duration, help="such as 90d (default: never)")
    credentials.add_options(parser)
    databases.configure(parser)


def run(args: argparse.Namespace) -> None:
    changes = args.action in ("confirm", "suspend")
    if changes and bool(args.id) == args.all:
        raise BadInput(f"`{args.action}` takes a token's id, or --all")
    if not changes and (args.all or (args.action == "revoke") != bool(args.id)):
        takes = "one token's id" if args.action == "revoke" else "neither an id nor --all"
        raise BadInput(f"`{args.action}` takes {takes}")
    zone = parse_zone(args.tz)
    body = _new_token(args) if args.action == "create" else None
    with _connect(args) as request:
        answer = (
            _change(request, args) if changes else request(_METHODS[args.action], args.id, body)
        )
    if args.action == "create":
        _keep_output_private()
    if args.format == "json":
        print_json(answer)
    elif args.action == "create":
        print(answer["token"])
        print(f"This is token {answer['id']}. It cannot be shown again.", file=sys.stderr)
    elif args.action == "list":
        print_records(args.format, _COLUMNS, map(_row, answer["tokens"]), zone)
    elif changes:
        done = "Suspended" if args.action == "suspend" else "Confirmed"
        print(f"{done}: {', '.join(one['id'] for one in answer['tokens']) or 'none'}")


def _change(request: Request, args: argparse.Namespace) -> dict[str, Any]:
    suspended, ids = args.action == "suspend", [args.id]
    if args.all:
        tokens = request("GET", "", None)["tokens"]
        due = (one for one in tokens if one["suspended"] != suspended)
        ids = [one["id"] for one in due if args.role in (None, one["role"])]
        own = (args.url and credentials.Credentials.of(args).token()) or ""
        ids.sort(key=lambda id: id in own)  # once the caller's is suspended, nothing more can be
    return {"tokens": [request("PATCH", id, {"suspended": suspended}) for id in ids]}


def _keep_output_private() -> None:
    """A shell's `> FILE` makes a file that every user can read."""
    with suppress(OSError):  # it has no descriptor
        mode = os.fstat(output := sys.stdout.fileno()).st_mode
        if stat.S_ISREG(mode) and mode & stat.S_IROTH:
            try:
                os.fchmod(output, 0o600)
            except OSError:
                print("Every user can read the file that this goes to: chmod it.", file=sys.stderr)


def _new_token(args: argparse.Namespace) -> dict[str, Any]:
    if not args.role:
        raise BadInput(f"give the token's --role: {', '.join(ROLES)}")
    try:
        hosts = None if args.for_hosts is None else list(expand_hosts(args.for_hosts))
    except ValueError:
        raise BadInput(f"'{args.for_hosts}' is not a list of hosts, as node[001-064] is") from None
    named = options.given(args, "role", "name", "user", "all_jobs")
    return {**named, "hosts": hosts, "lifetime_s": args.expires and parse_duration(args.expires)}


@contextmanager
def _connect(args: argparse.Namespace) -> Iterator[Request]:
    if args.url:
        remote = remote_of(args)
        yield lambda method, id, body: send(remote, method, "tokens", id, body)
        return
    folder = Folder(args.data or default_path(), args.features, databases.from_args(args))
    if args.action == "create" and not folder.has_data:
        with folder.writing("`fastcol token`"):
            print(f"{folder.path} is a new data folder.", file=sys.stderr)
    with closing(folder.open_catalog()) as catalog:
        if folder.databases:  # else the next start would undo a `confirm`
            is_servers = (folder.path / DATABASES).exists()
            RestoreWatch(catalog, folder.path if is_servers else None).check()
        yield partial(manage_tokens, catalog[Tokens], _OWNER)


def _row(token: dict[str, Any]) -> dict[str, Any]:
    bound = "all jobs" if token["all_jobs"] else first_few(token["hosts"] or [], HOSTS_SHOWN)
    state = "suspended" if token["suspended"] else "active"
    return token | {"for": token["user"] or bound or None, "state": state}
