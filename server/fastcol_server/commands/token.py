"""`fastcol token`."""

import argparse
import sys
import urllib.parse
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import tzinfo
from typing import Any

import orjson

from fastcol.cli.options import add_format_option
from fastcol.cli.values import duration
from fastcol.errors import BadInput
from fastcol.wire import credentials
from fastcol_server.api.guard import Caller
from fastcol_server.api.token_routes import create_token, list_tokens, revoke_token
from fastcol_server.app import databases
from fastcol_server.app.folder import Folder, default_path
from fastcol_server.catalog.scope import EVERYTHING
from fastcol_server.catalog.tokens import ROLES
from fastcol_server.commands import reading
from fastcol_server.commands.access import remote_of
from fastcol_server.commands.output import print_csv, print_json, print_table
from fastcol_server.inputs.jobs.hostlist import expand_hosts
from fastcol_server.times import format_time, parse_duration, parse_zone

HOSTS_SHOWN = 3
_OWNER = Caller("admin", EVERYTHING)  # whoever can open the data folder


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("create", "list", "revoke"), help="what to do")
    add("id", nargs="?", metavar="ID", help="the token to revoke, as `list` names it")
    target = parser.add_mutually_exclusive_group()
    text = f"the server's data folder, running or not (default: {default_path()})"
    target.add_argument("--data", metavar="DIR", help=text)
    target.add_argument("--url", help="a running server, which needs a token")
    reading.add_zone_option(parser)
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


def run(args: argparse.Namespace) -> int:
    if (args.action == "revoke") != bool(args.id):
        raise BadInput("`revoke` takes a token's id, and the other actions take none")
    zone = parse_zone(args.tz)
    argument = _wanted(args) if args.action == "create" else args.id
    with _manager(args) as actions:
        answer = actions[args.action](argument)
    if args.format == "json":
        print_json(answer)
    elif args.action == "create":
        print(answer["token"])
        print(f"This is token {answer['id']}. It cannot be shown again.", file=sys.stderr)
    elif args.action == "list":
        header = ("id", "role", "name", "for", "created", "expires")
        show = print_csv if args.format == "csv" else print_table
        show(header, (_row(token, zone) for token in answer["tokens"]))
    return 0


def _wanted(args: argparse.Namespace) -> dict[str, Any]:
    if not args.role:
        raise BadInput(f"give the token's --role: {', '.join(ROLES)}")
    try:
        hosts = None if args.for_hosts is None else list(expand_hosts(args.for_hosts))
    except ValueError:
        raise BadInput(f"'{args.for_hosts}' is not a list of hosts, as node[001-064] is") from None
    named = {name: getattr(args, name) for name in ("role", "name", "user", "all_jobs")}
    return {**named, "hosts": hosts, "lifetime_s": args.expires and parse_duration(args.expires)}


@contextmanager
def _manager(args: argparse.Namespace) -> Iterator[dict[str, Callable[[Any], Any]]]:
    if args.url:
        request = remote_of(args).request
        yield {
            "create": lambda asked: request("tokens", orjson.dumps(asked), "application/json"),
            "list": lambda _: request("tokens"),
            "revoke": lambda id: request(f"tokens?id={urllib.parse.quote(id)}", method="DELETE"),
        }
        return
    folder = Folder(args.data or default_path(), databases.from_args(args))
    if args.action == "create" and not folder.has_data:
        with folder.writing("`fastcol token`"):
            print(f"{folder.path} is a new data folder.", file=sys.stderr)
    with closing(folder.open_catalog()) as catalog:
        yield {
            "create": lambda asked: create_token(catalog.tokens, _OWNER, asked),
            "list": lambda _: list_tokens(catalog.tokens, _OWNER),
            "revoke": lambda id: revoke_token(catalog.tokens, _OWNER, id),
        }


def _row(token: dict[str, Any], zone: tzinfo) -> list[str | None]:
    hosts = token["hosts"] or []
    more = f" and {len(hosts) - HOSTS_SHOWN} more" if len(hosts) > HOSTS_SHOWN else ""
    bound = "all jobs" if token["all_jobs"] else ", ".join(hosts[:HOSTS_SHOWN]) + more
    times = (token["created"], token["expires"])
    dates = [when and format_time(when, zone) for when in times]
    return [token["id"], token["role"], token["name"], token["user"] or bound or None, *dates]
