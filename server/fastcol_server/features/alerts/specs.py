"""Incidents, maintenance windows, the closed loop and the site's grade."""

from fastcol_server.core.http.common_specs import TEXT, WHOLE
from fastcol_server.core.util.schema import (
    EndpointSpec,
    Parameter,
    by_name,
    named,
    nullable,
    one_of,
)
from fastcol_server.features.alerts.site import LEVELS

_VERDICT = {"layer summary": str, "cause component advice": TEXT}
_JOB = {"job": str, "cluster user": TEXT, "start": int}
_INCIDENT = {
    "incident opened firing alerts": int,
    "rule title place severity summary": str,
    "host cluster muted": TEXT,
    "resolved": WHOLE,
    "verdict": nullable({**_VERDICT, "job": TEXT}),
    "jobs": [{**_JOB, "verdict?": _VERDICT}],
    "actions": [{"action": int, "host state": str}],
}
_ALERT = {
    "rule title severity kind place summary": str,
    "host layer metric peer muted ended": TEXT,
    "labels": by_name(str),
    "since": int,
    "until": WHOLE,
    "events": [{"time": int, "what": str}],
    "jobs": [_JOB],
}
_ACTION = named(
    "Action",
    {
        "action incident time": int,
        "host evidence state note": str,
        "dry_run": bool,
        "command": [str],
        "approver": TEXT,
        "ran": WHOLE,
    },
)
_ENTRY = named(
    "AuditEntry",
    {"entry time": int, "who what detail": str, "host": TEXT, "incident action": WHOLE},
)
_WINDOW = {"window from to": int, "hosts": [str], "where": by_name(str), "reason who covers": str}

ROUTES = {
    "GET /api/v1/alerting": EndpointSpec(
        "The rules and destinations, as of the latest round",
        {
            "running": bool,
            "time": WHOLE,
            "every_s": float,
            "rules": [{"rule title type severity": str, "over_s firing": int, "problem": TEXT}],
            "destinations": [{"kind address": str, "problem": TEXT, "delivered": WHOLE}],
            "loop": one_of(("off", "dry run", "on")),
        },
    ),
    "GET /api/v1/incidents": EndpointSpec(
        "The open incidents, and with a range the resolved ones too",
        {"incidents": [named("Incident", _INCIDENT)], "truncated": bool},
    ),
    "GET /api/v1/incident": EndpointSpec(
        "One incident, with its alerts and what was done",
        {**_INCIDENT, "members": [_ALERT], "actions": [_ACTION], "audit": [_ENTRY]},
        {"id": Parameter("The incident's number", int, required=True)},
    ),
    "POST /api/v1/resolve": EndpointSpec(
        "End an incident's alerts, in the next round",
        {"incident alerts": int},
        body={"id": int, "reason?": str},
    ),
    "GET /api/v1/maintenance": EndpointSpec(
        "The maintenance windows; with no range, those yet to end", {"windows": [_WINDOW]}
    ),
    "POST /api/v1/maintenance": EndpointSpec(
        "Set a window for some hosts, or for the site",
        {**_WINDOW, "unknown": [str]},
        body={
            "hosts?": [str],
            "where?": by_name(str),
            "site? allow_unknown?": bool,
            "from? to": str | int,
            "tz? reason": str,
        },
    ),
    "DELETE /api/v1/maintenance": EndpointSpec(
        "End a window", _WINDOW, {"id": Parameter("The window's number", int, required=True)}
    ),
    "GET /api/v1/actions": EndpointSpec(
        "The closed loop's actions for open incidents, and those since `from`",
        {"actions": [_ACTION]},
    ),
    "POST /api/v1/actions": EndpointSpec(
        "Approve or reject an action", _ACTION, body={"id": int, "approve": bool}
    ),
    "GET /api/v1/audit": EndpointSpec(
        "Who decided what, newest first", {"entries": [_ENTRY], "truncated": bool}
    ),
    "GET /api/v1/site": EndpointSpec(
        "A grade for the installation, and its next step",
        {
            "level": int,
            "name": one_of(LEVELS),
            "next_step": TEXT,
            "checks": [{"level": int, "check found": str, "met": bool, "step": TEXT}],
        },
    ),
}
