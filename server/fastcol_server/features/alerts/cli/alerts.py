"""`fastcol alerts`."""

import argparse
import os
import pwd
import shlex
import sys
import time
import urllib.parse
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import tzinfo
from typing import Any

import orjson

from fastcol.cli.options import add_format_option
from fastcol.cli.values import duration, label
from fastcol.errors import BadInput
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import Cell, print_csv, print_json, print_table, printable
from fastcol_server.core.cli.target import add_target_options, open_source, remote_of
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.util.times import (
    format_duration,
    format_time,
    parse_duration,
    parse_time,
    parse_zone,
)
from fastcol_server.features.alerts.api import CHANGES
from fastcol_server.features.jobs.cli.job import why_command
from fastcol_server.features.jobs.readers.hostlist import expand_hosts

Json = dict[str, Any]
Columns = dict[str, Callable[[Json], Cell] | None]  # with None, the field of that name

ALERTS_SHOWN = 12  # a storm's hundreds would push the verdict off the screen
_TIMES = ("time", "from", "to", "opened", "resolved", "since", "until", "ran")
_INCIDENTS: Columns = {
    "incident": None,
    "state": lambda one: _state(one),
    **dict.fromkeys(("opened", "resolved", "place", "title", "alerts")),
    "layer": lambda one: (one["verdict"] or {}).get("layer"),
    "jobs": lambda one: " ".join(job["job"] for job in one["jobs"]) or None,
}
_ALERTS: Columns = {
    **dict.fromkeys(("since", "until", "rule", "severity", "place", "summary")),
    "note": lambda one: one["ended"] or one["muted"],
}
_ACTIONS: Columns = {
    **dict.fromkeys(("action", "incident", "host", "state")),
    "mode": lambda one: "dry run" if one["dry_run"] else "real",
    "command": lambda one: shlex.join(one["command"]),
    **dict.fromkeys(("note", "evidence")),
}
_AUDIT: Columns = dict.fromkeys(("time", "who", "what", "host", "incident", "action", "detail"))
_RULES: Columns = {
    **dict.fromkeys(("rule", "type", "severity")),
    "over": lambda one: format_duration(one["over_s"]),
    **dict.fromkeys(("firing", "title", "problem")),
}
_WINDOWS: Columns = dict.fromkeys(("window", "from", "to", "covers", "reason", "who"))
# The question, its answer's list, and that list's columns.
_LISTS = {
    "list": ("incidents", "incidents", _INCIDENTS),
    "rules": ("alerting", "rules", _RULES),
    "windows": ("maintenance", "windows", _WINDOWS),
    "actions": ("actions", "actions", _ACTIONS),
    "audit": ("audit", "entries", _AUDIT),
}
_NUMBERED = {
    "show": "an incident",
    "resolve": "an incident",
    "unmute": "a window",
    "approve": "an action",
    "reject": "an action",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = (
        "list incidents (the default), show one, or resolve one that is repaired; list the "
        "rules; mute hosts for maintenance, list those windows or unmute one; list, approve or "
        "reject the closed loop's actions; or print the audit log"
    )
    verbs = ("list", "show", "resolve", "rules", "mute", "windows", "unmute", "actions", "approve")
    add("verb", nargs="?", choices=(*verbs, "reject", "audit"), default="list", help=text)
    text = "the number of an incident, window or action; for mute, hosts as in node[001-064]"
    add("subject", nargs="?", metavar="WHICH", help=text)
    add_target_options(parser)
    text = "ISO 8601, epoch seconds or -7d; a list then has what has ended too"
    add("--from", dest="start", metavar="TIME", help=text)
    add("--to", dest="end", metavar="TIME", help="not included")
    options.add_zone_option(parser)
    add_format_option(parser)
    add = parser.add_argument_group("for mute").add_argument
    add(
        "--for",
        dest="duration",
        metavar="DURATION",
        type=duration,
        help="such as 4h, in place of --to",
    )
    add("--reason", help="what the maintenance is for; for resolve, what was done")
    text = "the hosts that have this label, or the parts, as with uuid=GPU-..."
    add("--where", metavar="NAME=VALUE", type=label, action="append", default=[], help=text)
    add("--whole-site", action="store_true", help="every host and switch")
    add("--allow-unknown", action="store_true", help="take hosts that have yet to report")


def run(args: argparse.Namespace) -> int:
    verb, zone = args.verb, parse_zone(args.tz)
    if verb in _NUMBERED and not args.subject:
        raise BadInput(f"`{verb}` takes the number of {_NUMBERED[verb]}")
    if verb in _LISTS and args.subject:
        raise BadInput(f"`{verb}` takes no '{args.subject}'")
    if verb != "mute" and (args.where or args.duration or args.whole_site or args.allow_unknown):
        raise BadInput("--for, --where, --whole-site and --allow-unknown are for `mute`")
    if args.reason and verb not in ("mute", "resolve"):
        raise BadInput("--reason is for `mute` and `resolve`")
    if verb in _LISTS or verb == "show":
        _read(args, zone)
        return 0
    if verb == "mute":
        answer = _change(args, "POST", "maintenance", _window(args, zone))
        until = format_time(answer["to"], zone)
        told = f"Window {answer['window']} mutes {answer['covers']} until {until}."
        if unknown := answer["unknown"]:
            print(f"No data is known of {printable(', '.join(unknown[:8]))}.", file=sys.stderr)
    elif verb == "resolve":
        asked = {"id": args.subject} | ({"reason": args.reason} if args.reason else {})
        answer = _change(args, "POST", "resolve", asked)
        told = f"Incident {answer['incident']} ends at the next check of the rules."
        told += " A fault that is still there opens a new one."
    elif verb == "unmute":
        answer = _change(args, "DELETE", "maintenance", {"id": args.subject})
        told = f"Window {answer['window']} has ended."
    else:
        answer = _change(
            args, "POST", "actions", {"id": args.subject, "approve": verb == "approve"}
        )
        outcome = "approved as a dry run" if answer["dry_run"] else "approved"
        outcome = outcome if verb == "approve" else "rejected"
        told = f"Action {answer['action']} is {outcome}: {shlex.join(answer['command'])}"
    if args.format == "json":
        print_json(answer)
    else:
        print(printable(told))
    return 0


def _read(args: argparse.Namespace, zone: tzinfo) -> None:
    question, rows, columns = _LISTS.get(args.verb, ("incident", "members", _ALERTS))
    pairs = [(name, str(moment)) for name, moment in options.period(args, zone).items()]
    with open_source(args) as ask:
        answer = ask(question, [("id", args.subject)] if args.subject else pairs)
        status = ask("alerting", [])
    if args.format == "json":
        print_json(answer)
    elif args.format == "table" and args.verb == "show":
        _show(answer, zone)
    else:
        _print(print_csv if args.format == "csv" else print_table, columns, answer[rows], zone)
    notes = options.Notes()
    notes.add_if(answer["simulated"], options.SIMULATED)
    notes.add_if(answer.get("truncated"), "There are more; narrow it with --from and --to.")
    notes.add_if(not status["running"], "No server is checking the rules now.")
    for one in status["destinations"]:
        notes.add_if(one["problem"], f"The {one['kind']} at {one['address']}: {one['problem']}.")
    for incident in answer.get("incidents", ()):
        waits = any(action["state"] == "asking" for action in incident["actions"])
        notes.add_if(waits, "An action waits for approval: see `fastcol alerts actions`.")
    notes.print()


def _print(
    write: Callable[..., None], columns: Columns, rows: Sequence[Json], zone: tzinfo
) -> None:
    def cell(row: Json, name: str) -> Cell:
        value = way(row) if (way := columns[name]) else row[name]
        return format_time(int(value), zone) if name in _TIMES and value else value

    write(list(columns), [[cell(row, name) for name in columns] for row in rows])


def _state(incident: Json) -> str:
    return (
        "resolved"
        if incident["resolved"]
        else "muted"
        if incident["muted"]
        else incident["severity"]
    )


def _show(incident: Json, zone: tzinfo) -> None:
    verdict = incident["verdict"]
    times = (format_time(incident[name], zone) for name in ("opened", "resolved") if incident[name])
    lines = [
        f"Incident {incident['incident']}: {incident['title']}: {incident['place']}",
        f"State:   {_state(incident)}" + f" ({incident['muted']})" * bool(incident["muted"]),
        f"Time:    {' to '.join(times)}",
        f"Verdict: {_verdict(verdict) if verdict else 'none yet'}",
    ]
    lines += [f"To try:  {verdict['advice']}"] if verdict and verdict["advice"] else []
    if not incident["resolved"]:
        lines.append(f"To end:  `fastcol alerts resolve {incident['incident']}`, once repaired")
    for job in incident["jobs"]:
        user = job["user"] or "an unknown user"
        lines.append(f"Job:     {job['job']} of {user}; see `{why_command(job)}`")
        if "verdict" in job and job["job"] != (verdict or {}).get("job"):
            lines.append(f"         {job['verdict']['summary']}")
    events = [{**event, **one} for one in incident["members"] for event in one["events"]]
    print(*map(printable, lines), sep="\n")
    for columns, rows in (
        (_ALERTS, incident["members"][:ALERTS_SHOWN]),
        (dict.fromkeys(("time", "place", "what")), sorted(events, key=lambda one: one["time"])),
        (_ACTIONS, incident["actions"]),
        (_AUDIT, incident["audit"][::-1]),
    ):
        if rows:
            print()
            _print(print_table, columns, rows, zone)
        if columns is _ALERTS and (left := incident["alerts"] - len(rows)) > 0:
            print(f"and {left:,} more; --format csv lists them")


def _verdict(verdict: Json) -> str:
    component = f" ({verdict['component']})" if verdict["component"] else ""
    job = f"Job {verdict['job']}: " if verdict["job"] else ""
    return f"{verdict['layer']}{component}. {job}{verdict['summary']}"


def _window(args: argparse.Namespace, zone: tzinfo) -> Json:
    if bool(args.duration) == bool(args.end):
        raise BadInput("say when the window ends, with either --for or --to")
    if not args.reason:
        raise BadInput("give the window's --reason")
    if bool(args.subject or args.where) == args.whole_site:
        raise BadInput("name the hosts, or choose them with --where, or else give --whole-site")
    try:
        hosts = list(expand_hosts(args.subject or ""))
    except ValueError:
        raise BadInput(f"'{args.subject}' is not a list of hosts, as node[001-064] is") from None
    now = time.time()
    start = parse_time(args.start or "now", zone, now)
    end = parse_time(args.end, zone, now) if args.end else start + parse_duration(args.duration)
    covers = {"hosts": hosts, "where": dict(args.where), "site": args.whole_site}
    covers |= {"allow_unknown": True} if args.allow_unknown else {}
    return {**covers, "from": start if args.start else "now", "to": end, "reason": args.reason}


def _change(args: argparse.Namespace, method: str, name: str, asked: Json) -> Any:
    if args.data:
        who = str(os.getuid())
        with suppress(KeyError):
            who = pwd.getpwuid(os.getuid()).pw_name
        with Folder(args.data, args.features).reading() as planner:
            return CHANGES[method, name](planner, f"{who} on the server", asked)
    if method == "POST":
        return remote_of(args).request(name, orjson.dumps(asked), "application/json")
    return remote_of(args).request(f"{name}?{urllib.parse.urlencode(asked)}", method=method)
