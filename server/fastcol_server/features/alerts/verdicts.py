"""Asks why an incident's jobs are slow."""

import logging
import time
from collections.abc import Sequence

from fastcol.errors import FastcolError
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.util import deadline
from fastcol_server.features.alerts.grouping import Case
from fastcol_server.features.alerts.rules import CRITICAL
from fastcol_server.features.alerts.tables.incidents import Json
from fastcol_server.features.diagnosis.endpoints import ENDPOINTS
from fastcol_server.features.diagnosis.throughput import SLOW_FOR_S

log = logging.getLogger(__name__)

EVALUATION_S = 2  # after this, the other incidents wait for the next evaluation
JOB_S = 10
JOBS_ASKED = 2
BEFORE_S = 300  # a rule fires some minutes after its cause
AGAIN_AFTER_S = 120
SETTLED_S = 1800  # by then the evidence is in


def explain(planner: Planner, cases: Sequence[Case], now: int) -> None:
    began, answers = time.monotonic(), dict[tuple[str, ...], Json | None]()
    due = [case for case in cases if _is_due(case, now)]
    due.sort(key=lambda one: (one.incident.explained or 0, one.incident.severity != CRITICAL))
    for incident, alerts in due:
        since = min(alert.since for alert in alerts)
        start = (since - BEFORE_S) // 60 * 60
        for job in incident.jobs[:JOBS_ASKED]:
            key = job["job"], job["cluster"] or "", str(job["start"]), str(start)
            if key not in answers:
                if time.monotonic() - began > EVALUATION_S:
                    return
                answers[key] = _why(planner, key)
            # A slowdown must last before it counts, so it is too soon to say that there is none.
            if (found := answers[key]) and (found["layer"] != "none" or now >= since + SLOW_FOR_S):
                job["verdict"] = found
        incident.explained = now


def _is_due(case: Case, now: int) -> bool:
    incident, firing = case.incident, case.firing
    if not firing or not incident.jobs or incident.muted:
        return False
    if incident.explained is None:
        return True
    latest = max(incident.opened, *(alert.since for alert in firing))
    wait_s = max(AGAIN_AFTER_S, incident.explained - latest)
    return incident.explained < latest + SETTLED_S and now >= incident.explained + wait_s


def _why(planner: Planner, job: tuple[str, ...]) -> Json | None:
    """An incident goes out without a verdict rather than not at all."""
    try:
        pairs = zip(("id", "cluster", "at", "from"), job, strict=True)
        with deadline.within(JOB_S):
            parameters = Parameters(pairs, ENDPOINTS["why"].parameters, planner.clock())
            answer = ENDPOINTS["why"].answer(planner, EVERYTHING, parameters)
        return {name: answer[name] for name in ("layer", "cause", "component", "summary", "advice")}
    except FastcolError as error:
        log.warning("there is no verdict on job %r: %s", job[0], error)
    except Exception:
        log.exception("the verdict on job %r has failed", job[0])
    return None
