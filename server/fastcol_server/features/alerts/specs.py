"""The parameters and answers of the endpoints for incidents, maintenance and the site's grade."""

from fastcol_server.core.query.specs import usual
from fastcol_server.core.util.schema import (
    TEXT,
    WHOLE,
    EndpointSpec,
    Parameter,
    fields_of,
    named,
    nullable,
    one_of,
)
from fastcol_server.features.alerts.tables.actions import Action
from fastcol_server.features.alerts.tables.incidents import Alert, Incident
from fastcol_server.features.alerts.tables.maintenance import Window

LEVELS = ("blind", "monitored", "correlated", "proactive", "closed loop")

_VERDICT = {"layer summary": str, "cause component advice": TEXT}
_JOB = {"job": str, "cluster user": TEXT, "start": int}
_INCIDENT = {
    "incident": int,
    **fields_of(Incident, "number", "explained", "told"),
    "verdict": nullable({**_VERDICT, "job": TEXT}),
    "jobs": [{**_JOB, "verdict?": _VERDICT}],
    "actions": [{"action": int, "host state": str}],
}
_ALERT = {
    **fields_of(Alert, "number", "incident", "key", "entity"),
    "events": [{"time": int, "what": str}],
    "jobs": [_JOB],
}
ACTION = named("Action", {"action": int, **fields_of(Action, "number", "alert", "template")})
_ENTRY = named(
    "AuditEntry",
    {"entry time": int, "who what detail": str, "host": TEXT, "incident action": WHOLE},
)
WINDOW = {"window from to": int, **fields_of(Window, "number", "start", "end"), "covers": str}

ALERTING = EndpointSpec(
    "The rules and destinations, as of the latest evaluation",
    {
        "running": bool,
        "time": WHOLE,
        "every_s": float,
        "rules": [{"rule title type severity": str, "over_s firing": int, "problem": TEXT}],
        "destinations": [{"kind address": str, "problem": TEXT, "delivered": WHOLE}],
        "loop": one_of(("off", "dry run", "on")),
    },
)
INCIDENTS = EndpointSpec(
    "The open incidents, and with a range the resolved ones too",
    {"incidents": [named("Incident", _INCIDENT)], "truncated": bool},
    usual("from to tz limit"),
)
INCIDENT = EndpointSpec(
    "One incident, with its alerts and what was done",
    {**_INCIDENT, "members": [_ALERT], "actions": [ACTION], "audit": [_ENTRY]},
    {"id": Parameter("The incident's number", int, required=True)},
)
MAINTENANCE = EndpointSpec(
    "The maintenance windows; with no range, those yet to end",
    {"windows": [WINDOW]},
    usual("from to tz"),
)
ACTIONS = EndpointSpec(
    "The closed loop's actions for open incidents, and those since `from`",
    {"actions": [ACTION]},
    usual("from tz"),
)
AUDIT = EndpointSpec(
    "Who decided what, newest first",
    {"entries": [_ENTRY], "truncated": bool},
    usual("from to tz limit"),
)
SITE = EndpointSpec(
    "A grade for the installation, and its next step",
    {
        "level": int,
        "name": one_of(LEVELS),
        "next_step": TEXT,
        "checks": [{"level": int, "check found": str, "met": bool, "step": TEXT}],
    },
)
