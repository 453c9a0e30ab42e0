"""`fastcol alerts`."""

import argparse
import os
import pwd
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from typing import Any

from fastcol.cli.values import duration, label
from fastcol.errors import BadInput
from fastcol.terminal import printable
from fastcol_server.core.cli import options
from fastcol_server.core.cli.output import SIMULATED, print_json, print_notes, print_records
from fastcol_server.core.cli.target import as_pairs, open_source, remote_of, send
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.query.endpoints import Json
from fastcol_server.core.util import times
from fastcol_server.core.util.hostnames import expand_hosts
from fastcol_server.features.alerts.api import CHANGES
from fastcol_server.features.jobs.cli.job import why_command

ALERTS_SHOWN = 12  # a storm's hundreds would push the verdict off the screen
# By the name of an answer's list.
_COLUMNS = {
    "incidents": (
        *("incident", "state", "opened", "resolved", "place", "title", "alerts", "layer", "jobs"),
    ),
    "members": ("since", "until", "rule", "severity", "place", "summary", "note"),
    "events": ("time", "place", "what"),
    "actions": ("action", "incident", "host", "state", "mode", "command", "note", "evidence"),
    "entries": ("time", "who", "what", "host", "incident", "action", "detail"),
    "rules": ("rule", "type", "severity", "over", "firing", "title", "problem"),
    "windows": ("window", "from", "to", "covers", "reason", "who"),
}
# The cells that are not just a field.
_DERIVED: dict[str, Callable[[Json], Json]] = {
    "incidents": lambda one: {
        "state": _state(one),
        "layer": (one["verdict"] or {}).get("layer"),
        "jobs": " ".join(job["job"] for job in one["jobs"]) or None,
    },
    "members": lambda one: {"note": one["ended"] or one["muted"]},
    "actions": lambda one: {
        "mode": "dry run" if one["dry_run"] else "real",
        "command": shlex.join(one["command"]),
    },
    "rules": lambda one: {"over": times.format_duration(one["over_s"])},
}
# A verb's endpoint, and the list in its answer.
_LISTS = {
    "list": ("incidents", "incidents"),
    "rules": ("alerting", "rules"),
    "windows": ("maintenance", "windows"),
    "actions": ("actions", "actions"),
    "audit": ("audit", "entries"),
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
    options.add_common_options(parser)
    text = "ISO 8601, epoch seconds or -7d; a list then has what has ended too"
    options.add_period_options(parser, text, "not included")
    add = parser.add_argument_group("for mute").add_argument
    text = "such as 4h, in place of --to"
    add("--for", dest="duration", metavar="DURATION", type=duration, help=text)
    add("--reason", help="what the maintenance is for; for resolve, what was done")
    text = "the hosts that have this label, or the parts, as with uuid=GPU-..."
    add("--where", metavar="NAME=VALUE", type=label, action="append", default=[], help=text)
    add("--whole-site", action="store_true", help="every host and switch")
    add("--allow-unknown", action="store_true", help="take hosts that have yet to report")


def run(args: argparse.Namespace) -> None:
    verb, zone = args.verb, times.parse_zone(args.tz)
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
        return
    if verb == "mute":
        answer = _change(args, "POST", "maintenance", _window(args, zone))
        until = times.format_time(answer["to"], zone)
        message = f"Window {answer['window']} mutes {answer['covers']} until {until}."
        if unknown := answer["unknown"]:
            print_notes(f"No data is known of {', '.join(unknown[:8])}.")
    elif verb == "resolve":
        body = {"id": args.subject} | ({"reason": args.reason} if args.reason else {})
        answer = _change(args, "POST", "resolve", body)
        message = f"Incident {answer['incident']} ends at the next check of the rules."
        message += " A fault that is still there opens a new one."
    elif verb == "unmute":
        answer = _change(args, "DELETE", "maintenance", {"id": args.subject})
        message = f"Window {answer['window']} has ended."
    else:
        body = {"id": args.subject, "approve": verb == "approve"}
        answer = _change(args, "POST", "actions", body)
        outcome = "approved as a dry run" if answer["dry_run"] else "approved"
        outcome = outcome if verb == "approve" else "rejected"
        message = f"Action {answer['action']} is {outcome}: {shlex.join(answer['command'])}"
    if args.format == "json":
        print_json(answer)
    else:
        print(printable(message))


def _read(args: argparse.Namespace, zone: tzinfo) -> None:
    endpoint, rows = _LISTS.get(args.verb, ("incident", "members"))
    pairs = as_pairs(options.period(args, zone))
    with open_source(args) as ask:
        answer = ask(endpoint, [("id", args.subject)] if args.subject else pairs)
        status = ask("alerting", [])
    if args.format == "json":
        print_json(answer)
    elif args.format == "table" and args.verb == "show":
        _show(answer, zone)
    else:
        _print(args.format, rows, answer[rows], zone)
    failing = (one for one in status["destinations"] if one["problem"])
    states = {action["state"] for one in answer.get("incidents", ()) for action in one["actions"]}
    print_notes(
        answer["simulated"] and SIMULATED,
        answer.get("truncated") and "There are more; narrow it with --from and --to.",
        not status["running"] and "No server is checking the rules now.",
        *(f"The {one['kind']} at {one['address']}: {one['problem']}." for one in failing),
        "asking" in states and "An action waits for approval: see `fastcol alerts actions`.",
    )


def _print(form: str, name: str, records: list[Json], zone: tzinfo) -> None:
    if derive := _DERIVED.get(name):
        records = [one | derive(one) for one in records]
    print_records(form, _COLUMNS[name], records, zone)


def _state(incident: Json) -> Any:
    if incident["resolved"]:
        return "resolved"
    return "muted" if incident["muted"] else incident["severity"]


def _show(incident: Json, zone: tzinfo) -> None:
    verdict = incident["verdict"]
    ends = (incident[name] for name in ("opened", "resolved") if incident[name])
    lines = [
        f"Incident {incident['incident']}: {incident['title']}: {incident['place']}",
        f"State:   {_state(incident)}" + f" ({incident['muted']})" * bool(incident["muted"]),
        f"Time:    {' to '.join(times.format_time(end, zone) for end in ends)}",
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
    for name, rows in (
        ("members", incident["members"][:ALERTS_SHOWN]),
        ("events", sorted(events, key=lambda one: one["time"])),
        ("actions", incident["actions"]),
        ("entries", incident["audit"][::-1]),
    ):
        if rows:
            print()
            _print("table", name, rows, zone)
        if name == "members" and (left := incident["alerts"] - len(rows)) > 0:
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
    start = times.parse_time(args.start or "now", zone, now)
    length = args.duration and times.parse_duration(args.duration)
    end = times.parse_time(args.end, zone, now) if args.end else start + length
    covers = {"hosts": hosts, "where": dict(args.where), "site": args.whole_site}
    covers |= {"allow_unknown": True} if args.allow_unknown else {}
    return {**covers, "from": start if args.start else "now", "to": end, "reason": args.reason}


def _change(args: argparse.Namespace, method: str, name: str, body: Json) -> Any:
    if args.data:
        who = str(os.getuid())
        with suppress(KeyError):
            who = pwd.getpwuid(os.getuid()).pw_name
        with Folder(args.data, args.features).reading() as planner:
            return CHANGES[method, name](planner, f"{who} on the server", body)
    id, sent = (body["id"], None) if method == "DELETE" else (None, body)
    return send(remote_of(args), method, name, id, sent)
