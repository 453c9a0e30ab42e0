"""Puts related alerts into one incident, and sums an incident up."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fastcol_server.alerts.rules import CRITICAL, WARNING, Rule
from fastcol_server.catalog.actions import DONE, RUNNING
from fastcol_server.catalog.incidents import Alert, Incident

TOGETHER_S = 600
JOBS_MAX = 8


class Case(NamedTuple):
    incident: Incident
    alerts: list[Alert]  # those that were firing as the round began, and the new ones

    @property
    def firing(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.until is None]


class Grouping:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._order = {rule.name: place for place, rule in enumerate(rules)}
        self._pages_if = {rule.name: rule.pages_if for rule in rules}
        self._spreading = {rule.name for rule in rules if rule.spreads}

    def cases(self, incidents: Sequence[Incident], alerts: Sequence[Alert], now: int) -> list[Case]:
        """Alerts with no incident yet join one, or open one."""
        known = {incident.number: Case(incident, []) for incident in incidents}
        cases, by_tie = list(known.values()), dict[str, Case]()

        def add(alert: Alert, case: Case) -> None:
            case.alerts.append(alert)
            if alert.until is None:
                by_tie.update(dict.fromkeys([_home(alert), *self._ties(alert)], case))

        for alert in alerts:
            if alert.incident:
                add(alert, known[alert.incident])
        for alert in sorted((one for one in alerts if not one.incident), key=self._rank):
            if not (case := by_tie.get(_home(alert)) or self._related(alert, by_tie, now)):
                cases.append(case := Case(Incident(now, severity=alert.severity), []))
            case.incident.alerts += 1
            add(alert, case)
        return cases

    def _ties(self, alert: Alert) -> Iterator[str]:
        yield from (f"job {job['cluster']} {job['job']} {job['start']}" for job in alert.jobs)
        if alert.rule in self._spreading:
            # Back pressure shows under several rules, on whichever ports it has reached.
            yield "wave pfc" if alert.rule.startswith("pfc_") else f"wave {alert.rule}"

    def _related(self, alert: Alert, by_tie: Mapping[str, Case], now: int) -> Case | None:
        """A new fault must not hide in an incident that paged long ago for another host."""
        for tie in [f"host {alert.peer}"] * bool(alert.peer) + list(self._ties(alert)):
            if case := by_tie.get(tie):
                is_recent = case.incident.opened >= now - TOGETHER_S
                is_heard = alert.severity == WARNING or case.incident.severity == WARNING
                if is_recent or (is_heard and not tie.startswith("wave")):
                    return case
        return None

    def _rank(self, alert: Alert) -> tuple[bool, bool, int]:
        return bool(alert.muted), alert.severity != CRITICAL, self._order.get(alert.rule, 1 << 20)

    def sum_up(self, incident: Incident, alerts: Sequence[Alert]) -> None:
        """`alerts` are those that fire; for one that has resolved, all that it had."""
        causes = {job["verdict"]["cause"] for job in incident.jobs if "verdict" in job}
        for alert in alerts:
            if not causes.isdisjoint(self._pages_if.get(alert.rule, ())):
                alert.severity = CRITICAL
        ranked = sorted(alerts, key=self._rank)
        lead = ranked[0]
        others = len({alert.key for alert in alerts if alert.rule == lead.rule}) - 1
        incident.rule, incident.title, incident.summary = lead.rule, lead.title, lead.summary
        incident.place = lead.place + f" and {others:,} more" * bool(others)
        incident.host, incident.cluster = lead.host, lead.labels.get("cluster")
        incident.severity, incident.muted = lead.severity, lead.muted
        incident.firing = sum(alert.until is None for alert in alerts)
        if lead.muted and any(action["state"] in (RUNNING, DONE) for action in incident.actions):
            # The loop has drained it, perhaps before anyone was paged, and it still needs repair.
            incident.severity, incident.muted = WARNING if incident.firing else lead.severity, None
        jobs = {(job["cluster"], job["job"], job["start"]): job for job in incident.jobs}
        for job in (job for alert in ranked for job in alert.jobs):
            jobs.setdefault((job["cluster"], job["job"], job["start"]), dict(job))
        incident.jobs = list(jobs.values())[:JOBS_MAX]
        incident.verdict = _verdict(incident, lead)


def _home(alert: Alert) -> str:
    return f"host {alert.host}" if alert.host else alert.key


def _verdict(incident: Incident, lead: Alert) -> dict[str, str | None] | None:
    """A rule that knows its layer has seen the fault itself. Else the jobs' analysis decides."""
    if lead.layer:
        own = {"layer": lead.layer, "cause": lead.rule, "component": incident.place}
        return {**own, "summary": f"{lead.title}: {lead.summary}.", "advice": None, "job": None}
    found = [{**job["verdict"], "job": job["job"]} for job in incident.jobs if "verdict" in job]
    found.sort(key=lambda verdict: verdict["layer"] in ("none", "unknown"))
    return next(iter(found), None)
