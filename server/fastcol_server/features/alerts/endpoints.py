"""The endpoints for incidents, maintenance windows and the closed loop."""

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.util.times import LAST_SECOND
from fastcol_server.features.alerts import specs
from fastcol_server.features.alerts.tables.actions import FAILED, WAITING, Actions
from fastcol_server.features.alerts.tables.audit import Audit
from fastcol_server.features.alerts.tables.incidents import Alert, Incidents
from fastcol_server.features.alerts.tables.maintenance import Maintenance, Window

STATUS = "status"  # what the latest evaluation has left in the catalog
STALE_EVALUATIONS = 8
ALERTS_LISTED = 1000
NUMBER_MAX = 10**11 - 1


def alerting_status(catalog: Catalog, now: float) -> Json:
    status: Json = {"time": None, "every_s": 0, "rules": [], "destinations": [], "loop": "off"}
    status |= catalog[Incidents].state(STATUS)
    lapse = (status["time"] or 0) + max(30, STALE_EVALUATIONS * status["every_s"])
    return {"running": now < lapse, **status}


def described_window(window: Window) -> Json:
    fields = window._asdict()
    named = {"window": fields.pop("number"), "from": fields.pop("start"), "to": fields.pop("end")}
    return {**named, **fields, "covers": window.covers}


def _described_alert(alert: Alert) -> Json:
    hidden = ("key", "entity", "incident", "number")
    return {name: value for name, value in vars(alert).items() if name not in hidden}


def _alerting(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    return alerting_status(planner.catalog, planner.clock())


def _incidents(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    """With no range, those that are open."""
    incidents, (start, end) = planner.catalog[Incidents], parameters.range()
    most = parameters.count("limit", 1000, limits.INCIDENTS_LISTED)
    found = [one for one in incidents.open(scope) if one.opened < (end or LAST_SECOND)]
    found.sort(key=lambda one: (bool(one.muted), one.severity, -one.number))
    if start is not None or end is not None:
        found += incidents.resolved(scope, start or 0, end or LAST_SECOND, most + 1)
    return {"incidents": [one.described() for one in found[:most]], "truncated": len(found) > most}


def _incident(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    if not parameters.one("id"):
        raise BadInput("name the incident with 'id'")
    catalog, number = planner.catalog, parameters.count("id", 0, NUMBER_MAX)
    if not (incident := catalog[Incidents].one(scope, number)):
        raise BadInput(f"there is no incident {number}")
    alerts = catalog[Incidents].alerts_of(scope, number, ALERTS_LISTED)
    return {
        **incident.described(),
        "members": list(map(_described_alert, alerts)),
        "actions": [action.described() for action in catalog[Actions].of_incident(scope, number)],
        "audit": catalog[Audit].find(scope, 0, LAST_SECOND, ALERTS_LISTED, number),
    }


def _maintenance(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    """With no range, those that have yet to end."""
    start, end = parameters.range()
    since = int(planner.clock()) if start is None else start
    found = planner.catalog[Maintenance].find(scope, since)
    return {"windows": [described_window(one) for one in found if one.start < (end or LAST_SECOND)]}


def _actions(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    """Those of open incidents, and those since `from`. What waits for someone comes first."""
    start = parameters.time("from")
    found = planner.catalog[Actions].find(scope, LAST_SECOND if start is None else start)
    found.sort(key=lambda one: (one.state not in (*WAITING, FAILED), -one.number))
    return {"actions": [action.described() for action in found[: limits.INCIDENTS_LISTED]]}


def _audit(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    most = parameters.count("limit", 1000, limits.EVENTS_LISTED)
    found = planner.catalog[Audit].find(scope, *parameters.period(), most + 1)
    return {"entries": found[:most], "truncated": len(found) > most}


ENDPOINTS = {
    "alerting": Endpoint(specs.ALERTING, _alerting),
    "incidents": Endpoint(specs.INCIDENTS, _incidents),
    "incident": Endpoint(specs.INCIDENT, _incident),
    "maintenance": Endpoint(specs.MAINTENANCE, _maintenance),
    "actions": Endpoint(specs.ACTIONS, _actions),
    "audit": Endpoint(specs.AUDIT, _audit),
}
