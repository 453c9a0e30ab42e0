"""What an admin changes about alerts: windows, resolved incidents, and decisions on actions."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from aiohttp import web
from msgspec import UNSET, Meta, Struct, UnsetType, field

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.http.api import Api
from fastcol_server.core.http.auth import Permission, caller_of
from fastcol_server.core.http.bodies import read_json, require_type
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.endpoints import Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.util.fields import Identifier, Name, check_identifier, convert
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.core.util.schema import JSON, EndpointSpec, Parameter
from fastcol_server.core.util.times import format_duration, parse_time, parse_zone
from fastcol_server.core.util.wording import first_few
from fastcol_server.features.alerts.endpoints import NUMBER_MAX, described_window
from fastcol_server.features.alerts.specs import ACTION, WINDOW
from fastcol_server.features.alerts.tables.actions import Actions
from fastcol_server.features.alerts.tables.audit import Audit
from fastcol_server.features.alerts.tables.incidents import Incidents
from fastcol_server.features.alerts.tables.maintenance import NAMED, Maintenance, Window
from fastcol_server.features.alerts.tables.repairs import Repair


class NewWindow(Struct, forbid_unknown_fields=True):
    to: str | int
    reason: Identifier
    start: str | int = field(name="from", default="now")
    tz: Identifier = "UTC"
    hosts: Annotated[list[Identifier], Meta(max_length=limits.HOSTS_IN_JOB)] = field(
        default_factory=list
    )
    where: dict[Name, Identifier] = field(default_factory=dict)
    site: bool = False
    allow_unknown: bool = False


class Numbered(Struct, forbid_unknown_fields=True):
    id: Annotated[int, Meta(ge=0, le=NUMBER_MAX)]


class Resolution(Numbered):
    reason: Identifier | UnsetType = UNSET


class Decision(Numbered):
    approve: bool


def _set_window(planner: Planner, who: str, body: NewWindow) -> Json:
    catalog, now = planner.catalog, int(planner.clock())
    for name in (*body.hosts, *body.where.values()):
        check_identifier(name, "a host's name or a label's value")
    if bool(body.hosts or body.where) == body.site:
        raise BadInput("a window covers either some hosts, by name or label, or the whole site")
    start, end = (parse_time(str(one), parse_zone(body.tz), now) for one in (body.start, body.to))
    start = max(start, now)  # the past has already paged
    if not 0 < end - start <= limits.MAINTENANCE_S:
        longest = format_duration(limits.MAINTENANCE_S)
        raise BadInput(
            f"a window must end in the future, after its start and within {longest} of it"
        )
    if len(catalog[Maintenance].find(EVERYTHING, now)) >= limits.MAINTENANCE_WINDOWS:
        raise BadInput(f"there are already {limits.MAINTENANCE_WINDOWS} windows; end some first")
    reason = check_identifier(body.reason, "the reason")
    window = Window(0, start, end, body.hosts, body.where, reason, who)
    if (unknown := _unknown(planner, window)) and not body.allow_unknown:
        raise BadInput(_no_match(unknown))
    with catalog.transaction():
        window = catalog[Maintenance].add(window, now)
    return {**described_window(window), "unknown": unknown}


def _unknown(planner: Planner, window: Window) -> list[str]:
    """The names and labels that would mute nothing."""
    parts = [span.labels for span in planner.catalog.entities.label_index().spans]
    parts += [{"host": sender["host"]} for sender in planner.catalog.senders.find(EVERYTHING)]
    hosts = {name for part in parts for name in (part["host"], short_name(part["host"]))}
    unknown = [host for host in window.hosts if host not in hosts]
    if named := set(window.hosts):
        parts = [part for part in parts if named & {part["host"], short_name(part["host"])}]
    if window.where and not any(map(window.fits, parts)):
        unknown.append(" with ".join(f"{name}={value}" for name, value in window.where.items()))
    return unknown


def _no_match(unknown: list[str]) -> str:
    names = first_few(unknown, NAMED)
    if len(unknown) == 1 and names.isdecimal():
        return (
            f"no host is called {names}. Name the hosts to mute; to end incident {names}, use "
            f"`fastcol alerts resolve {names}`"
        )
    return (
        f"nothing matches {names}. For hosts that have yet to report, give --allow-unknown "
        "('allow_unknown' in the API)"
    )


def _resolve(planner: Planner, who: str, body: Resolution) -> Json:
    """The next evaluation ends the alerts, since it alone writes them."""
    catalog, now, number = planner.catalog, int(planner.clock()), body.id
    reason = "" if body.reason is UNSET else check_identifier(body.reason, "the reason")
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


def _end_window(planner: Planner, who: str, body: Numbered) -> Json:
    with planner.catalog.transaction():
        window = planner.catalog[Maintenance].end(body.id, who, int(planner.clock()))
    return described_window(window)


def _decide(planner: Planner, who: str, body: Decision) -> Json:
    with planner.catalog.transaction():
        action = planner.catalog[Actions].decide(body.id, body.approve, who, int(planner.clock()))
    return action.described()


@dataclass(frozen=True)
class Change:
    """A route for admins. `fastcol alerts --data` calls it too."""

    apply: Callable[[Planner, str, Any], Json]
    spec: EndpointSpec

    def __call__(self, planner: Planner, who: str, body: Any) -> Json:
        if type(body) is dict:
            # A URL and a command line give the id as text, and a clock gives fractions.
            if re.fullmatch("[0-9]{1,12}", str(body.get("id"))):
                body = body | {"id": int(body["id"])}
            body = body | {k: str(body[k]) for k in ("from", "to") if type(body.get(k)) is float}
        return self.apply(planner, who, convert(body, self.spec.body or Numbered))


_SET_WINDOW = EndpointSpec(
    "Set a window for some hosts, or for the site", {**WINDOW, "unknown": [str]}, body=NewWindow
)
_END_WINDOW = EndpointSpec(
    "End a window", WINDOW, {"id": Parameter("The window's number", int, required=True)}
)
_DECIDE = EndpointSpec("Approve or reject an action", ACTION, body=Decision)
_RESOLVE = EndpointSpec(
    "End an incident's alerts, at the next evaluation", {"incident alerts": int}, body=Resolution
)
CHANGES = {
    ("POST", "maintenance"): Change(_set_window, _SET_WINDOW),
    ("DELETE", "maintenance"): Change(_end_window, _END_WINDOW),
    ("POST", "actions"): Change(_decide, _DECIDE),
    ("POST", "resolve"): Change(_resolve, _RESOLVE),
}


async def _handle(planner: Planner, change: Change, request: web.Request) -> web.Response:
    body: Any = dict(request.query)
    if change.spec.body:
        require_type(request, JSON)
        body = await read_json(request)
    who = caller_of(request).name
    return web.json_response(await asyncio.to_thread(change, planner, who, body))


def add_routes(api: Api) -> None:
    for (method, name), change in CHANGES.items():
        handler = partial(_handle, api.planner, change)
        api.add(method, f"/api/v1/{name}", Permission.ADMIN, handler, change.spec)
