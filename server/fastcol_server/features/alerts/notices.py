"""When an incident is worth a notice, and what the notice says."""

import html
from collections.abc import Iterator

from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.features.alerts.tables.actions import ASKING
from fastcol_server.features.alerts.tables.incidents import Incident, Incidents, Json

FIRING, RESOLVED, MUTED = "firing", "resolved", "muted"
UPDATE_AFTER_S = 300


def notice_for(incident: Incident, now: int, simulated: bool) -> Json | None:
    """It notes in the incident what has been told. One that was always muted gets no notice."""
    told = incident.told or {}
    status = RESOLVED if incident.resolved else MUTED if incident.muted else FIRING
    verdict = incident.verdict or {}
    urgent = [status, incident.severity, [[a["action"], a["state"]] for a in incident.actions]]
    news = [incident.alerts, verdict.get("layer"), verdict.get("component")]
    if status != FIRING and (not told or told["status"] == status):
        return None
    if urgent == told.get("urgent") and (
        news == told["news"] or 0 <= now - told["time"] < UPDATE_AFTER_S
    ):
        return None
    # To Alertmanager other labels are another alert, so they change only with the severity.
    before = told["labels"] if told.get("status") == FIRING else None
    labels = _labels(incident, simulated) if status == FIRING else None
    if before and labels and before["severity"] == labels["severity"]:
        labels = before
    incident.told = {
        "time": now,
        "status": status,
        "labels": labels,
        "urgent": urgent,
        "news": news,
    }
    return {
        "status": status,
        "time": now,
        "simulated": simulated,
        "incident": incident.described(),
        "ends": before if before != labels else None,
    }


def _labels(incident: Incident, simulated: bool) -> dict[str, str]:
    labels = {
        "alertname": incident.rule,
        "severity": incident.severity,
        "incident": str(incident.number),
        "host": incident.host,
        "cluster": incident.cluster,
        "simulated": "true" if simulated else None,
    }
    return {name: value for name, value in labels.items() if value}


def annotations(incident: Json, simulated: bool) -> dict[str, str]:
    verdict = incident["verdict"] or {}
    jobs = ", ".join(job["job"] for job in incident["jobs"])
    lines = [
        f"{incident['summary']}.",
        verdict.get("job") and f"Verdict on job {verdict['job']}: {verdict['summary']}",
        verdict.get("advice") and f"What to try: {verdict['advice']}",
        incident["firing"] > 1 and f"{incident['firing']:,} alerts are firing.",
        jobs and f"Jobs: {jobs}.",
        *map(_action, incident["actions"]),
    ]
    found = {
        "summary": "[simulated] " * simulated + f"{incident['title']}: {incident['place']}",
        "description": " ".join(filter(None, lines)),
        "layer": verdict.get("layer"),
        "component": verdict.get("component"),
    }
    return {name: str(value) for name, value in found.items() if value}


def _action(action: Json) -> str:
    state = "waits for approval" if action["state"] == ASKING else f"is {action['state']}"
    return f"Action {action['action']} on {action['host']} {state}."


def chat_text(notice: Json, link: str) -> str:
    """Escaped as chat services ask, so that a host cannot be named <!channel>."""
    incident = notice["incident"]
    words = annotations(incident, notice["simulated"])
    state = incident["severity"] if notice["status"] == FIRING else notice["status"]
    detail = words["description"] if notice["status"] == FIRING else incident["muted"]
    lines = f"[{state}] Incident {incident['incident']}: {words['summary']}", detail, link
    return html.escape("\n".join(filter(None, lines)), quote=False)


class Notices:
    """The `NoticeQueue` that destinations read."""

    annotations, chat_text = staticmethod(annotations), staticmethod(chat_text)

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._incidents = catalog, catalog[Incidents]

    def after(self, number: int, most: int) -> list[Json]:
        return self._incidents.notices(number, most)

    def last_number(self) -> int:
        return self._incidents.last_notice()

    def firing(self) -> Iterator[tuple[Json, Json]]:
        for incident in self._incidents.open(EVERYTHING):
            if labels := (incident.told or {}).get("labels"):
                yield labels, incident.described()

    def is_simulated(self) -> bool:
        return self._catalog.simulated

    def state(self, destination: str) -> Json:
        return self._incidents.state(destination)

    def save_state(self, destination: str, state: Json) -> None:
        with self._catalog.transaction():
            self._incidents.set_state(destination, state)
