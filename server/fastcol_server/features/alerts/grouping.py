"""Puts related alerts into one incident, and sums an incident up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS
from fastcol_server.features.alerts.rules import CRITICAL, WARNING, Rule
from fastcol_server.features.alerts.tables.actions import DONE, RUNNING
from fastcol_server.features.alerts.tables.incidents import Alert, Incident

TOGETHER_S = 600
JOBS_MAX = 8


class Case(NamedTuple):
    incident: Incident
    alerts: list[Alert]  # those that were firing as the evaluation began, and the new ones

    @property
    def firing(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.until is None]


class Grouping:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._order = {rule.name: place for place, rule in enumerate(rules)}
        self._pages_if = {rule.name: rule.pages_if for rule in rules}
        self._advice = {rule.name: rule.advice for rule in rules}
        self._spreading = {rule.name for rule in rules if rule.spreads}

    def cases(self, incidents: Sequence[Incident], alerts: Sequence[Alert], now: int) -> list[Case]:
        """Alerts with no incident yet join one, or open one."""
        known = {incident.number: Case(incident, []) for incident in incidents}
        cases = list(known.values())
        by_tie: defaultdict[str, dict[int, Case]] = defaultdict(dict)
        paging: dict[int, str] = {}  # by case, the side whose alerts may page in it
        parts: defaultdict[int, set[str]] = defaultdict(set)  # by case, its sides and kinds

        def add(alert: Alert, case: Case) -> None:
            case.alerts.append(alert)
            if alert.until is None:
                parts[id(case)] |= {_side(alert), alert.kind}
                for tie in self._ties(alert):
                    by_tie[tie][id(case)] = case
                if self._may_page(alert):
                    paging.setdefault(id(case), _side(alert))

        def related(alert: Alert) -> Iterator[Case]:
            """A new fault must not hide in an incident that has paged for something else."""
            for place, tie in enumerate(self._ties(alert)):
                for key, case in by_tie[tie].items():
                    is_second = self._may_page(alert) and key in paging
                    if is_second and paging[key] != _side(alert):
                        continue
                    if _side(alert) not in parts[key] and "host" not in {alert.kind, *parts[key]}:
                        continue  # only a whole host's trouble shows on both sides
                    is_recent = case.incident.opened >= now - TOGETHER_S
                    # A storm reaches more and more of its job's ports for as long as it lasts.
                    is_close = not place or tie.startswith("fabric")
                    if is_close or is_recent or not (is_second or tie.startswith("wave")):
                        yield case

        for alert in alerts:
            if alert.incident:
                add(alert, known[alert.incident])
        for alert in sorted((one for one in alerts if not one.incident), key=self._rank):
            # One that has paged already comes first, so that one cause pages once.
            if not (case := min(related(alert), key=lambda c: id(c) not in paging, default=None)):
                cases.append(case := Case(Incident(now), []))
            case.incident.alerts += 1
            add(alert, case)
        return cases

    def _may_page(self, alert: Alert) -> bool:
        return alert.severity == CRITICAL or bool(self._pages_if.get(alert.rule))

    def _ties(self, alert: Alert) -> Iterator[str]:
        """The first is the closest."""
        yield f"host {alert.host}" if alert.host else alert.key
        if alert.peer:
            yield f"host {alert.peer}"
        for job in alert.jobs:
            yield f"{_side(alert)} of job {job['cluster']} {job['job']} {job['start']}"
        if alert.rule in self._spreading:
            # Back pressure shows under several rules, on whichever ports it has reached.
            yield "wave pfc" if alert.rule.startswith("pfc_") else f"wave {alert.rule}"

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
        incident.verdict = _verdict(incident, lead, self._advice.get(lead.rule))


def _side(alert: Alert) -> str:
    return "fabric" if alert.kind in FABRIC_KINDS else "machines"


def _verdict(incident: Incident, lead: Alert, advice: str | None) -> dict[str, str | None] | None:
    """A rule that knows its layer has seen the fault itself. Else the jobs' analysis decides."""
    if lead.layer:
        own = {"layer": lead.layer, "cause": lead.rule, "component": incident.place}
        return {**own, "summary": f"{lead.title}: {lead.summary}.", "advice": advice, "job": None}
    found = [{**job["verdict"], "job": job["job"]} for job in incident.jobs if "verdict" in job]
    found.sort(key=lambda verdict: verdict["layer"] in ("none", "unknown"))
    return next(iter(found), None)
