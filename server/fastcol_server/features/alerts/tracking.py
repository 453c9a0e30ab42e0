"""Turns what the checks find, evaluation after evaluation, into alerts that begin and end."""

from collections.abc import Collection, Iterable, Mapping

from fastcol import limits
from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.impact import Impact
from fastcol_server.features.alerts.rules import CRITICAL, EVENT_TYPES, Rule
from fastcol_server.features.alerts.subjects import Finding, Firing, Unknown
from fastcol_server.features.alerts.tables.incidents import Alert
from fastcol_server.features.alerts.tables.recent_events import LATEST

UNKNOWN_FOR_S = DAY_S


class Tracker:
    """It changes the context's alerts in place; saving them is left to the caller."""

    def __init__(self, settle_s: float) -> None:
        """A condition that comes back within `settle_s` is the same alert."""
        self._settle_s = settle_s
        self._pending: dict[str, dict[str, int]] = {}  # by rule and subject, since when
        self._held: dict[int, int] = {}  # by alert, when its condition last did
        self._critical: dict[int, int] = {}  # by alert, when it was last found critical

    def follow(
        self, rule: Rule, findings: Iterable[Finding], context: EvalContext, impact: Impact
    ) -> None:
        firing: dict[str, Firing] = {}
        unknown: set[str] = set()
        for one in findings:
            if isinstance(one, Unknown):
                unknown.add(one.key)
            elif not context.is_gone(one.subject.entity, one.subject.host):
                firing[one.subject.key] = one
        alerts, now = context.open[rule.name], context.now
        for key, alert in list(alerts.items()):
            if key in firing:
                self._held[alert.number] = now
                self._grade(rule, alert, firing[key], now)
                _renew(rule, alert, firing.pop(key), context)
            elif alert.muted and rule.type in EVENT_TYPES:
                self._held[alert.number] = now  # it is told once the mute is over
            elif key in unknown and alert.severity == CRITICAL and _is_expected(alert, context):
                self._held[alert.number] = now  # a lack of data does not clear a fault
            elif ended := self._end(rule, alert, key in unknown, context):
                _close(alert, ended, context)
        before = self._pending.get(rule.name, {})
        pending = self._pending[rule.name] = {key: before.get(key, now) for key in firing}
        due = [one for key, one in firing.items() if now - pending[key] >= rule.for_s]
        room = max(0, limits.ALERTS_OF_RULE - len(alerts))
        if len(due) > room:
            context.faults[f"rule {rule.name}"] = f"it fires over {limits.ALERTS_OF_RULE:,} times"
        for one in due[:room]:
            alert = _opened(rule, one, one.since or pending[one.subject.key], context, impact)
            alerts[alert.key] = alert
            context.alerts.append(alert)

    def tidy(self, rules: Collection[str], context: EvalContext) -> None:
        for alert in context.alerts:
            if alert.until is not None:
                continue
            if alert.rule not in rules:
                _close(alert, "rule removed", context)
            elif context.is_gone(alert.entity, alert.host):
                _close(alert, "card replaced", context)
            else:
                alert.muted = _muted(alert, context)
        numbers = (alert.number for alert in context.alerts if alert.number and alert.until is None)
        self._held = {number: self._held.get(number, context.now) for number in numbers}
        self._critical = {n: time for n, time in self._critical.items() if n in self._held}

    def _grade(self, rule: Rule, alert: Alert, one: Firing, now: int) -> None:
        """A severity rises at once, and falls only when it has stayed lower."""
        severity = one.severity or rule.severity
        if severity == CRITICAL or rule.pages_if:  # a verdict may have raised that one
            self._critical[alert.number] = now
        is_settled = now - self._critical.setdefault(alert.number, now) >= self._lasts_s(rule)
        if severity != alert.severity and (severity == CRITICAL or is_settled):
            alert.severity, alert.summary = severity, one.summary

    def _lasts_s(self, rule: Rule) -> float:
        return max(rule.keep_s, self._settle_s)

    def _end(self, rule: Rule, alert: Alert, is_unknown: bool, context: EvalContext) -> str | None:
        quiet_s = context.now - self._held.get(alert.number, context.now)
        if context.is_gone(alert.entity, alert.host):
            return "card replaced"
        if rule.latch:
            return None
        if is_unknown or not _is_expected(alert, context):
            return "no data" if quiet_s >= UNKNOWN_FOR_S else None
        # What is over as its mute ends must not page for the time that it would have been kept.
        return "cleared" if quiet_s >= self._lasts_s(rule) or is_unmuting(alert, context) else None


def close_repaired(rules: Mapping[str, Rule], context: EvalContext) -> None:
    """Before the checks, so that a fault that lasts or comes back opens an alert of its own."""
    for alert in context.alerts:
        rule, resolved = rules.get(alert.rule), context.repairs.get((alert.key, alert.rule))
        if resolved and resolved.mark == str(alert.number):
            _close(alert, resolved.how, context)
        elif rule and (rule.latch or rule.type in EVENT_TYPES):
            repair = context.repair_of(alert.key, alert.host)
            if repair and repair.time >= (alert.events[0]["time"] if alert.events else alert.since):
                _close(alert, repair.how, context)


def _is_expected(alert: Alert, context: EvalContext) -> bool:
    """False for what has been silent for a week, or seems so by a clock that has jumped."""
    if alert.kind == "host":
        return alert.host in context.heard or alert.host in context.live.host_labels
    return bool(alert.events) or not alert.entity or alert.entity in context.live.by_entity


def is_unmuting(alert: Alert, context: EvalContext) -> bool:
    return bool(alert.muted) and not _muted(alert, context)


def _muted(alert: Alert, context: EvalContext) -> str | None:
    """A switch's port loses its link whenever the host on its cable is rebooted."""
    own = context.silencer.reason(alert.host, alert.labels)
    return own or (alert.peer and context.silencer.reason(alert.peer))


def _opened(rule: Rule, one: Firing, since: int, context: EvalContext, impact: Impact) -> Alert:
    subject, since = one.subject, min(since, context.now)
    alert = Alert(
        rule=rule.name,
        title=rule.title,
        severity=one.severity or rule.severity,
        key=subject.key,
        kind=subject.kind,
        entity=subject.entity,
        place=subject.place,
        host=subject.host,
        labels=dict(subject.labels),
        summary=one.summary,
        since=since,
        layer=rule.layer,
        metric=rule.metric or None,
        events=list(one.events),
        peer=impact.peer(subject),
        jobs=list(one.jobs) or impact.jobs(subject, since),
    )
    alert.muted = _muted(alert, context)
    return alert


def _renew(rule: Rule, alert: Alert, one: Firing, context: EvalContext) -> None:
    """A reading's summary stays as it first was, or each evaluation would rewrite every alert."""
    if rule.type == "disk":  # there is one, and its days left are what matters
        alert.summary = one.summary
    if "gpu" in one.subject.labels.keys() - alert.labels.keys():  # its event came before its data
        alert.place, alert.labels = one.subject.place, dict(one.subject.labels)
    if one.events:
        earlier = [event for event in alert.events if event["time"] < one.events[0]["time"]]
        if (events := [*earlier, *one.events][-LATEST:]) != alert.events:
            alert.events, alert.summary = events, one.summary


def _close(alert: Alert, how: str, context: EvalContext) -> None:
    alert.until, alert.ended = context.now, how
    del context.open[alert.rule][alert.key]
