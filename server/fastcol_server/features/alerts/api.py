"""What an admin changes about alerts: windows, resolved incidents, and decisions on actions."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web

from fastcol import limits
from fastcol.cli.values import is_name
from fastcol.errors import BadInput
from fastcol_server.core.http.api import Api
from fastcol_server.core.http.auth import Permission, caller_of
from fastcol_server.core.http.bodies import read_json
from fastcol_server.core.ingest.fields import identifier, shown
from fastcol_server.core.inventory.repairs import Repair
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.endpoints import Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.util.times import format_duration, parse_time, parse_zone
from fastcol_server.features.alerts.endpoints import NUMBER_MAX, described_window
from fastcol_server.features.alerts.tables.actions import Actions
from fastcol_server.features.alerts.tables.audit import Audit
from fastcol_server.features.alerts.tables.incidents import Incidents
from fastcol_server.features.alerts.tables.maintenance import NAMED, Maintenance, Window
from fastcol_server.features.jobs.tables.merge import short_name

Change = Callable[[Planner, str, Any], Json]  # with who asks, and what


def set_window(planner: Planner, who: str, asked: Any) -> Json:
    _require_keys(asked, "hosts", "where", "site", "from", "to", "tz", "reason", "allow_unknown")
    catalog, now = planner.catalog, int(planner.clock())
    hosts, where = asked.get("hosts", []), asked.get("where", {})
    if type(hosts) is not list or len(hosts) > limits.HOSTS_IN_JOB:
        raise BadInput(f"'hosts' must be an array of up to {limits.HOSTS_IN_JOB} names")
    if type(where) is not dict or not all(map(is_name, where)):
        raise BadInput("'where' must be an object of labels and their values")
    for name in (*hosts, *where.values()):
        identifier(name, "a host's name or a label's value")
    if bool(hosts or where) == (asked.get("site") is True):
        raise BadInput("a window covers either some hosts, by name or label, or the whole site")
    if "to" not in asked:
        raise BadInput("a window needs an end")
    zone = parse_zone(identifier(asked.get("tz", "UTC"), "'tz'"))
    start, end = (parse_time(str(asked.get(name, now)), zone, now) for name in ("from", "to"))
    start = max(start, now)  # the past has already paged
    if not 0 < end - start <= limits.MAINTENANCE_S:
        longest = format_duration(limits.MAINTENANCE_S)
        raise BadInput(
            f"a window must end in the future, after its start and within {longest} of it"
        )
    if len(catalog[Maintenance].find(EVERYTHING, now)) >= limits.MAINTENANCE_WINDOWS:
        raise BadInput(f"there are already {limits.MAINTENANCE_WINDOWS} windows; end some first")
    window = Window(0, start, end, hosts, where, identifier(asked.get("reason"), "the reason"), who)
    if (unknown := _unknown(planner, window)) and asked.get("allow_unknown") is not True:
        raise BadInput(_no_match(unknown))
    with catalog.transaction():
        window = catalog[Maintenance].add(window, now)
    return {**described_window(window), "unknown": unknown}


def _unknown(planner: Planner, window: Window) -> list[str]:
    """The names and labels that would mute nothing."""
    parts = [span.labels for span in planner.catalog.entities.directory().spans]
    parts += [{"host": sender["host"]} for sender in planner.catalog.senders.find(EVERYTHING)]
    hosts = {name for part in parts for name in (part["host"], short_name(part["host"]))}
    unknown = [host for host in window.hosts if host not in hosts]
    if named := set(window.hosts):
        parts = [part for part in parts if named & {part["host"], short_name(part["host"])}]
    if window.where and not any(map(window.fits, parts)):
        unknown.append(" with ".join(f"{name}={value}" for name, value in window.where.items()))
    return unknown


def _no_match(unknown: list[str]) -> str:
    names = ", ".join(unknown[:NAMED]) + f" and {len(unknown) - NAMED} more" * (
        len(unknown) > NAMED
    )
    if len(unknown) == 1 and names.isdecimal():
        return (
            f"no host is called {names}. Name the hosts to mute; to end incident {names}, use "
            f"`fastcol alerts resolve {names}`"
        )
    return (
        f"nothing matches {names}. For hosts that have yet to report, give --allow-unknown "
        "('allow_unknown' in the API)"
    )


def resolve(planner: Planner, who: str, asked: Any) -> Json:
    """The next round ends the alerts, since it alone writes them."""
    _require_keys(asked, "id", "reason")
    catalog, now, number = planner.catalog, int(planner.clock()), _number(asked)
    reason = identifier(asked["reason"], "the reason") if "reason" in asked else ""
    if not (incident := catalog[Incidents].one(EVERYTHING, number)):
        raise BadInput(f"there is no incident {number}")
    if incident.resolved:
        raise BadInput(f"incident {number} is resolved already")
    alerts = [one for one in catalog[Incidents].firing(EVERYTHING) if one.incident == number]
    how = f"resolved by {who}" + f": {reason}" * bool(reason)
    with catalog.transaction():
        for alert in alerts:
            time = max([now, *(event["time"] for event in alert.events)])  # by the host's clock
            repair = Repair(alert.key, alert.rule, time, how, str(alert.number))
            catalog[Incidents].repairs.save([repair])
        catalog[Audit].add(now, who, "resolved", reason or incident.title, incident.host, number)
    return {"incident": number, "alerts": len(alerts)}


def end_window(planner: Planner, who: str, asked: Any) -> Json:
    _require_keys(asked, "id")
    with planner.catalog.transaction():
        window = planner.catalog[Maintenance].end(_number(asked), who, int(planner.clock()))
    return described_window(window)


def decide(planner: Planner, who: str, asked: Any) -> Json:
    _require_keys(asked, "id", "approve")
    if type(approve := asked.get("approve")) is not bool:
        raise BadInput("'approve' must be true or false")
    with planner.catalog.transaction():
        action = planner.catalog[Actions].decide(_number(asked), approve, who, int(planner.clock()))
    return action.described()


CHANGES: dict[tuple[str, str], Change] = {
    ("POST", "maintenance"): set_window,
    ("DELETE", "maintenance"): end_window,
    ("POST", "actions"): decide,
    ("POST", "resolve"): resolve,
}


def _require_keys(asked: Any, *keys: str) -> None:
    if type(asked) is not dict or not asked.keys() <= {*keys}:
        raise BadInput(f"the request must be an object with some of {', '.join(keys)}")


def _number(asked: Json) -> int:
    text = str(asked.get("id"))
    if not (text.isascii() and text.isdigit() and len(text) <= len(str(NUMBER_MAX))):
        raise BadInput(f"'id' must be a whole number, not {shown(asked.get('id'))}")
    return int(text)


async def _handle(planner: Planner, change: Change, request: web.Request) -> web.Response:
    asked: Any = dict(request.query)
    if request.method == "POST":
        # A page on another site cannot send this type without the server's consent.
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="the content type must be application/json")
        asked = await read_json(request)
    who = caller_of(request).name
    return web.json_response(await asyncio.to_thread(change, planner, who, asked))


def add_routes(api: Api) -> None:
    for (method, name), change in CHANGES.items():
        api.auth.add(
            method, f"/api/v1/{name}", Permission.ADMIN, partial(_handle, api.planner, change)
        )
