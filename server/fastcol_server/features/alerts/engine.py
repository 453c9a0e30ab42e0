"""One evaluation: check the rules that are due, keep the incidents, and act."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence

import orjson

from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.alerts import repairs
from fastcol_server.features.alerts.checks import (
    availability,
    events,
    idle,
    own,
    presence,
    probes,
    series,
    storage,
)
from fastcol_server.features.alerts.context import EvalContext, KeptHours, Timing
from fastcol_server.features.alerts.endpoints import STATUS
from fastcol_server.features.alerts.grouping import Case, Grouping
from fastcol_server.features.alerts.impact import Impact
from fastcol_server.features.alerts.loop import ClosedLoop
from fastcol_server.features.alerts.notices import notice_for
from fastcol_server.features.alerts.rules import Rule
from fastcol_server.features.alerts.subjects import Finding
from fastcol_server.features.alerts.tables.incidents import Alert, Incident, Incidents, Json
from fastcol_server.features.alerts.tracking import Tracker, close_repaired, is_unmuting
from fastcol_server.features.alerts.verdicts import explain
from fastcol_server.features.notifications.destinations import Destination

log = logging.getLogger(__name__)

Check = Callable[[Rule, EvalContext], Iterable[Finding]]
CHECKS: dict[str, Check] = {
    "event": events.check_event,
    "follower": events.check_follower,
    "threshold": series.check_threshold,
    "baseline": series.check_baseline,
    "peers": series.check_peers,
    "lost": presence.check_lost,
    "missing": presence.check_missing,
    "silent": presence.check_silent,
    "unheard": presence.check_unheard,
    "failing": presence.check_failing,
    "probe": probes.check_probe,
    "skew": presence.check_skew,
    "idle": idle.check_idle,
    "burn": availability.check_burn,
    "loop": own.check_loop,
    "stuck": own.check_stuck,
    "fault": own.check_fault,
    "disk": storage.check_disk,
}
SETTLE_EVALUATIONS = 4
SHORT_S = 300
INCIDENTS_KEPT_S = 400 * DAY_S
NOTICES_KEPT_S = 7 * DAY_S
REPAIRS_KEPT_S = 30 * DAY_S
SUMMED_UP_MAX = 1000
# The first comes once agents have sent what they had spooled.
LATE_EVALUATIONS = range(20, 2**62, 40)
WATCHED = "watched"  # since when faults have been followed up to their repair


def evaluations_apart(rule: Rule) -> int:
    """Reading the store is what costs, and a long window changes slowly."""
    if rule.type in ("threshold", "baseline", "peers", "idle", "missing", "unheard", "probe"):
        return 4 if rule.over_s <= SHORT_S else 20
    return 4 if rule.type in ("burn", "loop") else 1


class Engine:
    """The catalog has all that matters, so a failed evaluation or a restart loses nothing."""

    def __init__(
        self,
        planner: Planner,
        rules: Sequence[Rule],
        loop: ClosedLoop,
        every_s: float,
        timing: Timing,
        destinations: Sequence[Destination] = (),
    ) -> None:
        self._planner, self._catalog = planner, planner.catalog
        self._incidents = planner.catalog[Incidents]
        self._rules, self._loop, self._destinations = rules, loop, destinations
        self._every_s = every_s
        self._timing = timing._replace(last_evaluation=self._incidents.state(STATUS).get("time", 0))
        self._tracker, self._grouping = Tracker(SETTLE_EVALUATIONS * every_s), Grouping(rules)
        self._kept: KeptHours = {}
        self._evaluations = 0
        self._problems: dict[str, str] = {}

    def evaluate(self, everything: bool = False) -> None:
        """Raises Unavailable if the store or the catalog cannot be used."""
        self._planner.damage.save()  # what the last evaluation's reads have met
        context = EvalContext(self._planner, self._timing, self._kept)
        if storage.senders_wait(context):
            context.timing = self._timing = self._timing._replace(put_off=context.now)
        context.dry_run = self._loop.is_dry(context)
        incidents = self._incidents.open(EVERYTHING)
        saved = {id(one): orjson.dumps(one) for one in (*context.alerts, *incidents)}
        watched_from = self._incidents.state(WATCHED).get("from")
        context.late_from = watched_from if self._evaluations in LATE_EVALUATIONS else None
        unreadable = self._check(context, everything)
        self._tracker.tidy({rule.name for rule in self._rules}, context)
        cases = self._grouping.cases(incidents, context.alerts, context.now)

        def has_changed(one: Alert | Incident) -> bool:
            before, saved[id(one)] = saved.get(id(one)), orjson.dumps(one)
            return saved[id(one)] != before

        for case in cases:
            if case.firing:
                self._grouping.sum_up(case.incident, case.firing)
        with self._catalog.transaction():
            for incident, alerts in cases:
                if has_changed(incident):
                    self._incidents.save(incident)
                for alert in alerts:
                    alert.incident = incident.number
                self._incidents.save_alerts(filter(has_changed, alerts))
        if not unreadable:  # half of the evidence is no ground to act on
            self._loop.step(context)
        explain(self._planner, cases, context.now)
        notices = self._conclude(cases, context)
        with self._catalog.transaction():
            for incident, _ in cases:
                if has_changed(incident):
                    self._incidents.save(incident)
            for notice in notices:
                self._incidents.add_notice(context.now, notice)
            if self._evaluations % 240 == 0:
                self._expire(context.now)
            if watched_from is None or watched_from > context.now:
                self._incidents.set_state(WATCHED, {"from": context.now})
            self._incidents.set_state(STATUS, self._status(context))
        self._evaluations += 1
        if unreadable:
            raise unreadable

    def _expire(self, clock: int) -> None:
        incidents, now = self._incidents, self._catalog.steady_time.at_most(clock)
        incidents.expire(now - INCIDENTS_KEPT_S, now - NOTICES_KEPT_S)
        incidents.repairs.expire(now - REPAIRS_KEPT_S)

    def _check(self, context: EvalContext, everything: bool) -> Unavailable | None:
        """A rule that fails leaves its alerts as they are, and the other rules go on."""
        # An alert whose mute has ended is notified now, so its rule must be checked first.
        unmuting = {alert.rule for alert in context.alerts if is_unmuting(alert, context)}
        due = [
            rule
            for rule in self._rules
            if everything
            or rule.name in unmuting
            or self._evaluations % evaluations_apart(rule) == 0
        ]
        for rule in due:
            context.expect(rule)
        impact, unreadable = Impact(context), None
        context.note_repairs(repairs.reboots(context))
        try:
            if everything or unmuting or self._evaluations % SETTLE_EVALUATIONS == 0:
                context.note_repairs(repairs.resets(context))
        except Unavailable as error:
            unreadable = error
        close_repaired({rule.name: rule for rule in self._rules}, context)
        for rule in sorted(due, key=lambda rule: rule.type == "fault"):
            if rule.type == "fault":
                context.faults = self._faults()
            try:
                self._tracker.follow(rule, CHECKS[rule.type](rule, context), context, impact)
                problem = context.faults.pop(f"rule {rule.name}", "")
            except Exception as error:
                problem = str(error) or repr(error)
                unreadable = error if isinstance(error, Unavailable) else unreadable
                if problem != self._problems.get(rule.name):
                    is_ours = not isinstance(error, BadInput | Unavailable)
                    log.error("the rule %s fails: %s", rule.name, problem, exc_info=is_ours)
            self._problems[rule.name] = problem
        return unreadable

    def _faults(self) -> dict[str, str]:
        faults = {f"rule {name}": problem for name, problem in self._problems.items() if problem}
        for one in (destination.described() for destination in self._destinations):
            if one["problem"]:
                faults[f"{one['kind']} {one['address']}"] = one["problem"]
        return faults

    def _conclude(self, cases: Sequence[Case], context: EvalContext) -> list[Json]:
        actions = grouped(
            (one.incident, {"action": one.number, "host": one.host, "state": one.state})
            for one in context.actions()
        )
        notices, simulated = [], self._catalog.simulated
        for case in cases:
            incident, alerts = case.incident, case.firing
            incident.actions = actions[incident.number]
            if not alerts:
                incident.resolved = context.now
                alerts = self._incidents.alerts_of(EVERYTHING, incident.number, SUMMED_UP_MAX)
            self._grouping.sum_up(incident, alerts)
            if notice := notice_for(incident, context.now, simulated):
                notices.append(notice)
        return notices

    def _status(self, context: EvalContext) -> Json:
        settings = self._loop.settings
        return {
            "time": context.now,
            "every_s": self._every_s,
            "rules": [
                {
                    "rule": rule.name,
                    "title": rule.title,
                    "type": rule.type,
                    "severity": rule.severity,
                    "over_s": rule.over_s,
                    "firing": len(context.open[rule.name]),
                    "problem": self._problems.get(rule.name) or None,
                }
                for rule in self._rules
            ],
            "destinations": [destination.described() for destination in self._destinations],
            "loop": "off" if not settings else "dry run" if context.dry_run else "on",
        }

    def run(self) -> None:
        for destination in self._destinations:
            destination.start()
        failure = ""
        while True:
            began, before, failure = time.monotonic(), failure, ""
            try:
                self.evaluate()
            except Exception as error:
                if (failure := repr(error)) != before:
                    is_ours = not isinstance(error, Unavailable)
                    log.error("alerts cannot be checked: %s", error, exc_info=is_ours)
            for destination in self._destinations:
                destination.after_evaluation(not failure)
            time.sleep(max(self._every_s / 4, began + self._every_s - time.monotonic()))
